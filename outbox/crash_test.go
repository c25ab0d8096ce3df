package outbox_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

const childFile, childServers = "OUTBOX_TEST_FILE", "OUTBOX_TEST_SERVERS"

var hurry = outbox.WithBackoff(backoff.Config{Factor: 1})

// child enqueues and delivers until it is killed. It prints each message once Enqueue has returned.
func child(path, servers string) {
	fmt.Println("started")
	box, err := outbox.Open(path, nil, hurry)
	if err != nil {
		log.Fatal(err)
	}
	for url := range strings.FieldsSeq(servers) {
		go func() {
			for n := 0; ; n++ {
				body := fmt.Sprint(os.Getpid(), "-", n)
				if _, err := box.Enqueue(post(url, body)); err != nil {
					log.Fatal(err)
				}
				fmt.Println(url, body)
			}
		}()
	}
	log.Fatal(box.Run(context.Background()))
}

func TestNothingIsLostToSIGKILL(t *testing.T) {
	path, random := newPath(t), rand.New(rand.NewPCG(1, 1))
	servers := []*retrytest.Server{
		retrytest.NewServer(t),
		retrytest.NewServer(t, retrytest.Flaky(0.02, 1, retrytest.LoseReply(retrytest.Status(200)), retrytest.Status(200))),
	}
	promised := map[string][]string{}
	for range 50 {
		cmd := exec.Command(os.Args[0])
		cmd.Env = append(os.Environ(), childFile+"="+path, childServers+"="+servers[0].URL+" "+servers[1].URL)
		var stderr strings.Builder
		cmd.Stderr = &stderr
		stdout, err := cmd.StdoutPipe()
		require.NoError(t, err)
		require.NoError(t, cmd.Start())
		// The moment is so many messages in, 0 being during Open, and then up to 2 ms later.
		lines, killAfter := bufio.NewScanner(stdout), random.IntN(30)
		for n := 0; lines.Scan(); n++ {
			if n == killAfter {
				time.AfterFunc(time.Duration(random.IntN(2000))*time.Microsecond, func() { _ = cmd.Process.Kill() })
			}
			if url, body, ok := strings.Cut(lines.Text(), " "); ok {
				promised[url] = append(promised[url], body)
			}
		}
		require.Error(t, cmd.Wait())
		require.Empty(t, stderr.String())
	}
	require.NotEmpty(t, servers[0].Requests(), "the children delivered too")
	box := open(t, path, &http.Transport{}, hurry)
	require.NoError(t, box.Drain(t.Context()))
	assert.Empty(t, all(t, box.Dead()))

	for _, server := range servers {
		keys := map[string]string{}
		var arrived []string // first arrivals
		for _, r := range server.Requests() {
			body, key := string(r.Body), r.Header.Get("Idempotency-Key")
			if fmt.Sprint(len(body)) != r.Header.Get("Content-Length") {
				continue // killed while it was sent
			}
			if keys[body] == "" {
				keys[body], arrived = key, append(arrived, body)
			}
			require.NotEmpty(t, key)
			require.Equal(t, keys[body], key, "a duplicate of %s", body)
		}
		t.Logf("%d promised, %d arrived, in %d requests", len(promised[server.URL]), len(arrived), len(server.Requests()))
		require.NotEmpty(t, promised[server.URL])
		// A message may be stored and its child killed before it could say so.
		arrived = slices.DeleteFunc(arrived, func(body string) bool { return !slices.Contains(promised[server.URL], body) })
		assert.Equal(t, promised[server.URL], arrived)
	}
}
