package e2e

import (
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// A result is a call with its response read to the end.
type result struct {
	resp         *http.Response
	body         []byte
	err, readErr error
}

func do(rt http.RoundTripper, req *http.Request) (r result) {
	if r.resp, r.err = rt.RoundTrip(req); r.err == nil {
		defer r.resp.Body.Close()
		r.body, r.readErr = io.ReadAll(r.resp.Body)
	}
	return r
}

func request(ctx context.Context, method, url string) *http.Request {
	req, _ := http.NewRequestWithContext(ctx, method, url, nil)
	return req
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// noise returns n bytes that are the same every time.
func noise(n int) string {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return string(b)
}

// freeAddress returns a loopback address where nothing listens.
func freeAddress(t *testing.T) string {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer l.Close()
	return l.Addr().String()
}

// skipIfShort leaves a long test out of a run with -short.
func skipIfShort(t *testing.T) {
	if testing.Short() {
		t.Skip("this test is long")
	}
}
