package retry_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/retrytest"
)

func ms(values ...int) (times []time.Duration) {
	for _, n := range values {
		times = append(times, time.Duration(n)*time.Millisecond)
	}
	return times
}

func throttle(value string) baseFunc { return reply(429, "slow down", "Retry-After", value) }

func TestWhenAttemptsGoOut(t *testing.T) {
	down := reply(503, "slow down")
	slowly := func(*http.Request, *http.Response, error) bool { time.Sleep(time.Second); return true }
	type options = []retry.Option
	for name, tc := range map[string]struct {
		steps    []baseFunc
		opts     options
		deadline time.Duration
		times    []time.Duration
		want     retry.Decision
	}{
		"the schedule":                  {[]baseFunc{down}, nil, 0, ms(0, 100, 300, 700, 1500, 3100), retry.AttemptsUsed},
		"the schedule stops":            {[]baseFunc{down}, options{retry.WithBackoff(backoff.Config{Base: time.Second, MaxRetries: 1})}, 0, ms(0, 1000), retry.AttemptsUsed},
		"attempts below one":            {[]baseFunc{down}, options{retry.WithMaxAttempts(-3)}, 0, ms(0), retry.AttemptsUsed},
		"Retry-After replaces a delay":  {[]baseFunc{throttle("3"), down, status(200)}, nil, 0, ms(0, 3000, 3200), retry.Done},
		"a shorter Retry-After too":     {[]baseFunc{throttle("0.02"), throttle("0.02"), status(200)}, nil, 0, ms(0, 20, 40), retry.Done},
		"an unusable one does not":      {[]baseFunc{throttle("soon"), status(200)}, nil, 0, ms(0, 100), retry.Done},
		"zero is obeyed once":           {[]baseFunc{throttle("0"), throttle("0"), throttle("0.009"), status(200)}, nil, 0, ms(0, 0, 200, 600), retry.Done},
		"a past date is like zero":      {[]baseFunc{throttle("Mon, 01 Jan 1990 00:00:00 GMT")}, options{retry.WithMaxAttempts(3)}, 0, ms(0, 0, 200), retry.AttemptsUsed},
		"exactly the longest wait":      {[]baseFunc{throttle("60"), status(200)}, nil, 0, ms(0, 60_000), retry.Done},
		"over the longest wait":         {[]baseFunc{throttle("61")}, nil, 0, ms(0), retry.WaitTooLong},
		"a wait that overflows":         {[]baseFunc{throttle("99999999999999")}, options{retry.WithMaxRetryAfter(longest), retry.WithRetryAfterJitter(longest)}, time.Hour, ms(0), retry.WaitTooLong},
		"a negative longest wait":       {[]baseFunc{throttle("1")}, options{retry.WithMaxRetryAfter(-1)}, 0, ms(0), retry.WaitTooLong},
		"the server passes a deadline":  {[]baseFunc{throttle("10")}, nil, 2 * time.Second, ms(0), retry.WaitTooLong},
		"a delay meets a deadline":      {[]baseFunc{down}, nil, 700 * time.Millisecond, ms(0, 100, 300), retry.WaitTooLong},
		"a delay passes MaxElapsed":     {[]baseFunc{down}, options{retry.WithMaxElapsed(700 * time.Millisecond)}, 0, ms(0, 100, 300, 700), retry.WaitTooLong},
		"unlimited until the deadline":  {[]baseFunc{down}, options{retry.WithMaxAttempts(retry.Unlimited)}, 13 * time.Second, ms(0, 100, 300, 700, 1500, 3100, 6300, 12700), retry.WaitTooLong},
		"counted from arrival":          {[]baseFunc{throttle("3"), status(200)}, options{retry.WithObserver(func(e retry.Event) { time.Sleep(e.Wait / 2) })}, 0, ms(0, 3000), retry.Done},
		"even if the policy takes time": {[]baseFunc{throttle("3")}, options{retry.WithRetryable(slowly), retry.WithMaxElapsed(5 * time.Second)}, 0, ms(0, 3000), retry.WaitTooLong},
		"a slow policy past MaxElapsed": {[]baseFunc{down}, options{retry.WithRetryable(slowly), retry.WithMaxElapsed(500 * time.Millisecond)}, 0, ms(0), retry.WaitTooLong},
		"a policy's negative wait": {
			[]baseFunc{down}, options{retry.WithMaxAttempts(3), retry.WithRetryAfter(func(*http.Response) (time.Duration, bool) { return math.MinInt64, true })},
			0, ms(0, 0, 200), retry.AttemptsUsed,
		},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx, base, seen := t.Context(), newFake(tc.steps...), events{}
			if tc.deadline > 0 {
				ctx = within(t, tc.deadline)
			}
			opts := append(options{doubling(100 * time.Millisecond), seen.option()}, tc.opts...)
			r := get(ctx, retry.New(base, opts...), someURL)
			require.NoError(t, r.err)
			assert.Equal(t, tc.times, base.times)
			assert.Equal(t, tc.want, r.outcome())
			assert.Equal(t, tc.want, seen[len(seen)-1].Decision)
			if tc.want != retry.Done {
				assert.Equal(t, "slow down", r.body)
			}
			if !strings.Contains(name, "policy") {
				assert.Equal(t, tc.times[len(tc.times)-1], time.Since(base.start), "no sleep after the last attempt")
			}
		})
	}
}

func TestAMinutesRetryAfterInVirtualTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Throttle(429, time.Minute), retrytest.Status(200))
		client := &http.Client{Transport: retry.New(server.Transport())}
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		defer resp.Body.Close()
		got := server.Requests()
		assert.Equal(t, time.Minute, got[1].Time.Sub(got[0].Time))
	})
}

func TestJitterNeverMakesARetryEarlyOrLate(t *testing.T) {
	for deadline, latest := range map[time.Duration]time.Duration{time.Hour: 13 * time.Second, 4 * time.Second: 4 * time.Second} {
		bubble(t, deadline.String(), func(t *testing.T) {
			gaps := map[time.Duration]bool{}
			for range 100 {
				base := newFake(throttle("3"), status(200))
				get(within(t, deadline), retry.New(base, retry.WithRetryAfterJitter(10*time.Second)), someURL).requireOK(t, 2)
				assert.GreaterOrEqual(t, base.times[1], 3*time.Second)
				assert.Less(t, base.times[1], latest)
				gaps[base.times[1]] = true
			}
			assert.Greater(t, len(gaps), 90)
		})
	}
}

func TestDelaysStayCappedForAThousandAttempts(t *testing.T) {
	for name, cfg := range map[string]backoff.Config{"default": backoff.Default(), "zero base": {MaxDelay: 30 * time.Second}} {
		bubble(t, name, func(t *testing.T) {
			var seen events
			get(t.Context(), retry.New(status(503), retry.WithBackoff(cfg), retry.WithMaxAttempts(1001), seen.option()), someURL)
			require.Len(t, seen, 1001)
			var longest time.Duration
			for _, e := range seen {
				require.True(t, 0 <= e.Wait && e.Wait <= 30*time.Second, "attempt %d waits %v", e.Attempt, e.Wait)
				longest = max(longest, e.Wait)
			}
			assert.Greater(t, longest, 29*time.Second, "the delays grow as far as the cap")
		})
	}
}

func TestNoOptionValuePanicsOrSpins(t *testing.T) {
	duration := rapid.Map(rapid.Int64(), func(n int64) time.Duration { return time.Duration(n) })
	float := rapid.OneOf(rapid.Float64(), rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1)}))
	rapid.Check(t, func(rt *rapid.T) {
		opts := []retry.Option{
			nil, retry.WithRetryable(nil), retry.WithRetryAfter(nil), retry.WithIdempotent(nil), retry.WithObserver(nil),
			retry.WithLogger(nil), retry.WithPrepare(nil), retry.WithLimiter(nil), retry.WithLimiter(limiterFunc(nil)), retry.WithHostPause(),
			retry.WithMaxAttempts(rapid.Int().Draw(rt, "attempts")),
			retry.WithMaxElapsed(duration.Draw(rt, "elapsed")),
			retry.WithMaxRetryAfter(duration.Draw(rt, "longest")),
			retry.WithRetryAfterJitter(duration.Draw(rt, "jitter")),
			retry.WithAttemptTimeout(duration.Draw(rt, "timeout")),
			retry.WithStallTimeout(duration.Draw(rt, "stall")),
			retry.WithBodyBuffer(rapid.Int64().Draw(rt, "body")),
			retry.WithResponseBuffer(rapid.Int64().Draw(rt, "response")),
			retry.WithBackoff(backoff.Config{Base: duration.Draw(rt, "base"), Factor: float.Draw(rt, "factor")}),
			retry.WithBudget(retry.Budget{Tokens: rapid.IntMax(100).Draw(rt, "tokens"), PerSuccess: float.Draw(rt, "gain")}),
		}
		base := newFake(throttle(rapid.SampledFrom([]string{"", "0", "0.5", "9e99", "99999999999999999999"}).Draw(rt, "value")))
		rapid.SyncTest(rt, func(rt *rapid.T) {
			ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
			defer cancel()
			r := do(retry.New(base, opts...), request(retry.Override(ctx, nil), "PUT", someURL, oneShot("x")))
			require.NoError(rt, r.err)
			require.LessOrEqual(rt, len(base.requests), 1+100+2*5, "the first attempt, a full bucket and two seconds' refill")
		})
	})
}

func TestAFailedResponseFreesItsConnection(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, retrytest.Reply(503, noiseString(60<<10)), retrytest.Status(200))
		server.base.MaxConnsPerHost = 1
		get(within(t, time.Minute), retry.New(server.base, fast), server.URL).requireOK(t, 2)
		assert.Equal(t, 1, server.connections())
	})
}

func TestAShortHTTP2ResponseThatWasLeftUnreadIsReturnedWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &retrytest.Network{InMemory: true, HTTP2: true}
		server := network.Serve(t, "https://api.test", retrytest.Reply(503, "the reason", "Content-Length", "10"))
		r := get(t.Context(), retry.New(network.Transport(), retry.WithBudget(retry.Budget{Tokens: -1})), server.URL)
		assert.Equal(t, retry.OverBudget, r.outcome())
		requireWhole(t, "the reason", r)
	})
}

func TestAFailedResponseThatNeverEndsHoldsNothingUp(t *testing.T) {
	stalls := handle(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		flush(w, "x")
		<-r.Context().Done()
	})
	endless := handle(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusServiceUnavailable)
		_, _ = io.Copy(w, noise())
	})
	for name, tc := range map[string]struct {
		fault                http.Handler
		delay, deadline, gap time.Duration
	}{
		"stalled":                  {stalls, time.Millisecond, time.Hour, 100 * time.Millisecond},
		"stalled in a longer wait": {stalls, time.Second, time.Hour, time.Second},
		"stalled near a deadline":  {stalls, time.Millisecond, 79 * time.Millisecond, 20 * time.Millisecond},
		"endless":                  {endless, time.Millisecond, time.Hour, time.Millisecond},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, tc.fault, retrytest.Status(200))
			get(within(t, tc.deadline), retry.New(server.Transport(), every(tc.delay)), server.URL).requireOK(t, 2)
			assert.Equal(t, tc.gap, server.Requests()[1].Time.Sub(server.Requests()[0].Time))
		})
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, stalls, endless, retrytest.Status(200))
		server.base.MaxConnsPerHost = 1
		get(within(t, time.Minute), retry.New(server.base, fast), server.URL).requireOK(t, 3)
	})
}

func TestAResponseThatWasReadAheadIsReturnedWhole(t *testing.T) {
	for _, size := range []int{10, 64 << 10, 300 << 10} {
		bubble(t, strconv.Itoa(size), func(t *testing.T) {
			content := noiseString(size)
			server := retrytest.NewPipeServer(t, handle(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(http.StatusServiceUnavailable)
				flush(w, content[:size/2])
				time.Sleep(time.Hour) // until the call has given up
				flush(w, content[size/2:])
			}))
			r := get(t.Context(), retry.New(server.Transport(), retry.WithMaxElapsed(time.Second/2), retry.WithBudget(retry.Budget{Tokens: -1})), server.URL)
			assert.Equal(t, retry.OverBudget, r.outcome())
			requireWhole(t, content, r)
		})
	}
}

func TestMaxElapsedCountsTheFirstAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := baseFunc(func(req *http.Request) (*http.Response, error) {
			time.Sleep(time.Minute)
			return status(503)(req)
		})
		r := get(t.Context(), retry.New(slow, retry.WithMaxElapsed(30*time.Second)), someURL)
		assert.Equal(t, retry.WaitTooLong, r.outcome())
		assert.Equal(t, 1, retry.Attempt(r.resp.Request))
	})
}

func TestTheBasesAccountOfACancellationIsKept(t *testing.T) {
	own := errors.New("the base's own error")
	ctx, cancel := context.WithCancel(t.Context())
	r := get(ctx, retry.New(baseFunc(func(*http.Request) (*http.Response, error) {
		cancel()
		return nil, fmt.Errorf("%w: %w", own, ctx.Err())
	})), someURL)
	require.ErrorIs(t, r.err, own)
	require.ErrorIs(t, r.err, context.Canceled)
}

func TestTheCancelChannelEndsAWait(t *testing.T) {
	for name, tc := range map[string]struct {
		first baseFunc
		opt   retry.Option
	}{
		"Retry-After": {throttle("3"), nil},
		"host pause":  {throttle("3"), retry.WithHostPause()},
		"limiter":     {status(503), onePer(time.Hour)},
	} {
		bubble(t, name, func(t *testing.T) {
			base, cancel := newFake(tc.first), make(chan struct{})
			time.AfterFunc(time.Second, func() { close(cancel) })
			req := request(t.Context(), "GET", someURL, nil)
			req.Cancel = cancel //nolint:staticcheck // net/http still honours it
			r := do(retry.New(base, tc.opt), req)
			require.ErrorIs(t, r.err, context.Canceled)
			assert.Equal(t, retry.Canceled, r.outcome())
			assert.Equal(t, time.Second, time.Since(base.start))
		})
	}
}

func TestAShortResponseSurvivesAPolicyThatUsesUpTheCallsTime(t *testing.T) {
	slowly := func(*http.Request, *http.Response, error) bool { time.Sleep(3 * time.Second); return true }
	for _, delay := range []time.Duration{time.Millisecond, 2 * time.Second} {
		bubble(t, delay.String(), func(t *testing.T) {
			for range 2000 { // it could be lost only in a race
				rt := retry.New(reply(503, "the reason"), every(delay), retry.WithRetryable(slowly), retry.WithMaxElapsed(2500*time.Millisecond))
				require.Equal(t, "the reason", get(t.Context(), rt, someURL).body)
			}
		})
	}
}
