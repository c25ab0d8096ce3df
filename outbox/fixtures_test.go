package outbox_test

import (
	"context"
	"flag"
	"io"
	"iter"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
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
	if path := os.Getenv(childRewrites); path != "" {
		rewrite(path)
	}
	_ = flag.Set("rapid.seed", "1") // pass -rapid.seed to explore other cases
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

// byCustomer orders messages by their path.
var byCustomer = outbox.WithOrdering(func(req *http.Request) string { return req.URL.Path })

var inAnyOrder = outbox.WithOrdering(func(*http.Request) string { return "" })

// An answer is a status and its header, as pairs of name and value.
type answer struct {
	code   int
	header []string
}

// A site is a transport that answers by a function, and notes what it was sent.
type site struct {
	takes  time.Duration
	answer func(path, body string) answer
	start  time.Time

	mu       sync.Mutex
	arrivals []arrival
}

type arrival struct {
	path, body string
	at         time.Duration
	code       int
}

func newSite(answer func(path, body string) answer) *site {
	return &site{answer: answer, start: time.Now()}
}

// answering gives bad to the bodies that start with "bad", and accepts the rest.
func answering(bad answer) *site {
	return newSite(func(_, body string) answer {
		if strings.HasPrefix(body, "bad") {
			return bad
		}
		return answer{code: 200}
	})
}

// RoundTrip finds no network for an answer with the code 0, and hangs for a negative one.
func (s *site) RoundTrip(req *http.Request) (*http.Response, error) {
	body, _ := io.ReadAll(req.Body)
	s.mu.Lock()
	a := s.answer(req.URL.Path, string(body))
	if a.code != 0 {
		s.arrivals = append(s.arrivals, arrival{req.URL.Path, string(body), time.Since(s.start), a.code})
	}
	s.mu.Unlock()
	switch {
	case a.code == 0:
		return noNetwork.RoundTrip(req)
	case a.code < 0:
		<-req.Context().Done()
		return failsAfterConnecting(req.URL.Host, req.Context().Err())(req)
	}
	time.Sleep(s.takes)
	resp := &http.Response{StatusCode: a.code, Header: http.Header{}, Body: http.NoBody, Request: req}
	for pair := range slices.Chunk(a.header, 2) {
		resp.Header.Set(pair[0], pair[1])
	}
	return resp, nil
}

// seen returns the arrivals that match.
func (s *site) seen(matches func(arrival) bool) (found []arrival) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.arrivals), func(a arrival) bool { return !matches(a) })
}

// accepted returns the bodies that got a 200, in order.
func (s *site) accepted() (bodies []string) {
	for _, a := range s.seen(func(a arrival) bool { return a.code == 200 }) {
		bodies = append(bodies, a.body)
	}
	return bodies
}

func numbered(prefix string, n int) (bodies []string) {
	for i := range n {
		bodies = append(bodies, prefix+strconv.Itoa(i))
	}
	return bodies
}

// unsynced opens an outbox that does not wait for the disk, for tests that make many commits.
func unsynced(tb testing.TB, path string, rt http.RoundTripper, opts ...outbox.Option) *outbox.Outbox {
	box := open(tb, path, rt, opts...)
	outbox.DB(box).NoSync = true
	return box
}

// skipIfShort leaves a long test out of a run with -short.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("this test is long")
	}
}
