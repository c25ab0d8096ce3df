//go:build unix

package e2e

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// TestReplicaProcess is no test, but the server that startReplica runs. It notes each POST in a file.
func TestReplicaProcess(t *testing.T) {
	address := os.Getenv("REPLICA_ADDRESS")
	if address == "" {
		t.Skip("only for startReplica")
	}
	posts, err := os.OpenFile(os.Getenv("REPLICA_POSTS"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
	require.NoError(t, err)
	l, err := net.Listen("tcp", address)
	require.NoError(t, err)
	fmt.Println("listening")
	require.NoError(t, http.Serve(l, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, _ = fmt.Fprintln(posts, r.URL.RawQuery)
		}
	})))
}

func startReplica(t *testing.T, address, posts string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestReplicaProcess$")
	cmd.Env = append(os.Environ(), "REPLICA_ADDRESS="+address, "REPLICA_POSTS="+posts)
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	said, _ := bufio.NewReader(out).ReadString('\n')
	require.Equal(t, "listening\n", said)
	return cmd
}

func TestNoCallIsLostAsReplicasDieFreezeAndReturn(t *testing.T) {
	skipIfShort(t)
	posts := filepath.Join(t.TempDir(), "posts")
	var addresses, origins []string
	var processes []*exec.Cmd
	served := map[string]*atomic.Int64{}
	for range 3 {
		address := freeAddress(t)
		addresses, origins, served[address] = append(addresses, address), append(origins, "http://"+address), new(atomic.Int64)
		processes = append(processes, startReplica(t, address, posts))
	}
	rt := retry.New(nil, retry.WithReplicas(origins...), retry.WithHedging(), retry.WithBreaker(), retry.WithRetryUnsent())
	defer rt.CloseIdleConnections()

	ctx, stop := context.WithCancel(t.Context())
	var load sync.WaitGroup
	defer load.Wait()
	defer stop()
	var calls atomic.Int64
	for range 8 {
		load.Go(func() {
			for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
				n := calls.Add(1)
				if n%5 == 0 { // a POST to the frozen replica can only wait for it
					load.Go(func() {
						do(rt, request(within(t, 5*time.Second), "POST", origins[0]+"?"+strconv.FormatInt(n, 10)))
					})
				} else if r := do(rt, request(within(t, 20*time.Second), "GET", origins[0])); assert.NoError(t, r.err) {
					served[r.resp.Request.URL.Host].Add(1)
				}
			}
		})
	}
	awaitServed := func(address string, n int64) {
		target := served[address].Load() + n
		require.Eventually(t, func() bool { return served[address].Load() >= target }, time.Minute, time.Millisecond)
	}

	awaitServed(addresses[2], 300)
	require.NoError(t, processes[0].Process.Kill())
	awaitServed(addresses[2], 300)
	require.NoError(t, processes[1].Process.Signal(syscall.SIGSTOP))
	awaitServed(addresses[2], 2000)
	startReplica(t, addresses[0], posts)
	require.NoError(t, processes[1].Process.Signal(syscall.SIGCONT))
	awaitServed(addresses[0], 100)
	awaitServed(addresses[1], 100)
	stop()
	load.Wait()

	noted, err := os.ReadFile(posts)
	require.NoError(t, err)
	arrived := slices.Sorted(strings.Lines(string(noted)))
	assert.Len(t, slices.Compact(slices.Clone(arrived)), len(arrived), "a POST arrived twice")
	assert.Greater(t, len(arrived), int(calls.Load()/5*9/10))
}
