package outbox_test

import (
	"context"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func TestMain(m *testing.M) {
	if path := os.Getenv(childFile); path != "" {
		child(path, os.Getenv(childServers))
	}
	goleak.VerifyTestMain(m)
}

const someURL = "http://example.test/"

var doubling = outbox.WithBackoff(backoff.Config{Base: time.Second})

func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

func newPath(tb testing.TB) string { return filepath.Join(tb.TempDir(), "outbox.db") }

func open(tb testing.TB, path string, rt http.RoundTripper, opts ...outbox.Option) *outbox.Outbox {
	tb.Helper()
	box, err := outbox.Open(path, &http.Client{Transport: rt}, opts...)
	require.NoError(tb, err)
	tb.Cleanup(func() { assert.NoError(tb, box.Close()) })
	return box
}

func post(url, body string) *http.Request {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		panic(err)
	}
	return req
}

func enqueue(tb testing.TB, box *outbox.Outbox, url string, bodies ...string) (last outbox.ID) {
	tb.Helper()
	for _, body := range bodies {
		var err error
		last, err = box.Enqueue(post(url, body))
		require.NoError(tb, err)
	}
	return last
}

func all(tb testing.TB, messages iter.Seq2[outbox.Message, error]) (list []outbox.Message) {
	tb.Helper()
	for m, err := range messages {
		require.NoError(tb, err)
		list = append(list, m)
	}
	return list
}

// runFor delivers for a time that must not be enough to empty the queue.
func runFor(t *testing.T, box *outbox.Outbox, d time.Duration) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), d)
	defer cancel()
	require.ErrorIs(t, box.Drain(ctx), context.DeadlineExceeded)
}

func bodies(server *retrytest.Server) (got []string) {
	for _, r := range server.Requests() {
		got = append(got, string(r.Body))
	}
	return got
}

// seconds returns when each request arrived, counted from the first.
func seconds(server *retrytest.Server) (got []float64) {
	requests := server.Requests()
	for _, r := range requests {
		got = append(got, r.Time.Sub(requests[0].Time).Seconds())
	}
	return got
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

var noNetwork = &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
	return nil, syscall.ENETUNREACH
}}

// A link reaches a server only while it is up.
type link struct {
	server *retrytest.Server
	up     atomic.Bool
	tries  atomic.Int32
}

func (l *link) RoundTrip(req *http.Request) (*http.Response, error) {
	if l.tries.Add(1); l.up.Load() {
		return l.server.Transport().RoundTrip(req)
	}
	return noNetwork.RoundTrip(req)
}

// accepts answers 200 at once, with no server.
var accepts = transportFunc(func(req *http.Request) (*http.Response, error) {
	_, _ = io.Copy(io.Discard, req.Body)
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
})

// failsAfterConnecting gets a connection to hostPort, and then gives err.
func failsAfterConnecting(hostPort string, err error) transportFunc {
	return func(req *http.Request) (*http.Response, error) {
		trace := httptrace.ContextClientTrace(req.Context())
		trace.GetConn(hostPort)
		trace.GotConn(httptrace.GotConnInfo{})
		return nil, err
	}
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	require.NoError(t, err)
	return b
}
