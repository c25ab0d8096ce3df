package e2e

import (
	"context"
	"io"
	"log"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"os"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/balance"
	"github.com/retry/retry/retrytest"
)

// A chaosCall is one call of TestChaos. It uploads its payload, if it has a body, and downloads it.
type chaosCall struct {
	req       *http.Request
	payload   string
	validator string        // the response's ETag
	faults    []fault       // for its first requests
	patience  time.Duration // until it is canceled

	attempts, arrivals, unkeyedPosts atomic.Int32
}

// A fault stands between a request and the handler that would do its work.
type fault func(work http.Handler) http.Handler

func newFault(random *rand.Rand, size int) fault {
	at := int64(random.IntN(size))
	instead := func(h http.Handler) fault { return func(http.Handler) http.Handler { return h } }
	return pick(random,
		instead(retrytest.Reply(503, "busy")), instead(retrytest.Reply(503, noise(100_000))), instead(readThenFails),
		instead(retrytest.Throttle(429, 5*time.Millisecond)), instead(retrytest.Status(429)),
		instead(retrytest.Reset()), instead(retrytest.Hang()), retrytest.LoseReply,
		instead(retrytest.MidUpload(at, retrytest.Reset())),
		func(work http.Handler) http.Handler { return retrytest.Delay(10*time.Millisecond, work) },
		func(work http.Handler) http.Handler { return retrytest.Cut(at, work) },
		func(work http.Handler) http.Handler { return retrytest.Cut(at, work) },
		func(work http.Handler) http.Handler { return retrytest.Stall(at, work) },
	)
}

// A world is the server and the wire of one round. As a base, it counts attempts and bodies.
type world struct {
	traces sync.Map // of the attempts so far

	t        *testing.T
	server   *httptest.Server
	base     http.RoundTripper // a pool, or the balancer over that
	balancer *balance.Transport
	dead     bool // every request gets a 503
	calls    []*chaosCall
	attempts atomic.Int32

	healthy *http.Response // the answer to healthyURL, which costs nothing

	mu     sync.Mutex
	bodies []*tracked
	cuts   []int64 // after how many bytes each new connection breaks
}

func newWorld(t *testing.T, random *rand.Rand) *world {
	w := &world{t: t, dead: random.IntN(10) == 0, healthy: &http.Response{StatusCode: 200, Body: http.NoBody}}
	for range random.IntN(5) {
		w.cuts = append(w.cuts, int64(random.IntN(pick(random, 300, 5_000, 300_000))))
	}
	w.server = httptest.NewUnstartedServer(w)
	w.server.Config.ErrorLog, w.server.EnableHTTP2 = log.New(io.Discard, "", 0), random.IntN(2) == 0
	if w.server.EnableHTTP2 || random.IntN(2) == 0 {
		w.server.StartTLS()
	} else {
		w.server.Start()
	}
	t.Cleanup(w.server.Close)
	t.Cleanup(w.server.CloseClientConnections)
	pool := w.server.Client().Transport.(*http.Transport)
	pool.DialContext = w.dial
	addresses := []string{"one", "two", refuses}
	random.Shuffle(len(addresses), reflect.Swapper(addresses))
	w.balancer = balance.New(pool, func(context.Context, string) ([]string, error) { return addresses, nil }, w.origins()...)
	w.base = pick[http.RoundTripper](random, pool, pool, w.balancer)
	t.Cleanup(w.balancer.CloseIdleConnections)
	return w
}

// add returns the URL for c.
func (w *world) add(c *chaosCall) string {
	w.calls = append(w.calls, c)
	return w.server.URL + "/?" + strconv.Itoa(len(w.calls)-1)
}

// origins returns two names for the server. Its certificate is good for both, and dial knows no other.
func (w *world) origins() []string {
	scheme, _, _ := strings.Cut(w.server.URL, ":")
	return []string{w.server.URL, scheme + "://example.com"}
}

func (w *world) healthyURL() string { return w.server.URL + "/healthy" }

func (w *world) callOf(req *http.Request) *chaosCall {
	i, _ := strconv.Atoi(req.URL.RawQuery)
	return w.calls[i]
}

// isResend reports whether req repeats a send of the same attempt. A POST does so if nothing of it was written,
// as it would inside net/http. All sends of one attempt have the same trace.
func (w *world) isResend(req *http.Request) bool {
	trace := httptrace.ContextClientTrace(req.Context())
	_, seen := w.traces.LoadOrStore(trace, true)
	return seen && trace != nil
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Path == "/healthy" {
		return w.healthy, nil
	}
	c := w.callOf(req)
	if !w.isResend(req) {
		c.attempts.Add(1)
		w.attempts.Add(1)
	}
	if c.req.GetBody != nil {
		// net/http can drop a reader that it takes from the caller's own GetBody, with or without us.
		req = req.WithContext(req.Context())
		req.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(c.payload)), nil }
	}
	resp, err := w.base.RoundTrip(req)
	if err == nil && resp.Body != http.NoBody {
		resp.Body = w.track(resp.Body)
	}
	return resp, err
}

func (w *world) ServeHTTP(rw http.ResponseWriter, r *http.Request) {
	c := w.callOf(r)
	var step http.Handler = http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost && r.Header.Get("Idempotency-Key") == "" {
			c.unkeyedPosts.Add(1)
		}
		if r.Method == http.MethodGet {
			if c.validator != "" {
				rw.Header().Set("ETag", c.validator)
			}
			http.ServeContent(rw, r, "", time.Time{}, strings.NewReader(c.payload))
			return
		}
		upload, err := io.ReadAll(r.Body)
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		assert.True(w.t, string(upload) == c.payload, "%s uploaded wrong bytes", r.URL) //nolint:testifylint // too long to print
		retrytest.Reply(200, c.payload).ServeHTTP(rw, r)
	})
	if n := int(c.arrivals.Add(1)); w.dead {
		step = retrytest.Status(503)
	} else if n <= len(c.faults) {
		step = c.faults[n-1](step)
	}
	// A server does not notice that its client has left until it has read the request.
	ctx, cancel := context.WithTimeout(r.Context(), 500*time.Millisecond)
	defer cancel()
	defer context.AfterFunc(w.t.Context(), cancel)()
	step.ServeHTTP(rw, r.WithContext(ctx))
}

// refuses is the one address that does not lead to the server.
const refuses = "refuses:1"

func (w *world) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if address == refuses {
		return nil, &net.OpError{Op: "dial", Net: network, Err: syscall.ECONNREFUSED}
	}
	conn, err := new(net.Dialer).DialContext(ctx, network, w.server.Listener.Addr().String())
	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil || len(w.cuts) == 0 {
		return conn, err
	}
	doomed := &doomedConn{Conn: conn}
	doomed.left.Store(w.cuts[0])
	w.cuts = w.cuts[1:]
	return doomed, nil
}

// A doomedConn breaks after so many bytes, read and written together.
type doomedConn struct {
	net.Conn
	left atomic.Int64
}

func (c *doomedConn) Read(p []byte) (int, error) { return c.move(c.Conn.Read, p, io.EOF) }
func (c *doomedConn) Write(p []byte) (int, error) {
	n, err := c.move(c.Conn.Write, p, syscall.EPIPE)
	if err == nil && n < len(p) {
		_ = c.Close()
		err = syscall.EPIPE
	}
	return n, err
}

func (c *doomedConn) move(transfer func([]byte) (int, error), p []byte, broken error) (int, error) {
	left := c.left.Load()
	if left <= 0 {
		_ = c.Close()
		return 0, broken
	}
	n, err := transfer(p[:min(int64(len(p)), left)])
	c.left.Add(-int64(n))
	return n, err
}

// A tracked body counts its closes.
type tracked struct {
	io.ReadCloser
	closes atomic.Int32
}

func (b *tracked) Close() error {
	b.closes.Add(1)
	return b.ReadCloser.Close()
}

func (w *world) track(body io.ReadCloser) io.ReadCloser {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.bodies = append(w.bodies, &tracked{ReadCloser: body})
	return w.bodies[len(w.bodies)-1]
}

func (w *world) requireAllClosedOnce(t *testing.T) {
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, body := range w.bodies {
			assert.EqualValues(t, 1, body.closes.Load(), "closes of a %T", body.ReadCloser)
		}
		for _, c := range w.calls {
			if f, ok := c.req.Body.(*os.File); ok {
				_, err := f.Stat()
				assert.Error(t, err, "%s: the file is open", c.req.URL)
			}
		}
	}, 5*time.Second, time.Millisecond)
}

var readThenFails = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	w.WriteHeader(http.StatusServiceUnavailable)
})
