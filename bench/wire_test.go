package bench

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// A wire is a server on loopback, which counts its connections.
type wire struct {
	*httptest.Server
	connections atomic.Int64
	buffer      []byte // for the client's reads
}

type protocol struct {
	name  string
	http2 bool
}

var protocols = []protocol{{"HTTP/1.1", false}, {"HTTP/2 and TLS", true}}

func newWire(tb testing.TB, p protocol, handler http.Handler) *wire {
	w := &wire{Server: httptest.NewUnstartedServer(handler), buffer: make([]byte, 1<<20)}
	w.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			w.connections.Add(1)
		}
	}
	w.EnableHTTP2 = p.http2
	if p.http2 {
		w.StartTLS()
	} else {
		w.Start()
	}
	tb.Cleanup(w.Close)
	return w
}

// call makes one call through rt, and reads its response. It calls again by hand if rt does not retry.
func (w *wire) call(tb testing.TB, rt http.RoundTripper, method string, body []byte) {
	for status := 0; status != http.StatusOK; {
		req, _ := http.NewRequest(method, w.URL, bytes.NewReader(body))
		resp, err := rt.RoundTrip(req)
		if err != nil {
			tb.Fatal(err)
		}
		for err == nil {
			_, err = resp.Body.Read(w.buffer)
		}
		if err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
			tb.Fatal(err)
		}
		_ = resp.Body.Close()
		status = resp.StatusCode
	}
}

// A wireCall is one kind of call, and its server.
type wireCall struct {
	name     string
	method   string
	reply    int  // bytes
	failures int  // 503s before each 200
	etag     bool // so that the download could be resumed
	sdk      bool // each library is set up as forSDK has it
}

var wireCalls = []wireCall{
	{name: "a plain POST", method: http.MethodPost, reply: 100},
	{name: "an SDK's POST, 1 KiB back", method: http.MethodPost, reply: 1 << 10, sdk: true},
	{name: "an SDK's POST, 16 KiB back", method: http.MethodPost, reply: 16 << 10, sdk: true},
	{name: "an SDK's POST, 1 MiB back", method: http.MethodPost, reply: 1 << 20, sdk: true},
	{name: "a GET retried twice", method: http.MethodGet, reply: 100, failures: 2},
	{name: "64 MiB with an ETag", method: http.MethodGet, reply: transferSize, etag: true},
}

func (c wireCall) handler() http.HandlerFunc {
	var requests atomic.Int64
	content := bytes.Repeat([]byte("x"), c.reply)
	return func(w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		if requests.Add(1)%int64(c.failures+1) != 0 {
			http.Error(w, "try later", http.StatusServiceUnavailable)
			return
		}
		if c.etag {
			w.Header().Set("ETag", `"v1"`)
		}
		w.Header().Set("Content-Length", strconv.Itoa(c.reply))
		_, _ = w.Write(content)
	}
}

// start gives l a server of its own, and returns a function that makes one call.
func (c wireCall) start(tb testing.TB, p protocol, l library) (*wire, func()) {
	w := newWire(tb, p, c.handler())
	base := w.Client().Transport
	var rt http.RoundTripper
	switch {
	case c.sdk:
		rt = forSDK[l.name](base)
	case c.failures > 0:
		rt = l.wrap(base, noDelay)
	default:
		rt = l.wrap(base, usual)
	}
	var body []byte
	if c.method == http.MethodPost {
		body = make([]byte, 256)
	}
	return w, func() { w.call(tb, rt, c.method, body) }
}

func BenchmarkWire(b *testing.B) {
	for _, p := range protocols {
		for _, c := range wireCalls {
			for _, l := range bareAndRetriers {
				b.Run(p.name+"/"+c.name+"/"+l.name, func(b *testing.B) {
					w, call := c.start(b, p, l)
					b.ReportAllocs()
					for b.Loop() {
						call()
					}
					b.ReportMetric(float64(w.connections.Load()), "connections")
				})
			}
		}
	}
}

// timeInTurns runs each of calls for 10 ms in turn, for ten seconds. It returns the median over those turns
// of each one's mean time, in seconds, and how often each has run.
func timeInTurns(calls []func()) (medians []float64, counts []int) {
	means, counts := make([][]float64, len(calls)), make([]int, len(calls))
	for end := time.Now().Add(10 * time.Second); time.Now().Before(end); {
		for _, i := range rand.Perm(len(calls)) { // so that none always follows the same one's garbage
			began, n := time.Now(), 0
			for ; time.Since(began) < 10*time.Millisecond; n++ {
				calls[i]()
			}
			means[i] = append(means[i], time.Since(began).Seconds()/float64(n))
			counts[i] += n
		}
	}
	for _, each := range means {
		medians = append(medians, median(each))
	}
	return medians, counts
}

func microseconds(seconds float64) string {
	if seconds >= 0.01 {
		return fmt.Sprintf("%.1f ms", seconds*1e3)
	}
	return fmt.Sprintf("%.1f µs", seconds*1e6)
}

func wireFigures(t *testing.T) {
	var results table
	results.add("", slices.Concat(names(bareAndRetriers), []string{ratioHeading, "Our connections", "A peer's, at most"})...)
	for _, p := range protocols {
		results.add("**"+p.name+"**", make([]string, len(results[0])-1)...)
		for _, c := range wireCalls {
			var wires []*wire
			var calls []func()
			for _, l := range bareAndRetriers {
				w, call := c.start(t, p, l)
				wires, calls = append(wires, w), append(calls, call)
			}
			times, counts := timeInTurns(calls)
			var cells []string
			var connections []int64
			for i, w := range wires {
				require.Positive(t, w.connections.Load())
				cells, connections = append(cells, microseconds(times[i])), append(connections, w.connections.Load())
			}
			results.add(c.name, append(cells, versusBestPeer(times[1:]),
				fmt.Sprintf("%d for %d calls", connections[1], counts[1]), fmt.Sprint(slices.Max(connections[2:])))...)
		}
	}
	publish(t, "docs/benchmarks.md", "wire", results.String())
}
