package retry_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"runtime"
	"strconv"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// byPath fails "/down" always, "/once" on a first attempt, and nothing else.
var byPath baseFunc = func(req *http.Request) (*http.Response, error) {
	if req.URL.Path == "/down" || req.URL.Path == "/once" && retry.Attempt(req) == 1 {
		return reply(503, "down")(req)
	}
	return status(200)(req)
}

// retriesLeft empties the bucket of an origin, in a millisecond, and returns how many retries that took.
func retriesLeft(t *testing.T, rt http.RoundTripper, origin string) int {
	ctx := retry.Override(t.Context(), every(0), retry.WithMaxAttempts(1000), retry.WithMaxElapsed(time.Millisecond))
	return retry.Attempt(get(ctx, rt, origin+"/down").resp.Request) - 1
}

func TestWhatFillsTheBucket(t *testing.T) {
	const origin = "http://example.test"
	calls := func(path string, n int) func(*testing.T, http.RoundTripper) {
		return func(t *testing.T, rt http.RoundTripper) {
			for range n {
				get(t.Context(), rt, origin+path)
			}
		}
	}
	quiet := func(d time.Duration) func(*testing.T, http.RoundTripper) {
		return func(*testing.T, http.RoundTripper) { time.Sleep(d) }
	}
	for name, tc := range map[string]struct {
		budget      retry.Budget
		then        func(*testing.T, http.RoundTripper)
		full, after int
	}{
		"nothing":                   {retry.Budget{}, quiet(0), 20, 0},
		"time":                      {retry.Budget{}, quiet(3 * time.Second), 20, 3},
		"time, up to the brim":      {retry.Budget{}, quiet(time.Hour), 20, 20},
		"successes":                 {retry.Budget{}, calls("/", 10), 20, 6},
		"successes, up to the brim": {retry.Budget{}, calls("/", 2000), 20, 20},
		"a retry that succeeds":     {retry.Budget{}, func(t *testing.T, rt http.RoundTripper) { quiet(time.Second)(t, rt); calls("/once", 30)(t, rt) }, 20, 1 + 18},
		"other rates":               {retry.Budget{Tokens: 9, PerSuccess: 2, PerSecond: -1}, calls("/", 3), 9, 6},
		"no gain from time":         {retry.Budget{PerSecond: -1}, quiet(time.Hour), 20, 0},
		"no gain from successes":    {retry.Budget{PerSuccess: -1}, calls("/", 2000), 20, 0},
		"no bucket":                 {retry.Budget{Tokens: -1}, quiet(time.Hour), 0, 0},
	} {
		bubble(t, name, func(t *testing.T) {
			rt := retry.New(byPath, every(0), retry.WithBudget(tc.budget))
			assert.Equal(t, tc.full, retriesLeft(t, rt, origin))
			tc.then(t, rt)
			assert.Equal(t, tc.after, retriesLeft(t, rt, origin))
		})
	}
	bubble(t, "no budget", func(t *testing.T) {
		assert.Equal(t, 999, retriesLeft(t, retry.New(byPath, retry.WithoutBudget()), origin))
	})
}

func TestARetryWaitsForTheTokenThatASuccessEarns(t *testing.T) {
	for successes, want := range map[int]retry.Decision{1: retry.OverBudget, 2: retry.Done} {
		bubble(t, strconv.Itoa(successes), func(t *testing.T) {
			rt := retry.New(byPath, every(time.Second), retry.WithBudget(retry.Budget{PerSecond: -1}))
			retriesLeft(t, rt, "http://example.test")
			start := time.Now()
			time.AfterFunc(3500*time.Millisecond, func() {
				for range successes {
					get(t.Context(), rt, someURL)
				}
			})
			r := get(t.Context(), rt, someURL+"once")
			assert.Equal(t, want, r.outcome())
			assert.Equal(t, successes, retry.Attempt(r.resp.Request), "the wait uses no attempt")
			assert.Equal(t, want == retry.Done, time.Since(start) == 3500*time.Millisecond)
		})
	}
}

func TestEachOriginHasItsOwnBucket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(byPath)
		for _, tc := range []struct {
			origin string
			left   int
		}{
			{"http://a.test", 20}, {"HTTP://A.Test:80", 0}, {"http://user@a.test:", 0},
			{"https://a.test", 20}, {"https://a.test:443", 0},
			{"http://a.test:443", 20}, {"http://a.test:8080", 20}, {"http://b.test", 20},
			{"http://[::80]", 20}, {"http://[::80]:80", 0},
		} {
			assert.Equal(t, tc.left, retriesLeft(t, rt, tc.origin), tc.origin)
		}
	})
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestAMillionFailingOriginsTakeBoundedMemory(t *testing.T) {
	skipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		before := liveHeap()
		rt := retry.New(status(503), retry.WithMaxAttempts(1))
		require.Equal(t, 20, retriesLeft(t, rt, "http://dead.test"))
		for i := range 1_000_000 {
			do(rt, &http.Request{URL: &url.URL{Scheme: "http", Host: strconv.Itoa(i) + ".test"}})
		}
		held := liveHeap() - before
		t.Logf("%d KiB held", held>>10)
		assert.Less(t, held, int64(16<<20))
		assert.Zero(t, retriesLeft(t, rt, "http://dead.test"), "the crowd did not push out the empty bucket")
		assert.Equal(t, 20, retriesLeft(t, rt, "http://new.test"))
	})
}

func TestACallThatWasHeldBackSaysSo(t *testing.T) {
	for name, tc := range map[string]struct {
		opt  retry.Option
		took time.Duration
	}{
		"its waits run out": {nil, 31 * time.Second},
		"time runs out":     {retry.WithMaxElapsed(5 * time.Second), 5 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			var log bytes.Buffer
			seen, start := events{}, time.Now()
			rt := retry.New(byPath, doubling(time.Second), retry.WithBudget(retry.Budget{Tokens: 1, PerSecond: -1}), seen.option(), logTo(&log), tc.opt)
			r := get(t.Context(), rt, someURL+"down")
			assert.Equal(t, "down", r.body)
			assert.Equal(t, tc.took, time.Since(start))
			assert.Equal(t, 2, retry.Attempt(r.resp.Request))
			assert.Equal(t, retry.OverBudget, r.outcome())
			assert.Equal(t, retry.OverBudget, seen[len(seen)-1].Decision)
			assert.Contains(t, log.String(), `msg="retry: giving up" method=GET host=example.test attempt=2 decision="over budget" status=503`)
		})
	}
}

func TestARetryThatIsHeldBackDoesNotRepeatTheServersWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(503, "Retry-After", "10"))
		rt := retry.New(base, every(time.Second), retry.WithBudget(retry.Budget{Tokens: -1}))
		assert.Equal(t, retry.OverBudget, get(t.Context(), rt, someURL).outcome())
		assert.Equal(t, 33*time.Second, time.Since(base.start), "the server's wait, and the call's 23 s")
	})
}

func TestTheBudgetsBooks(t *testing.T) {
	noRefill := retry.WithBudget(retry.Budget{PerSecond: -1})
	bubble(t, "a retry that Prepare fails pays nothing", func(t *testing.T) {
		rt := retry.New(byPath, every(0), noRefill, retry.WithPrepare(func(req *http.Request) error {
			if req.URL.RawQuery != "" && retry.Attempt(req) > 1 {
				return errors.New("no signature")
			}
			return nil
		}))
		for range 100 {
			require.ErrorContains(t, get(t.Context(), rt, someURL+"down?sign").err, "no signature")
		}
		assert.Equal(t, 20, retriesLeft(t, rt, "http://example.test"))
	})
	bubble(t, "hosts that Prepare makes one share a bucket", func(t *testing.T) {
		rt := retry.New(byPath, noRefill, retry.WithPrepare(func(req *http.Request) error {
			req.URL.Host = "gateway.test"
			return nil
		}))
		assert.Equal(t, 20, retriesLeft(t, rt, "http://a.test"))
		assert.Zero(t, retriesLeft(t, rt, "http://b.test"))
	})
	bubble(t, "downloads that are cut before their first byte", func(t *testing.T) {
		base := newFake(func(req *http.Request) (*http.Response, error) {
			resp, _ := reply(200, "0123456789", "ETag", `"v1"`)(req)
			if req.Header.Get("Range") != "" {
				resp, _ = reply(206, "0123456789", "ETag", `"v1"`, "Content-Range", "bytes 0-9/10")(req)
			}
			resp.Body = io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))
			return resp, nil
		})
		rt := retry.New(base)
		crowd(1000, func() { assert.Error(t, get(t.Context(), rt, someURL).readErr) })
		assert.Less(t, len(base.requests)-1000, 300)
	})
}
