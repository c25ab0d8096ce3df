package retry_test

// These tests are of the resends that net/http makes by itself, within one attempt.

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// An answerFrame is what an HTTP/2 server sends once it has read a whole request.
type answerFrame func(stream []byte) []byte

func resetWith(code byte) answerFrame {
	return func(stream []byte) []byte {
		return append(append([]byte{0, 0, 4, rstStreamFrame, 0}, stream...), 0, 0, 0, code)
	}
}

var (
	answerOK answerFrame = func(stream []byte) []byte {
		return append(append([]byte{0, 0, 1, headersFrame, 5}, stream...), 0x88)
	}
	answerGoAway answerFrame = func([]byte) []byte { return goAway(0, noError) }
)

// scriptedHTTP2 returns a base whose server answers request n with frame n, and a count of the requests.
func scriptedHTTP2(t *testing.T, answers ...answerFrame) (*http.Transport, *atomic.Int32) {
	base, requests := h2cBase(), new(atomic.Int32)
	serve := func(conn net.Conn) {
		defer conn.Close()
		send := func(frame []byte) { go func() { _, _ = conn.Write(frame) }() } // a pipe has no buffer
		_, _ = io.CopyN(io.Discard, conn, 24)                                   // the preface
		send([]byte{0, 0, 0, 4, 0, 0, 0, 0, 0})                                 // SETTINGS
		for frame := make([]byte, 9); ; {
			if _, err := io.ReadFull(conn, frame); err != nil {
				return
			}
			_, _ = io.CopyN(io.Discard, conn, int64(binary.BigEndian.Uint32(frame)>>8))
			if endsRequest := frame[3] <= headersFrame && frame[4]&1 == 1; endsRequest {
				synctest.Wait()
				send(answers[min(int(requests.Add(1)), len(answers))-1](frame[5:]))
			}
		}
	}
	base.DialContext = func(context.Context, string, string) (net.Conn, error) {
		client, server := net.Pipe()
		t.Cleanup(func() { _ = client.Close() })
		go serve(server)
		return client, nil
	}
	return base, requests
}

func TestAPlainPostIsResentOnlyIfTheServerDidNothing(t *testing.T) {
	const protocolError = 1
	for name, tc := range map[string]struct {
		body     string
		first    answerFrame
		requests int
		want     retry.Decision
	}{
		"PROTOCOL_ERROR":          {"pay", resetWith(protocolError), 1, retry.NotIdempotent},
		"REFUSED_STREAM":          {"pay", resetWith(refusedStream), 3, retry.Done},
		"GOAWAY":                  {"pay", answerGoAway, 3, retry.Done},
		"REFUSED_STREAM, no body": {"", resetWith(refusedStream), 3, retry.Done},
		"GOAWAY, no body":         {"", answerGoAway, 3, retry.Done},
	} {
		bubble(t, name, func(t *testing.T) {
			base, requests := scriptedHTTP2(t, tc.first, tc.first, answerOK)
			r := do(retry.New(middleware(base), retry.WithMaxAttempts(1)), request(t.Context(), "POST", someURL, strings.NewReader(tc.body)))
			assert.Equal(t, tc.want, r.outcome(), r.err)
			assert.EqualValues(t, tc.requests, requests.Load())
		})
	}
	bubble(t, "with no body, PROTOCOL_ERROR has a bound", func(t *testing.T) {
		base, requests := scriptedHTTP2(t, resetWith(protocolError))
		require.Error(t, do(retry.New(base), request(within(t, time.Hour), "POST", someURL, nil)).err)
		assert.LessOrEqual(t, requests.Load(), int32(8))
	})
}

func TestAServerThatRefusesEveryStreamGetsEightRequests(t *testing.T) {
	for _, method := range []string{"PUT", "POST"} {
		bubble(t, method, func(t *testing.T) {
			base, requests := scriptedHTTP2(t, resetWith(refusedStream))
			require.ErrorContains(t, do(retry.New(base), request(t.Context(), method, someURL, strings.NewReader("x"))).err, "REFUSED_STREAM")
			assert.EqualValues(t, 8, requests.Load())
		})
	}
}

// A staleConn finds at its next Write that the server has closed it. net/http reads that end first.
type staleConn struct {
	net.Conn
	stale *atomic.Bool
}

func (c staleConn) Write(p []byte) (int, error) {
	if c.stale.Swap(false) {
		_ = c.Close()
		time.Sleep(time.Millisecond)
	}
	return c.Conn.Write(p)
}

func TestAPlainPostOfWhichNothingWasWrittenIsResent(t *testing.T) {
	for _, p := range []protocol{http1, http1TLS} {
		server, stale := serve(t, p, hashOfBody), new(atomic.Bool)
		server.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return staleConn{conn, stale}, err
		}
		rt := retry.New(server.base)
		get(t.Context(), rt, server.URL).requireOK(t, 1)
		stale.Store(true)
		requireWhole(t, hashOf(strings.NewReader("pay")), do(rt, request(t.Context(), "POST", server.URL, strings.NewReader("pay"))))
		assert.Equal(t, 2, server.connections())
	}
}

func TestAPostThatAnotherProtocolHasReadAndDeclinedIsSent(t *testing.T) {
	server := serve(t, http1TLS, hashOfBody)
	server.base.RegisterProtocol("https", baseFunc(func(req *http.Request) (*http.Response, error) {
		_, _ = io.Copy(io.Discard, req.Body)
		return nil, http.ErrSkipAltProtocol
	}))
	requireWhole(t, hashOf(strings.NewReader("pay")), do(retry.New(server.base), request(t.Context(), "POST", server.URL, strings.NewReader("pay"))))
}

func TestAPostIsSentOnceIfHTTP2IsUsedUnexpectedly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h2, requests := scriptedHTTP2(t, resetWith(1), answerOK)
		base := &http.Transport{}
		base.RegisterProtocol("http", h2)
		assert.Equal(t, retry.NotIdempotent, do(retry.New(base), request(t.Context(), "POST", someURL, strings.NewReader("pay"))).outcome())
		assert.EqualValues(t, 1, requests.Load())
	})
}

func TestNetHTTPDoesNotResendWhatThePolicyRejects(t *testing.T) {
	for name, tc := range map[string]struct{ method, key, body string }{
		"a POST with a key":    {"POST", "Idempotency-Key", "pay"},
		"the same, no body":    {"POST", "Idempotency-Key", ""},
		"the key's older name": {"DELETE", "X-Idempotency-Key", ""},
		"a GET that does work": {"GET", "Other", ""},
	} {
		for _, p := range []protocol{http1, http1TLS} {
			t.Run(name+", "+string(p), func(t *testing.T) {
				// Several connections are idle, so that net/http finds one at once for its resend.
				const idle = 2
				var arrived sync.WaitGroup
				arrived.Add(idle)
				together := handle(func(http.ResponseWriter, *http.Request) {
					arrived.Done()
					arrived.Wait()
				})
				server := serve(t, p, together, together, hangUp, retrytest.Status(200))
				crowd(idle, func() { get(t.Context(), server.base, server.URL) })

				rt := retry.New(middleware(server.base), retry.WithIdempotent(func(*http.Request) bool { return false }))
				req := request(t.Context(), tc.method, server.URL, strings.NewReader(tc.body))
				req.Header.Set(tc.key, "from downstream")
				assert.Equal(t, retry.NotIdempotent, do(rt, req).outcome())
				get(t.Context(), rt, server.URL).requireOK(t, 1)
				assert.Len(t, server.Requests(), idle+2)
			})
		}
	}
}

func TestAHealthyResponseHasTheCallersRequest(t *testing.T) {
	server := serve(t, http1, retrytest.Status(200))
	for name, opt := range map[string]retry.Option{"no options": nil, "a timeout": retry.WithAttemptTimeout(time.Minute), "a limit": retry.WithMaxAttempts(2)} {
		for _, req := range []*http.Request{
			request(t.Context(), "POST", server.URL, strings.NewReader("pay")),
			request(t.Context(), "POST", server.URL, nil),
			request(t.Context(), "PUT", server.URL, oneShot("stream")),
			request(t.Context(), "GET", server.URL, nil),
		} {
			r := do(retry.New(server.base, opt), req)
			r.requireOK(t, 1)
			assert.Same(t, req, r.resp.Request, "%s with %s", req.Method, name)
		}
	}
}

func TestHTTP1AtAHostSaysNothingOfItsHTTPS(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h2, requests := scriptedHTTP2(t, answerGoAway, answerOK)
		base := &http.Transport{}
		base.RegisterProtocol("http", baseFunc(func(req *http.Request) (*http.Response, error) {
			return &http.Response{StatusCode: 200, ProtoMajor: 1, Body: http.NoBody, Request: req}, nil
		}))
		base.RegisterProtocol("https", baseFunc(func(req *http.Request) (*http.Response, error) {
			req = req.Clone(req.Context())
			req.URL.Scheme = "http"
			return h2.RoundTrip(req)
		}))
		rt := retry.New(base)
		get(t.Context(), rt, "http://example.test").requireOK(t, 1)
		do(rt, request(t.Context(), "POST", "https://example.test", strings.NewReader("pay"))).requireOK(t, 1)
		assert.EqualValues(t, 2, requests.Load())
	})
}

func TestRetryUnsentCoversAStreamThatWasNotProcessed(t *testing.T) {
	for want, opt := range map[retry.Decision]retry.Option{retry.Done: retry.WithRetryUnsent(), retry.NotIdempotent: nil} {
		bubble(t, want.String(), func(t *testing.T) {
			base, _ := scriptedHTTP2(t, answerGoAway, answerOK)
			assert.Equal(t, want, do(retry.New(base, opt), request(t.Context(), "POST", someURL, oneShot("pay"))).outcome())
		})
	}
}

func TestATransportBelowStillHasAPostsGetBody(t *testing.T) {
	signer := retry.New(status(200), retry.WithPrepare(func(req *http.Request) error {
		assert.NotNil(t, req.GetBody)
		return nil
	}))
	do(retry.New(middleware(signer)), request(t.Context(), "POST", someURL, strings.NewReader("pay"))).requireOK(t, 1)
}
