package retry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// downFor fails every request for a time, and then answers after 10 ms.
func downFor(d time.Duration) baseFunc {
	back := time.Now().Add(d)
	return func(req *http.Request) (*http.Response, error) {
		if time.Now().Before(back) {
			return status(502)(req)
		}
		return after(10*time.Millisecond, status(200))(req)
	}
}

func TestARestartOfFifteenSecondsIsOutlasted(t *testing.T) {
	for name, opt := range map[string]retry.Option{"default": nil, "paced": retry.WithPacing(), "replicas": replicas} {
		for calls, rounds := range map[int]int{1: 200, 3: 50, 30: 5, 3000: 1} {
			bubble(t, fmt.Sprint(name, ", ", calls), func(t *testing.T) {
				for range rounds {
					rt := retry.New(downFor(15*time.Second), opt)
					crowd(calls, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, hostA).outcome()) })
				}
			})
		}
	}
}

func TestAnswersToOlderRequestsDoNotEndAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		down := downFor(12 * time.Second)
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			if takes, err := time.ParseDuration(req.URL.RawQuery); err == nil {
				return after(takes, status(200))(req)
			}
			return down(req)
		}))
		inTurn(101, func(i int) {
			url := fmt.Sprint(someURL, "?", 100*(i+1), "ms")
			if i == 100 {
				url = someURL
			}
			assert.Equal(t, retry.Done, get(t.Context(), rt, url).outcome())
		})
	})
}

func TestHowLongACrowdWaitsForADeadServer(t *testing.T) {
	for name, tc := range map[string]struct {
		opt     retry.Option
		longest time.Duration
	}{
		"by default":          {nil, 23 * time.Second},
		"with three attempts": {retry.WithMaxAttempts(3), 24 * time.Second},
		"with a schedule":     {every(time.Second), 33 * time.Second},
		"with a time limit":   {retry.WithMaxElapsed(3 * time.Second), 3 * time.Second},
		"with a breaker":      {retry.WithBreaker(), 4 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			rt, start := retry.New(status(503), tc.opt), time.Now()
			crowd(500, func() {
				r := get(t.Context(), rt, someURL)
				if name == "by default" {
					assert.Equal(t, retry.OverBudget, r.outcome())
					assert.GreaterOrEqual(t, time.Since(start), 23*time.Second, "only when its time is up")
				}
			})
			assert.LessOrEqual(t, time.Since(start), tc.longest)
		})
	}
}

func TestWaitingCallsGoSoonButNotAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(downFor(9 * time.Second))
		rt := retry.New(base)
		crowd(2000, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome()) })
		assert.Less(t, time.Since(base.start), 11*time.Second)
		back := slices.IndexFunc(base.times, func(at time.Duration) bool { return at >= 9*time.Second })
		assert.Greater(t, base.times[back+100]-base.times[back], 30*time.Millisecond, "each round of answers lets more go")
	})
	bubble(t, "whichever member is back", func(t *testing.T) {
		rt, start := retry.New(baseFunc(hosts{"a": refuses, "b": refuses, "c": downFor(5 * time.Second)}.step), failover), time.Now()
		crowd(500, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, hostA).outcome()) })
		assert.Less(t, time.Since(start), 9*time.Second)
	})
}

func TestADeadlineIsUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 100 {
			assert.Equal(t, retry.Done, get(within(t, 12*time.Second), retry.New(downFor(11*time.Second)), someURL).outcome())

			start := time.Now()
			r := get(within(t, 12*time.Second), retry.New(after(100*time.Millisecond, status(503))), someURL)
			require.NoError(t, r.err, "the last attempt has room for its answer")
			assert.InDelta(t, 11.5, time.Since(start).Seconds(), 0.5)
		}
	})
}

func TestOneKeysFailuresLeaveAnotherItsRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(byPath, retry.WithQuotaKey(func(req *http.Request) string { return req.URL.Path }))
		inTurn(6000, func(i int) {
			time.Sleep(time.Duration(i) * 10 * time.Millisecond)
			if i%10 > 0 {
				get(t.Context(), rt, someURL+"down")
				return
			}
			assert.Equal(t, retry.Done, get(t.Context(), rt, someURL+"once").outcome())
		})
	})
}

func TestACallKeepsToTheRetryAfterOfAMemberThatItMovesTo(t *testing.T) {
	for _, code := range []int{429, 503} {
		bubble(t, fmt.Sprint(code), func(t *testing.T) {
			base := newFake(hosts{"a": status(code, "Retry-After", "30"), "b": status(503)}.step)
			rt := retry.New(base, retry.WithFailover(hostA, hostB), every(time.Second))
			time.AfterFunc(time.Second/2, func() {
				for range 2 {
					get(retry.Override(t.Context(), retry.WithMaxAttempts(1)), rt, hostA+"/other")
				}
			})
			get(t.Context(), rt, hostA)
			for i, req := range base.requests[1:] {
				if req.URL.String() == hostA {
					assert.GreaterOrEqual(t, base.times[i+1], 30*time.Second)
				}
			}
			assert.Greater(t, strings.Count(base.visited(), "a"), 1)
		})
	}
}

func TestRefusedCallsStayInTheQueueAndNeverLeaveItTogether(t *testing.T) {
	for name, tc := range map[string]struct {
		deadline time.Duration
		served   int64
	}{"with time enough": {time.Hour, 2000}, "with one deadline": {time.Minute, 300}} {
		bubble(t, name, func(t *testing.T) {
			var mu sync.Mutex
			perSecond, start := map[time.Duration]int{}, time.Now()
			rt := retry.New(after(20*time.Millisecond, func(req *http.Request) (*http.Response, error) {
				mu.Lock()
				defer mu.Unlock()
				second := time.Since(start) / time.Second
				if perSecond[second]++; perSecond[second] > 10 {
					return status(429)(req)
				}
				return status(200)(req)
			}))
			var served atomic.Int64
			ctx := within(t, tc.deadline)
			crowd(2000, func() {
				if get(ctx, rt, someURL).outcome() == retry.Done {
					served.Add(1)
				}
			})
			assert.GreaterOrEqual(t, served.Load(), tc.served)
			for second, n := range perSecond {
				assert.True(t, second == 0 || n < 100, "%d requests in second %d", n, second)
			}
		})
	}
}

func TestMaxElapsedEndsAFirstAttemptsWaitForItsTurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(200), status(429))
		rt := retry.New(base, retry.WithPacing())
		once := retry.Override(t.Context(), retry.WithMaxAttempts(1))
		crowd(2, func() { get(once, rt, someURL) })
		ctx := retry.Override(once, retry.WithMaxElapsed(2*time.Second))
		crowd(500, func() { get(ctx, rt, someURL) })
		assert.LessOrEqual(t, time.Since(base.start), 2*time.Second)
	})
}

func TestALimitOnAttemptsHoldsBelowFromTheFirstCall(t *testing.T) {
	base := newFake(status(503))
	get(context.Background(), retry.New(middleware(retry.New(base, fast)), retry.WithMaxAttempts(2)), someURL)
	assert.Len(t, base.requests, 2)
}

func TestAfterAnOutageOfAWholeGroupTheRetriesAreSpreadOverIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const outage, latency = 600 * time.Millisecond, 25 * time.Millisecond
		var origins []string
		for i := range 10 {
			origins = append(origins, fmt.Sprint("http://m", i))
		}
		began := time.Now()
		base := newFake(func(req *http.Request) (*http.Response, error) {
			if time.Since(began) < outage {
				return status(503)(req)
			}
			return after(latency, status(200))(req)
		})
		rt := retry.New(base, retry.WithReplicas(origins...))
		var calls sync.WaitGroup
		for range 400 {
			calls.Go(func() { assert.Equal(t, retry.Done, get(t.Context(), rt, origins[0]).outcome()) })
			time.Sleep(2500 * time.Microsecond)
		}
		calls.Wait()

		// About 240 calls have waited. No member has a quarter of them under way at once.
		for _, member := range origins {
			times := slices.DeleteFunc(timesAt(base, strings.TrimPrefix(member, "http://")), func(at time.Duration) bool { return at < outage })
			for i, at := range times {
				answered, _ := slices.BinarySearch(times, at-latency)
				require.Less(t, i-answered, 60, member)
			}
		}
	})
}
