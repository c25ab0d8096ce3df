package interop

import (
	"bytes"
	"context"
	"crypto/tls"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/quic-go/quic-go"
	"github.com/quic-go/quic-go/http3"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

type quicConnKey struct{}

// serveHTTP3 plays steps in turn and repeats the last. It returns a URL and a base that trusts it.
func serveHTTP3(t *testing.T, steps ...http.Handler) (string, *http3.Transport) {
	certified := httptest.NewTLSServer(nil) // only for its certificate
	certified.Close()
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	var hits atomic.Int32
	server := &http3.Server{
		TLSConfig: &tls.Config{Certificates: certified.TLS.Certificates},
		ConnContext: func(ctx context.Context, c *quic.Conn) context.Context {
			return context.WithValue(ctx, quicConnKey{}, c)
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			steps[min(int(hits.Add(1)), len(steps))-1].ServeHTTP(w, r)
		}),
	}
	go server.Serve(socket) //nolint:errcheck // it ends with Close
	base := &http3.Transport{TLSClientConfig: certified.Client().Transport.(*http.Transport).TLSClientConfig}
	t.Cleanup(func() { _, _, _ = base.Close(), server.Close(), socket.Close() })
	return "https://" + socket.LocalAddr().String(), base
}

func resetStream(code http3.ErrCode) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.(http3.HTTPStreamer).HTTPStream().CancelWrite(quic.StreamErrorCode(code))
	})
}

func closeConnection(code http3.ErrCode) http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_ = r.Context().Value(quicConnKey{}).(*quic.Conn).CloseWithError(quic.ApplicationErrorCode(code), "")
	})
}

func TestHTTP3Failures(t *testing.T) {
	for name, tc := range map[string]struct {
		fault http.Handler
		want  retry.Decision
	}{
		"a handler that panics":     {http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }), retry.AttemptsUsed},
		"a closed connection":       {closeConnection(http3.ErrCodeNoError), retry.AttemptsUsed},
		"a server under load":       {closeConnection(http3.ErrCodeExcessiveLoad), retry.AttemptsUsed},
		"a request for HTTP/1.1":    {closeConnection(http3.ErrCodeVersionFallback), retry.Final},
		"an unknown code for reset": {resetStream(0x21), retry.AttemptsUsed},
	} {
		t.Run(name, func(t *testing.T) {
			url, base := serveHTTP3(t, tc.fault)
			_, _, err := fetch(&http.Client{Transport: retry.New(base, fast, retry.WithResponseBuffer(1))}, url)
			assert.Equal(t, tc.want, retry.Outcome(nil, err), "%v", err)
		})
	}
}

func TestAnUntrustedHTTP3ServerGetsOneAttempt(t *testing.T) {
	url, base := serveHTTP3(t, retrytest.Status(200))
	base.TLSClientConfig = nil
	resp, _, err := fetch(&http.Client{Transport: retry.New(base, fast)}, url)
	require.ErrorContains(t, err, "certificate")
	assert.Equal(t, retry.Final, retry.Outcome(resp, err))
}

func TestASilentHTTP3ServerIsRetried(t *testing.T) {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	require.NoError(t, err)
	base := &http3.Transport{QUICConfig: &quic.Config{HandshakeIdleTimeout: 10 * time.Millisecond}}
	t.Cleanup(func() { _, _ = base.Close(), socket.Close() })
	resp, _, err := fetch(&http.Client{Transport: retry.New(base, fast)}, "https://"+socket.LocalAddr().String())
	assert.Equal(t, retry.AttemptsUsed, retry.Outcome(resp, err), "%v", err)
}

func noise(n int) []byte {
	content := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	return content
}

func TestAnHTTP3DownloadIsResumed(t *testing.T) {
	content := noise(4 << 20)
	file := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(content))
	})
	url, base := serveHTTP3(t, retrytest.Cut(2<<20, file), file)
	resumes := 0
	_, body, err := fetch(&http.Client{Transport: retry.New(base, fast, retry.WithObserver(func(e retry.Event) {
		if e.Decision == retry.Resuming {
			resumes++
		}
	}))}, url)
	require.NoError(t, err)
	assert.True(t, bytes.Equal(content, []byte(body)))
	assert.Equal(t, 1, resumes)
}
