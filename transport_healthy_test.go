package retry_test

import (
	"bytes"
	"context"
	"io"
	"log/slog"
	"math"
	"net/http"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

type healthyCall struct {
	rt  http.RoundTripper
	req *http.Request
}

// healthyCalls returns calls that succeed at once, over a base that costs nothing itself.
func healthyCalls(ctx context.Context) map[string]healthyCall {
	ok := &http.Response{StatusCode: 200, ContentLength: 2, Body: io.NopCloser(nil), Header: http.Header{"Content-Type": {"text/plain"}}}
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		switch req.URL.Path {
		case "/fail":
			return status(503)(req)
		case "/refuse":
			return status(429)(req)
		}
		return ok, nil
	})
	once := retry.Override(ctx, retry.WithMaxAttempts(1))
	afterFailure := func(url string) http.RoundTripper {
		rt := retry.New(base, retry.WithHostPause(), retry.WithBudget(retry.Budget{PerSuccess: -1}))
		get(once, rt, url)
		return rt
	}
	afterRefusal := retry.New(base, retry.WithPacing())
	get(once, afterRefusal, "http://other.test/refuse")
	var sent atomic.Int64
	plain := request(ctx, "GET", "http://Example.test/", nil)
	return map[string]healthyCall{
		"GET":               {retry.New(base), plain},
		"PUT with GetBody":  {retry.New(base), request(ctx, "PUT", someURL, bytes.NewReader(make([]byte, 4096)))},
		"GET with Override": {retry.New(base), plain.WithContext(retry.Override(ctx, retry.WithMaxAttempts(2)))},
		"GET with an observer": {retry.New(base, retry.WithObserver(func(e retry.Event) {
			for attempt := range e.Sent() {
				sent.Add(int64(attempt.Number))
			}
		})), plain},
		"GET with a logger":      {retry.New(base, retry.WithLogger(slog.Default())), plain},
		"GET with pacing":        {retry.New(base, retry.WithPacing()), plain},
		"pacing another origin":  {afterRefusal, plain},
		"another origin failing": {afterFailure("http://other.test/fail"), plain},
		"this origin recovering": {afterFailure(someURL + "fail"), plain},
	}
}

func (c healthyCall) run() {
	if _, err := c.rt.RoundTrip(c.req); err != nil { //nolint:bodyclose // the base shares one body
		panic(err)
	}
}

func TestAHealthyCallAllocatesNothing(t *testing.T) {
	for name, call := range healthyCalls(t.Context()) {
		assert.Zero(t, testing.AllocsPerRun(100, call.run), name)
	}
}

// A lock that parallel calls shared would be contended, and the mutex profile would name its holder.
func TestHealthyCallsShareNoLock(t *testing.T) {
	defer runtime.SetMutexProfileFraction(runtime.SetMutexProfileFraction(1))
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	// A sync.Pool locks to set itself up: after each collection, and when it meets more processors than it was
	// set up for. So there is one collection now and no other, and the first call runs alone.
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	runtime.GC()
	for _, call := range healthyCalls(t.Context()) {
		call.run()
		crowd(8, func() {
			for range 20_000 {
				call.run()
			}
		})
	}
	var profile bytes.Buffer
	require.NoError(t, pprof.Lookup("mutex").WriteTo(&profile, 1))
	assert.NotRegexp(t, `Mutex\)\.R?Unlock.*\n(#.*\n)*#.*healthyCall\.run`, profile.String())
}

func BenchmarkHealthy(b *testing.B) {
	for name, call := range healthyCalls(context.Background()) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call.run()
			}
		})
		b.Run(name+", parallel", func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					call.run()
				}
			})
		})
	}
}

// bytesPerRun returns how much f allocates.
func bytesPerRun(f func()) uint64 {
	const runs = 200
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for range runs {
		f()
	}
	runtime.ReadMemStats(&after)
	return (after.TotalAlloc - before.TotalAlloc) / runs
}

// Some programs make a Transport for each tenant, or for each request.
func TestATransportForOneOriginIsSmall(t *testing.T) {
	call := healthyCalls(t.Context())["GET"]
	base := retry.BaseOf(call.rt.(*retry.Transport))
	assert.Less(t, bytesPerRun(func() { retry.New(http.DefaultTransport) }), uint64(2<<10))
	assert.Less(t, bytesPerRun(func() { healthyCall{retry.New(base), call.req}.run() }), uint64(2<<10))
}

func TestAReplyIsBufferedInAboutItsOwnSize(t *testing.T) {
	const size = 16 << 10
	content := noiseString(size)
	call := healthyCall{retry.New(reply(200, content), retry.WithResponseBuffer(1<<20)), request(t.Context(), "GET", someURL, nil)}
	assert.Less(t, bytesPerRun(call.run), uint64(size*5/4))

	call.rt = retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := reply(200, content)(req)
		resp.ContentLength = math.MaxInt64
		return resp, err
	}), retry.WithResponseBuffer(math.MaxInt64))
	assert.Less(t, bytesPerRun(call.run), uint64(8<<20), "a length that is false costs little")
}
