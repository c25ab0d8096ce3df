package interop

import (
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/mccutchen/go-httpbin/v2/httpbin"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestHttpbinStatuses(t *testing.T) {
	for code, attempts := range map[int]int{200: 1, 204: 1, 404: 1, 418: 1, 408: 6, 429: 6, 500: 6, 503: 6} {
		server := retrytest.NewServer(t, httpbin.New())
		resp, _, err := fetch(retry.NewClient(fast), server.URL+"/status/"+strconv.Itoa(code))
		require.NoError(t, err)
		assert.Equal(t, code, resp.StatusCode)
		assert.Len(t, server.Requests(), attempts, "status %d", code)
	}
}

func TestHttpbinRanges(t *testing.T) {
	whole := retrytest.NewServer(t, httpbin.New())
	_, want, err := fetch(http.DefaultClient, whole.URL+"/range/100000")
	require.NoError(t, err)

	// httpbin's ETag has no quotes.
	cut := retrytest.NewServer(t, retrytest.Cut(30_000, httpbin.New()))
	_, got, err := fetch(retry.NewClient(fast), cut.URL+"/range/100000")
	require.NoError(t, err)
	assert.Equal(t, want, got)
	assert.Len(t, cut.Requests(), 4)
}

func TestHttpbinDrip(t *testing.T) {
	drip := retrytest.NewServer(t, httpbin.New()).URL + "/drip?delay=0&duration=1&numbytes=4"
	_, got, err := fetch(retry.NewClient(retry.WithAttemptTimeout(500*time.Millisecond)), drip)
	require.NoError(t, err)
	assert.Equal(t, "****", got)

	_, got, err = fetch(retry.NewClient(retry.WithStallTimeout(50*time.Millisecond)), drip)
	require.ErrorContains(t, err, "stalled")
	assert.Equal(t, "*", got)
}

func TestHttpbinGzipAndRedirects(t *testing.T) {
	bin := httpbin.New()
	server := retrytest.NewServer(t, bin, retrytest.Status(503), bin, retrytest.Cut(20, bin), bin)
	resp, got, err := fetch(retry.NewClient(fast, retry.WithResponseBuffer(1<<20)), server.URL+"/redirect-to?url=/redirect-to%3Furl=/gzip")
	require.NoError(t, err)
	assert.True(t, resp.Uncompressed)
	assert.Contains(t, got, `"gzipped": true`)
	assert.Equal(t, 2, retry.Attempt(resp.Request))
	assert.Len(t, server.Requests(), 5)
}

func TestAWebSocketThroughTheTransport(t *testing.T) {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), httpbin.New()))
	defer server.Close()
	client := retry.NewClient(fast, retry.WithAttemptTimeout(time.Minute), retry.WithStallTimeout(time.Minute), retry.WithResponseBuffer(100))
	conn, resp, err := websocket.Dial(t.Context(), strings.Replace(server.URL, "http", "ws", 1)+"/websocket/echo", &websocket.DialOptions{HTTPClient: client})
	require.NoError(t, err)
	assert.Equal(t, 2, retry.Attempt(resp.Request))

	require.NoError(t, conn.Write(t.Context(), websocket.MessageText, []byte("ping")))
	_, got, err := conn.Read(t.Context())
	require.NoError(t, err)
	assert.Equal(t, "ping", string(got))
	require.NoError(t, conn.Close(websocket.StatusNormalClosure, ""))
}
