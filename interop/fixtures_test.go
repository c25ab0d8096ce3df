package interop

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/retrytest"
)

var (
	fast      = retry.WithBackoff(backoff.Config{Base: time.Millisecond})
	withHints = []retry.Option{fast, retry.WithRetryable(hints.Retryable), retry.WithRetryAfter(hints.RetryAfter)}
)

// answer gives a JSON body. The header is pairs of name and value.
func answer(code int, body string, header ...string) http.Handler {
	return retrytest.Reply(code, body, append(header, "Content-Type", "application/json")...)
}

// fetch returns a response with its body read, or the error of either.
func fetch(client *http.Client, url string) (*http.Response, string, error) {
	resp, err := client.Get(url)
	if err != nil {
		return nil, "", err
	}
	body, err := io.ReadAll(resp.Body)
	return resp, string(body), errors.Join(err, resp.Body.Close())
}

// successes has so many callers make so many GETs each, and counts those that end in a whole 200.
func successes(client *http.Client, url string, callers, each int) int {
	var n atomic.Int64
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range each {
				if resp, _, err := fetch(client, url); err == nil && resp.StatusCode == http.StatusOK {
					n.Add(1)
				}
			}
		})
	}
	wg.Wait()
	return int(n.Load())
}

func freeAddress(t testing.TB) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

// A daemon is a server program that a test runs.
type daemon struct {
	process *os.Process
	kill    func() // ends it and its workers, with no chance to say goodbye
}

// startDaemon returns once the program listens on address. It is killed when the test ends.
func startDaemon(t testing.TB, address, program string, args ...string) daemon {
	cmd := exec.Command(program, args...)
	cmd.Stderr = t.Output()
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	require.NoError(t, cmd.Start(), "these tests need %s on PATH", program)
	d := daemon{cmd.Process, sync.OnceFunc(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	})}
	t.Cleanup(d.kill)
	require.Eventually(t, func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	}, 30*time.Second, 5*time.Millisecond, "%s does not listen", program)
	return d
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
