package retry_test

import (
	"bytes"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
)

func onePer(d time.Duration) retry.Option {
	return retry.WithLimiter(rate.NewLimiter(rate.Every(d), 1))
}

func TestALimiterPacesEveryAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(503), status(503), status(200))
		rt := retry.New(base, onePer(time.Second))
		get(t.Context(), rt, someURL).requireOK(t, 3)
		get(t.Context(), rt, someURL).requireOK(t, 1)
		assert.InDeltaSlice(t, ms(0, 1000, 2000, 3000), base.times, float64(time.Microsecond))
	})
}

func TestARetryWithNoTurnGivesTheLastOutcome(t *testing.T) {
	blocks := retry.WithLimiter(limiterFunc(func(ctx context.Context) error {
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) < 4*time.Second {
			<-ctx.Done()
		}
		return ctx.Err()
	}))
	for name, tc := range map[string]struct {
		limiter             func() retry.Option
		deadline, limit, at time.Duration
	}{
		"deadline":                  {func() retry.Option { return onePer(time.Minute) }, 5 * time.Second, 0, time.Second},
		"MaxElapsed":                {func() retry.Option { return onePer(time.Minute) }, time.Hour, 5 * time.Second, time.Second},
		"a limiter that only waits": {func() retry.Option { return blocks }, 5 * time.Second, 0, 4750 * time.Millisecond},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(reply(503, "busy"))
			r := get(within(t, tc.deadline), retry.New(base, every(time.Second), tc.limiter(), retry.WithMaxElapsed(tc.limit)), someURL)
			assert.Equal(t, "busy", r.body)
			assert.Equal(t, retry.WaitTooLong, r.outcome())
			assert.Equal(t, tc.at, time.Since(base.start))
		})
	}
}

func TestAFirstAttemptWithNoTurnFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(200))
		rt := retry.New(base, onePer(time.Minute))
		get(t.Context(), rt, someURL).requireOK(t, 1)
		require.ErrorContains(t, get(within(t, time.Second), rt, someURL).err, "0 attempts (wait too long): rate: ")

		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		assert.Equal(t, retry.Canceled, get(ctx, rt, someURL).outcome())
		assert.Equal(t, retry.WaitTooLong, get(retry.Override(t.Context(), retry.WithMaxElapsed(time.Second)), rt, someURL).outcome())
		get(t.Context(), rt, someURL).requireOK(t, 1)

		broken := errors.New("the quota store is down")
		assert.Same(t, broken, get(t.Context(), retry.New(base, retry.WithLimiter(limiterFunc(func(context.Context) error { return broken }))), someURL).err)
		assert.Len(t, base.requests, 2)
	})
}

func TestARefusedRetryKeepsNoToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limiter := rate.NewLimiter(rate.Every(time.Hour), 1)
		rt := retry.New(byPath, retry.WithLimiter(limiter), retry.WithBudget(retry.Budget{PerSecond: -1}))
		require.Equal(t, retry.WaitTooLong, get(within(t, time.Minute), rt, someURL+"down").outcome())
		limiter.SetLimit(rate.Inf)
		assert.Equal(t, 20, retriesLeft(t, rt, "http://example.test"))
	})
}

// crowd makes n calls at once, and returns when all are over.
func crowd(n int, call func()) {
	var wg sync.WaitGroup
	for range n {
		wg.Go(call)
	}
	wg.Wait()
}

// requireSpread checks that times lie within [from, until], and that no tenth of that has a fifth of them.
func requireSpread(t *testing.T, times []time.Duration, from, until time.Duration) {
	t.Helper()
	var tenths [11]int
	for _, at := range times {
		require.True(t, from <= at && at <= until, "a request at %v", at)
		tenths[(at-from)*10/(until-from)]++
	}
	for _, n := range tenths {
		require.Less(t, n, len(times)/5, "%v", tenths)
	}
}

func TestAHostPauseHoldsEveryCallerAndSpreadsThem(t *testing.T) {
	bubble(t, "callers that come later", func(t *testing.T) {
		base := newFake(throttle("30"), status(200))
		rt := retry.New(base, retry.WithHostPause())
		require.Equal(t, retry.NotIdempotent, do(rt, request(t.Context(), "POST", someURL, nil)).outcome())
		get(t.Context(), rt, "http://other.test/").requireOK(t, 1)
		crowd(200, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome()) })
		get(t.Context(), rt, someURL).requireOK(t, 1)
		assert.Equal(t, ms(0, 0, 30_000), base.times[:3])
		assert.Equal(t, base.times[201], base.times[202], "once it is over nobody waits")
		requireSpread(t, base.times[2:], 30*time.Second, 31*time.Second)
	})
	bubble(t, "callers that were all refused", func(t *testing.T) {
		base := newFake(func(req *http.Request) (*http.Response, error) {
			if retry.Attempt(req) > 1 {
				return status(200)(req)
			}
			time.Sleep(time.Second)
			return throttle("60")(req)
		})
		rt := retry.New(base, retry.WithHostPause())
		crowd(200, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome()) })
		assert.Equal(t, 61*time.Second, base.times[200])
		assert.Len(t, slices.Compact(base.times[200:399]), 199, "they go one by one, until the last is alone")
	})
	bubble(t, "callers already in the limiter's queue", func(t *testing.T) {
		base := newFake(throttle("30"), status(200))
		rt := retry.New(base, retry.WithHostPause(), onePer(100*time.Millisecond))
		crowd(20, func() { get(t.Context(), rt, someURL) })
		require.Len(t, base.times, 21)
		assert.GreaterOrEqual(t, base.times[1], 30*time.Second)
		for i, at := range base.times[1:] {
			assert.GreaterOrEqual(t, at-base.times[i], 99*time.Millisecond)
		}
	})
}

func TestAHostPauseHasLimits(t *testing.T) {
	paused := func(t *testing.T, value string) (*fake, http.RoundTripper) {
		base := newFake(throttle(value), status(200))
		rt := retry.New(base, retry.WithHostPause(), retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL)
		return base, rt
	}
	bubble(t, "a caller who cannot wait fails at once", func(t *testing.T) {
		base, rt := paused(t, "30")
		for _, ctx := range []context.Context{within(t, 30*time.Second), retry.Override(t.Context(), retry.WithMaxRetryAfter(time.Second))} {
			require.EqualError(t, get(ctx, rt, someURL).err, "retry: stopped after 0 attempts (wait too long): the server asked for no requests for another 30s")
		}
		assert.Zero(t, time.Since(base.start))
	})
	bubble(t, "the spread fits a deadline", func(t *testing.T) {
		_, rt := paused(t, "30")
		ctx := within(t, 30400*time.Millisecond)
		crowd(200, func() { assert.Equal(t, retry.Done, get(ctx, rt, someURL).outcome()) })
	})
	bubble(t, "cancellation", func(t *testing.T) {
		base, rt := paused(t, "30")
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		assert.Equal(t, retry.Canceled, get(ctx, rt, someURL).outcome())
		assert.Equal(t, time.Second, time.Since(base.start))
	})
	bubble(t, "one pause after another", func(t *testing.T) {
		base := newFake(throttle("40"))
		rt := retry.New(base, retry.WithHostPause(), retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL)
		crowd(50, func() { get(t.Context(), rt, someURL) })
		assert.Len(t, base.times, 2)
		assert.Less(t, time.Since(base.start), time.Minute)
	})
	bubble(t, "it is off by default", func(t *testing.T) {
		base := newFake(throttle("30"))
		rt := retry.New(base, retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL)
		get(t.Context(), rt, someURL)
		assert.Equal(t, ms(0, 0), base.times)
	})
}

func TestARetryThatCannotOutlastAPauseEndsBeforeItsOwnDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var rt http.RoundTripper
		base := newFake(func(req *http.Request) (*http.Response, error) {
			do(rt, request(t.Context(), "POST", someURL, nil)) // another call starts the pause meanwhile
			return status(503)(req)
		}, throttle("30"))
		rt = retry.New(base, retry.WithHostPause(), every(5*time.Second))
		assert.Equal(t, retry.WaitTooLong, get(within(t, 10*time.Second), rt, someURL).outcome())
		assert.Zero(t, time.Since(base.start))
	})
}

func TestManyShortPausesDoNotPushOutALongOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			return throttle(req.URL.RawQuery)(req)
		}), retry.WithHostPause(), retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL+"?50")
		for i := range 50_000 {
			get(t.Context(), rt, "http://"+strconv.Itoa(i)+".test/?1")
		}
		require.ErrorContains(t, get(within(t, time.Second), rt, someURL).err, "no requests for another 50s")
	})
}

func TestALimitersErrorOnARetryIsReported(t *testing.T) {
	broken, base := errors.New("redis://secret is down"), newFake(status(503))
	failsLater := retry.WithLimiter(limiterFunc(func(context.Context) error {
		if len(base.requests) > 0 {
			return broken
		}
		return nil
	}))
	var seen events
	var log bytes.Buffer
	r := get(t.Context(), retry.New(base, fast, failsLater, seen.option(), logTo(&log)), someURL)
	assert.Equal(t, 503, r.resp.StatusCode)
	require.ErrorIs(t, seen[1].Err, broken)
	assert.Contains(t, log.String(), "limiter_error=")
	assert.NotContains(t, log.String(), "secret")
}
