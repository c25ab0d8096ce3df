package bench

import (
	"bytes"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const transferSize = 64 << 20

// A loopback is a real server that takes uploads and gives a resumable download.
type loopback struct {
	url      string
	base     http.RoundTripper
	content  []byte
	etag     string
	failNext atomic.Bool // answer the next upload with a 503
}

func newLoopback(tb testing.TB, http2 bool) *loopback {
	l := &loopback{content: bytes.Repeat([]byte("x"), transferSize), etag: `"v1"`}
	server := newWire(tb, protocol{http2: http2}, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet {
			w.Header().Set("ETag", l.etag)
			http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(l.content))
		} else if n, _ := io.Copy(io.Discard, r.Body); l.failNext.Swap(false) || n != r.ContentLength {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
	}))
	l.url, l.base = server.URL, server.Client().Transport
	return l
}

func (l *loopback) transfer(tb testing.TB, rt http.RoundTripper, method string, body io.Reader, size int64) {
	req, err := http.NewRequest(method, l.url, body)
	require.NoError(tb, err)
	req.ContentLength = size
	resp, err := rt.RoundTrip(req)
	require.NoError(tb, err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	require.NoError(tb, err)
	require.Equal(tb, http.StatusOK, resp.StatusCode)
}

// fileUpload returns a function that uploads a file of that size.
func (l *loopback) fileUpload(tb testing.TB, size int64) func(http.RoundTripper) {
	path := filepath.Join(tb.TempDir(), "upload")
	require.NoError(tb, os.WriteFile(path, l.content, 0o600))
	require.NoError(tb, os.Truncate(path, size))
	return func(rt http.RoundTripper) {
		f, err := os.Open(path)
		require.NoError(tb, err)
		defer f.Close() //nolint:errcheck // most libraries have closed it
		l.transfer(tb, rt, http.MethodPut, f, size)
	}
}

var transfers = []struct {
	name  string
	setUp func(testing.TB, *loopback) func(http.RoundTripper)
}{
	{"file upload", func(tb testing.TB, l *loopback) func(http.RoundTripper) { return l.fileUpload(tb, transferSize) }},
	{"stream upload", func(tb testing.TB, l *loopback) func(http.RoundTripper) {
		return func(rt http.RoundTripper) {
			l.transfer(tb, rt, http.MethodPut, struct{ io.Reader }{bytes.NewReader(l.content)}, transferSize)
		}
	}},
	{"upload that can Seek", func(tb testing.TB, l *loopback) func(http.RoundTripper) {
		return func(rt http.RoundTripper) {
			l.transfer(tb, rt, http.MethodPut, struct{ io.ReadSeeker }{bytes.NewReader(l.content)}, transferSize)
		}
	}},
	{"download that is hashed", func(tb testing.TB, l *loopback) func(http.RoundTripper) {
		l.etag = `W/"v1"`
		return func(rt http.RoundTripper) { l.transfer(tb, rt, http.MethodGet, nil, 0) }
	}},
	{"download with a strong ETag", func(tb testing.TB, l *loopback) func(http.RoundTripper) {
		return func(rt http.RoundTripper) { l.transfer(tb, rt, http.MethodGet, nil, 0) }
	}},
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// race times a and b in turns, so that both meet the same machine, and returns the median of
// a's time over b's.
func race(more func() bool, a, b func()) float64 {
	timed := func(f func()) float64 {
		start := time.Now()
		f()
		return time.Since(start).Seconds()
	}
	var ratios []float64
	for more() {
		first, second, third, fourth := timed(a), timed(b), timed(b), timed(a)
		ratios = append(ratios, (first+fourth)/(second+third))
	}
	return median(ratios)
}

func throughput(b *testing.B, http2 bool, setUp func(testing.TB, *loopback) func(http.RoundTripper)) {
	l := newLoopback(b, http2)
	transfer, wrapped := setUp(b, l), ours.wrap(l.base, usual)
	b.ReportMetric(race(b.Loop, func() { transfer(l.base) }, func() { transfer(wrapped) }), "of-bare")
}

func BenchmarkThroughput(b *testing.B) {
	for _, t := range transfers {
		b.Run(t.name+"/HTTP1", func(b *testing.B) { throughput(b, false, t.setUp) })
		b.Run(t.name+"/HTTP2", func(b *testing.B) { throughput(b, true, t.setUp) })
	}
}

// upload sends a file over HTTP/1.1. If retried, the server takes it all and answers 503 first.
func upload(b *testing.B, lib library, size int64, retried bool) {
	l := newLoopback(b, false)
	send, rt := l.fileUpload(b, size), lib.wrap(l.base, noDelay)
	b.ReportAllocs()
	for b.Loop() {
		l.failNext.Store(retried)
		send(rt)
	}
}

func BenchmarkUpload(b *testing.B) {
	for _, l := range bareAndRetriers {
		b.Run("64 MiB/"+l.name, func(b *testing.B) { upload(b, l, transferSize, false) })
	}
	b.Run("64 MiB, retried", func(b *testing.B) { upload(b, ours, transferSize, true) })
	b.Run("640 MiB, retried", func(b *testing.B) { upload(b, ours, 10*transferSize, true) })
}
