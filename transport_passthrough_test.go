package retry_test

import (
	"bufio"
	"io"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// bareAndWrapped runs one test on net/http alone, on a default Transport, and on one with every
// option that wraps a body. The last two first meet a 503.
func bareAndWrapped(t *testing.T, p protocol, h http.Handler, test func(t *testing.T, rt http.RoundTripper, url string)) {
	t.Helper()
	t.Run("bare", func(t *testing.T) {
		server := serve(t, p, h)
		test(t, server.base, server.URL)
	})
	for name, opts := range map[string][]retry.Option{
		"default": {fast},
		"wrapped": {fast, retry.WithAttemptTimeout(time.Minute), retry.WithStallTimeout(time.Minute), retry.WithResponseBuffer(2), retry.WithPrepare(func(*http.Request) error { return nil })},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, p, retrytest.Status(503), h)
			test(t, retry.New(server.base, opts...), server.URL)
		})
	}
}

func proxyTo(t *testing.T, rt http.RoundTripper, address string) *wire {
	target, err := url.Parse(address)
	require.NoError(t, err)
	return serve(t, http1, &httputil.ReverseProxy{Transport: rt, Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }})
}

func TestAnUpgradeStaysWritable(t *testing.T) {
	echo := handle(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\nETag: \"v1\"\r\n\r\n")
		_, _ = io.Copy(conn, conn)
	})
	talk := func(t *testing.T, rt http.RoundTripper, url string) {
		req := request(t.Context(), "GET", url, nil)
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"echo"}}
		resp, err := rt.RoundTrip(req)
		require.NoError(t, err)
		defer resp.Body.Close()
		assert.Nil(t, retry.Peek(resp, 1))
		require.Implements(t, (*io.Writer)(nil), resp.Body)
		_, err = io.WriteString(resp.Body.(io.Writer), "ping")
		require.NoError(t, err)
		got, _ := io.ReadAll(io.LimitReader(resp.Body, 4))
		assert.Equal(t, "ping", string(got))
	}
	bareAndWrapped(t, http1TLS, echo, talk)
	bareAndWrapped(t, http1, echo, func(t *testing.T, rt http.RoundTripper, url string) {
		proxy := proxyTo(t, rt, url)
		talk(t, proxy.base, proxy.URL)
	})
}

func TestServerSentEventsArriveAsTheyAreSent(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		next := make(chan string)
		bareAndWrapped(t, p, handle(func(w http.ResponseWriter, r *http.Request) {
			chunked(200, "", "Content-Type", "text/event-stream", "ETag", `"v1"`).ServeHTTP(w, r)
			flush(w, <-next)
			flush(w, <-next)
		}), func(t *testing.T, rt http.RoundTripper, url string) {
			resp, err := rt.RoundTrip(request(t.Context(), "GET", url, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			lines := bufio.NewReader(resp.Body)
			for _, event := range []string{"data: 1\n", "data: 2\n"} {
				next <- event
				got, _ := lines.ReadString('\n')
				assert.Equal(t, event, got)
			}
		})
	})
}

func TestTrailersPassBothWays(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		bareAndWrapped(t, p, handle(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			chunked(200, "hello", "Trailer", "Echo").ServeHTTP(w, r)
			w.Header().Set("Echo", r.Trailer.Get("Sum"))
		}), func(t *testing.T, rt http.RoundTripper, url string) {
			trailer := http.Header{"Sum": nil}
			atEnd := readerFunc(func([]byte) (int, error) { trailer.Set("Sum", "42"); return 0, io.EOF })
			req := request(t.Context(), "PUT", url, io.MultiReader(strings.NewReader("payload"), atEnd))
			req.Trailer = trailer
			r := do(rt, req)
			requireWhole(t, "hello", r)
			assert.Equal(t, "42", r.resp.Trailer.Get("Echo"))
		})
	})
}

func TestExpectContinue(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, opts := range [][]retry.Option{{fast}, {fast, retry.WithBodyBuffer(0)}} {
			server := serve(t, p, retrytest.Status(403), retrytest.Status(503), hashOfBody)
			server.base.ExpectContinueTimeout = time.Minute
			put := func(body io.Reader) result {
				req := request(t.Context(), "PUT", server.URL, body)
				req.Header.Set("Expect", "100-continue")
				return do(retry.New(server.base, opts...), req)
			}
			refused := put(iotest.ErrReader(os.ErrPermission))
			require.NoError(t, refused.err, "a refused body is not read")
			assert.Equal(t, 403, refused.resp.StatusCode)
			requireWhole(t, hashOf(strings.NewReader("payload")), put(oneShot("payload")))
		}
	})
}

func TestResponsesThatOnlyLookCut(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		bareAndWrapped(t, p, file("0123456789", `"v1"`), func(t *testing.T, rt http.RoundTripper, url string) {
			head := do(rt, request(t.Context(), "HEAD", url, nil))
			requireWhole(t, "", head)
			assert.EqualValues(t, 10, head.resp.ContentLength)

			req := request(t.Context(), "GET", url, nil)
			req.Header.Set("Range", "bytes=0-1,5-6")
			multipart := do(rt, req)
			require.NoError(t, multipart.readErr)
			assert.Regexp(t, `(?s)\r\n01\r\n.*\r\n56\r\n.*--\r\n$`, multipart.body)

			req.Header = http.Header{"If-None-Match": {`"v1"`}}
			requireWhole(t, "", do(rt, req))
		})
	})
}

func TestAsTheTransportOfAReverseProxy(t *testing.T) {
	content := noiseString(100_000)
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, readThenFails, hashOfBody, readThenFails, retrytest.Cut(30_000, file(content, `"v1"`)))
		proxy := proxyTo(t, retry.New(server.base, fast), server.URL)
		requireWhole(t, hashOf(strings.NewReader(content)), do(proxy.base, request(t.Context(), "PUT", proxy.URL, strings.NewReader(content))))
		assert.Equal(t, 503, do(proxy.base, request(t.Context(), "POST", proxy.URL, strings.NewReader(content))).resp.StatusCode)
		requireWhole(t, content, get(t.Context(), proxy.base, proxy.URL))
	})
}

func TestClientTimeoutCutsABodyThatCouldBeResumed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, stallAfter(4, file("0123456789", `"v1"`)))
		for i, rt := range []http.RoundTripper{server.base, retry.New(server.base, fast)} {
			r := read((&http.Client{Transport: rt, Timeout: 300 * time.Millisecond}).Get(server.URL))
			assert.Equal(t, "0123", r.body)
			assert.True(t, os.IsTimeout(r.readErr))
			assert.Len(t, server.Requests(), i+1)
		}
	})
}
