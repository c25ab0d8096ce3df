package retry_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
)

// timesAt returns when base got its requests for a host.
func timesAt(base *fake, host string) (times []time.Duration) {
	for i, req := range base.requests {
		if req.URL.Host == host {
			times = append(times, base.times[i])
		}
	}
	return times
}

func TestARateLimitHoldsAtEachOriginAndLosesNoCall(t *testing.T) {
	for name, beside := range map[string]retry.Option{
		"alone":            nil,
		"attempt timeout":  retry.WithAttemptTimeout(time.Second / 2),
		"pacing":           retry.WithPacing(),
		"a shared limiter": onePer(300 * time.Millisecond),
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(status(503), throttle("2"), status(200))
			rt := retry.New(base, retry.WithRateLimit(1, 1), beside)
			var calls sync.WaitGroup
			for _, url := range []string{hostA, hostB, hostC} {
				calls.Go(func() { crowd(40, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, url).outcome()) }) })
			}
			time.Sleep(5 * time.Second)
			began := time.Now()
			get(t.Context(), rt, someURL).requireOK(t, 1)
			assert.Less(t, time.Since(began), 2*time.Second, "other origins' backlogs do not hold it up")
			calls.Wait()

			for _, host := range []string{"a", "b", "c"} {
				times := timesAt(base, host)
				for i := range times[1:] {
					require.GreaterOrEqual(t, times[i+1]-times[i], time.Second-time.Microsecond)
				}
				assert.Less(t, times[len(times)-1], 50*time.Second)
			}
		})
	}
}

func TestEachQuotaKeyHasItsOwnRateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(200))
		rt := retry.New(base, retry.WithRateLimit(1, 2), retry.WithQuotaKey(func(req *http.Request) string { return req.URL.Path }))
		for _, url := range []string{"http://a/x", "http://A:80/x", "http://a/y", "http://b/x", "http://a/x"} {
			get(t.Context(), rt, url)
		}
		assert.Equal(t, []time.Duration{0, 0, 0, 0, time.Second}, base.times)
	})
}

func TestACallThatCannotWaitForItsRateLimitTakesNoTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(503), status(200))
		rt := retry.New(base, retry.WithRateLimit(rate.Every(time.Minute), 1), fast)
		retried := get(within(t, time.Second), rt, someURL)
		assert.Equal(t, retry.WaitTooLong, retried.outcome())
		assert.Equal(t, 503, retried.resp.StatusCode)
		unsent := get(within(t, time.Second), rt, someURL)
		assert.Equal(t, retry.WaitTooLong, unsent.outcome())
		require.ErrorContains(t, unsent.err, "WithRateLimit")

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		require.ErrorIs(t, get(ctx, rt, someURL).err, context.Canceled)

		get(t.Context(), rt, someURL).requireOK(t, 1)
		assert.InDelta(t, time.Minute, base.times[1], float64(time.Microsecond))
	})
}

func TestABadRateLimitFailsEveryCall(t *testing.T) {
	for _, opt := range []retry.Option{
		retry.WithRateLimit(0, 1), retry.WithRateLimit(-1, 1), retry.WithRateLimit(rate.Limit(math.NaN()), 1), retry.WithRateLimit(1, 0),
	} {
		require.ErrorContains(t, get(t.Context(), retry.New(status(200), opt), someURL).err, "must be above zero")
	}
	for _, opt := range []retry.Option{retry.WithRateLimit(rate.Inf, 0), retry.WithRateLimit(rate.Limit(math.Inf(1)), 1)} {
		rt := retry.New(status(200), opt)
		crowd(10, func() { assert.NoError(t, get(within(t, time.Minute), rt, someURL).err) })
	}
}

func TestACrawlKeepsEveryHostsRateLimitInBoundedMemory(t *testing.T) {
	skipIfShort(t)
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	synctest.Test(t, func(t *testing.T) {
		before, sent := heap(), 0
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) { sent++; return status(200)(req) }),
			retry.WithRateLimit(rate.Every(time.Hour), 1), retry.WithMaxElapsed(time.Second))
		crawl := func(from, to int) {
			for i := from; i < to; i++ {
				get(t.Context(), rt, fmt.Sprintf("http://h%d.test/", i))
			}
		}
		crawl(0, 100_000)
		crawl(0, 100_000)
		assert.Equal(t, 100_000, sent, "no host gets a second request within its hour")

		time.Sleep(time.Hour)
		crawl(100_000, 200_000)
		crawl(100_000, 101_000)
		assert.Equal(t, 200_000, sent, "those that have rested make room first")
		assert.Less(t, heap()-before, int64(40<<20))
		runtime.KeepAlive(rt)
	})
}
