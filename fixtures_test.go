package retry_test

import (
	"context"
	"flag"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/retrytest"
)

// TestMain fails the run if any test leaves a goroutine behind, as every open connection does.
func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // pass -rapid.seed to explore other cases
	goleak.VerifyTestMain(m)
}

const someURL = "http://example.test/"

// fast keeps the waits out of tests on real sockets.
var fast = every(time.Microsecond)

// every makes each delay exactly d.
func every(d time.Duration) retry.CallOption {
	return retry.WithBackoff(backoff.Config{Base: d, Factor: 1})
}

// bubble runs a subtest in virtual time.
func bubble(t *testing.T, name string, f func(*testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, f) })
}

type baseFunc func(*http.Request) (*http.Response, error)

func (f baseFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// reply is a step of a fake base. The header is pairs of name and value.
func reply(code int, body string, header ...string) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		resp := &http.Response{StatusCode: code, Header: http.Header{}, Request: req, Body: http.NoBody}
		if body != "" {
			resp.Body, resp.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
		}
		for pair := range slices.Chunk(header, 2) {
			resp.Header.Add(pair[0], pair[1])
		}
		return resp, nil
	}
}

func status(code int, header ...string) baseFunc { return reply(code, "", header...) }

func failWith(err error) baseFunc {
	return func(*http.Request) (*http.Response, error) { return nil, err }
}

var hang baseFunc = func(req *http.Request) (*http.Response, error) {
	<-req.Context().Done()
	return nil, context.Cause(req.Context())
}

// A fake is a base that plays its steps in turn, and repeats the last. It reads and closes bodies.
type fake struct {
	steps []baseFunc
	start time.Time

	mu       sync.Mutex
	requests []*http.Request
	bodies   []string
	times    []time.Duration // since start
}

func newFake(steps ...baseFunc) *fake { return &fake{steps: steps, start: time.Now()} }

func (f *fake) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	var err error
	if req.Body != nil {
		body, err = io.ReadAll(req.Body)
		_ = req.Body.Close()
	}
	f.mu.Lock()
	step := f.steps[min(len(f.requests), len(f.steps)-1)]
	f.requests, f.bodies, f.times = append(f.requests, req), append(f.bodies, string(body)), append(f.times, time.Since(f.start))
	f.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return step(req)
}

// A result is a call with its response read to the end.
type result struct {
	resp    *http.Response
	err     error
	body    string
	readErr error
}

func (r result) outcome() retry.Decision { return retry.Outcome(r.resp, r.err) }

// requireOK checks for a 200 with a whole body after so many attempts.
func (r result) requireOK(t *testing.T, attempts int) {
	t.Helper()
	require.NoError(t, r.err)
	require.NoError(t, r.readErr)
	require.Equal(t, http.StatusOK, r.resp.StatusCode)
	require.Equal(t, attempts, retry.Attempt(r.resp.Request))
	require.Equal(t, retry.Done, r.outcome())
}

func do(rt http.RoundTripper, req *http.Request) result { return read(rt.RoundTrip(req)) }

func read(resp *http.Response, err error) result {
	r := result{resp: resp, err: err}
	if resp != nil {
		body, err := io.ReadAll(resp.Body)
		r.body, r.readErr = string(body), err
		_ = resp.Body.Close()
	}
	return r
}

func request(ctx context.Context, method, url string, body io.Reader) *http.Request {
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		panic(err)
	}
	return req
}

func get(ctx context.Context, rt http.RoundTripper, url string) result {
	return do(rt, request(ctx, http.MethodGet, url, nil))
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// events records what an observer is told.
type events []retry.Event

func (e *events) option() retry.CallOption {
	return retry.WithObserver(func(event retry.Event) { *e = append(*e, event) })
}

func (e *events) decisions() (all []retry.Decision) {
	for _, event := range *e {
		all = append(all, event.Decision)
	}
	return all
}

// A counted is a body that counts how often it is closed. It hides the reader's type.
type counted struct {
	io.Reader
	closes atomic.Int32
}

func (c *counted) Close() error {
	c.closes.Add(1)
	return nil
}

func oneShot(s string) *counted { return &counted{Reader: strings.NewReader(s)} }

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// noise is an endless stream that is the same every time.
func noise() io.Reader { return rand.NewChaCha8([32]byte{}) }

func noiseString(n int) string {
	b := make([]byte, n)
	_, _ = noise().Read(b)
	return string(b)
}

type protocol string

const (
	http1    protocol = "HTTP1"
	http1TLS protocol = "TLS"
	http2    protocol = "HTTP2"
)

func eachProtocol(t *testing.T, f func(*testing.T, protocol)) {
	t.Helper()
	for _, p := range []protocol{http1, http1TLS, http2} {
		t.Run(string(p), func(t *testing.T) { f(t, p) })
	}
}

// A wire is a server on loopback that keeps connections alive, and leaves request bodies to its steps.
type wire struct {
	*retrytest.Server
	base  *http.Transport
	conns sync.Map // those that have had a request
}

func serve(tb testing.TB, p protocol, steps ...http.Handler) *wire {
	network, scheme := &retrytest.Network{HTTP2: p == http2, KeepAlives: true}, "https://"
	if p == http1 {
		scheme = "http://"
	}
	w := &wire{base: network.Transport()}
	w.base.DialContext = nil // so that it reaches the test's other servers too
	var script []http.Handler
	for _, step := range steps {
		script = append(script, retrytest.MidUpload(0, handle(func(rw http.ResponseWriter, r *http.Request) {
			w.conns.Store(socket(r), true)
			step.ServeHTTP(rw, r)
		})))
	}
	w.Server = network.Serve(tb, scheme, script...)
	return w
}

func (w *wire) connections() (n int) {
	for range w.conns.Range {
		n++
	}
	return n
}

func socket(r *http.Request) *net.TCPConn { return retrytest.Conn(r).(*net.TCPConn) }

func handle(f http.HandlerFunc) http.Handler { return f }

// flush writes s and sends it at once.
func flush(w http.ResponseWriter, s string) {
	_, _ = io.WriteString(w, s)
	_ = http.NewResponseController(w).Flush()
}

var (
	// reset ends the whole TCP connection with a reset, whatever the protocol.
	reset = handle(func(_ http.ResponseWriter, r *http.Request) {
		_ = socket(r).SetLinger(0)
		_ = socket(r).Close()
	})
	hangUp = handle(func(_ http.ResponseWriter, r *http.Request) { _ = socket(r).Close() })
)

// deadAddress returns a loopback address where nothing listens.
func deadAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	require.NoError(t, l.Close())
	return l.Addr().String()
}

// doubling makes the delays exactly d, 2d, 4d and so on.
func doubling(d time.Duration) retry.CallOption { return retry.WithBackoff(backoff.Config{Base: d}) }

// skipIfShort leaves a long test out of a run with -short.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("this test is long")
	}
}
