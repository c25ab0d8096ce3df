package retry_test

// These tests are of what a call does with the base's connections between its attempts.

import (
	"bytes"
	"compress/gzip"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestRetriesLeaveABadConnection(t *testing.T) {
	for name, tc := range map[string]struct {
		p     protocol
		fault http.Handler
	}{
		"a bad backend over HTTP/1.1": {http1, retrytest.Reply(503, "unwell")},
		"a bad backend over HTTP/2":   {http2, retrytest.Reply(503, "unwell")},
		"silence over HTTP/2":         {http2, retrytest.Hang()},
	} {
		t.Run(name, func(t *testing.T) {
			var first atomic.Pointer[net.TCPConn]
			server := serve(t, tc.p, handle(func(w http.ResponseWriter, r *http.Request) {
				if !first.CompareAndSwap(nil, socket(r)) && first.Load() == socket(r) {
					tc.fault.ServeHTTP(w, r)
				}
			}))
			get(t.Context(), server.base, server.URL)
			rt := retry.New(server.base, every(10*time.Millisecond), retry.WithAttemptTimeout(300*time.Millisecond))
			get(t.Context(), rt, server.URL).requireOK(t, 4)
		})
	}
	t.Run("calls of one attempt each", func(t *testing.T) {
		var first atomic.Pointer[net.TCPConn]
		server := serve(t, http1, handle(func(w http.ResponseWriter, r *http.Request) {
			if first.CompareAndSwap(nil, socket(r)); first.Load() == socket(r) {
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		}))
		rt := retry.New(server.base)
		for _, want := range []int{503, 503, 503, 200, 200} {
			assert.Equal(t, want, do(rt, request(t.Context(), "POST", server.URL, nil)).resp.StatusCode)
		}
	})
	bubble(t, "one call leaves each bad connection that it meets", func(t *testing.T) {
		base := newFake(status(503))
		get(t.Context(), retry.New(base), someURL)
		require.Len(t, base.requests, 6)
		for i, req := range base.requests {
			assert.Equal(t, i >= 2, req.Close, i)
		}
	})
	bubble(t, "but a failing server does not get a handshake for each call", func(t *testing.T) {
		base := newFake(status(503))
		rt, closed := retry.New(base, retry.WithMaxAttempts(1)), 0
		for i := range 1000 {
			if get(t.Context(), rt, someURL); base.requests[i].Close {
				closed++
			}
			time.Sleep(time.Millisecond)
		}
		assert.Equal(t, 2, closed)
	})
	bubble(t, "a 429 is not the connection's fault", func(t *testing.T) {
		base := newFake(status(429))
		get(t.Context(), retry.New(base), someURL)
		require.Len(t, base.requests, 6)
		assert.False(t, base.requests[5].Close)
	})
}

func TestALongWaitFreesItsConnection(t *testing.T) {
	long := noiseString(70 << 10)
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, chunked(503, long, "Retry-After", "30"), retrytest.Reply(200, "healthy"))
		base := server.Transport().(*http.Transport)
		base.MaxConnsPerHost = 1
		// The limiter lets the first attempt go, and refuses the retry, so the response is returned after all.
		rt := retry.New(base, onePer(time.Hour))
		waiting := make(chan result)
		go func() { waiting <- get(within(t, time.Minute), rt, server.URL) }()
		synctest.Wait()
		assert.Equal(t, "healthy", get(within(t, time.Second), base, server.URL).body)

		r := <-waiting
		assert.Equal(t, long[:64<<10+1], r.body)
		require.ErrorContains(t, r.readErr, "dropped during a wait")
	})
}

func TestAShortWaitKeepsALongResponseWhole(t *testing.T) {
	long := noiseString(200 << 10)
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Reply(503, long))
		r := get(t.Context(), retry.New(server.Transport(), retry.WithMaxElapsed(time.Second/2), retry.WithBudget(retry.Budget{Tokens: -1})), server.URL)
		assert.Equal(t, retry.OverBudget, r.outcome())
		requireWhole(t, long, r)
	})
}

// net/http closes a request's body when its HTTP/2 connection dies, and may then try to send it again.
func TestMeetingOurOwnClosedReaderIsTransient(t *testing.T) {
	for name, body := range map[string]io.Reader{"stream": oneShot("payload"), "file": tempFile(t, strings.NewReader("payload"))} {
		second := newFake(status(200))
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if retry.Attempt(req) > 1 {
				return second.RoundTrip(req)
			}
			_ = req.Body.Close()
			_, err := req.Body.Read(make([]byte, 1))
			return nil, err
		})
		do(retry.New(base, fast), request(t.Context(), "PUT", someURL, body)).requireOK(t, 2)
		assert.Equal(t, []string{"payload"}, second.bodies, name)
	}
}

func TestALongWaitFreesTheConnectionOfACompressedResponse(t *testing.T) {
	var compressed bytes.Buffer
	zip := gzip.NewWriter(&compressed)
	_, _ = io.WriteString(zip, "down for maintenance")
	require.NoError(t, zip.Close())
	for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
		"net/http alone":   func(base http.RoundTripper) http.RoundTripper { return base },
		"middleware below": func(base http.RoundTripper) http.RoundTripper { return middleware(base) },
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, retrytest.Reply(503, compressed.String(), "Content-Encoding", "gzip", "Retry-After", "30"), retrytest.Reply(200, "healthy"))
			base := server.Transport().(*http.Transport)
			base.MaxConnsPerHost = 1
			waiting := make(chan result)
			go func() { waiting <- get(within(t, time.Minute), retry.New(wrap(base), onePer(time.Hour)), server.URL) }()
			synctest.Wait()
			assert.Equal(t, "healthy", get(within(t, 2*time.Second), base, server.URL).body)
			requireWhole(t, "down for maintenance", <-waiting)
		})
	}
}
