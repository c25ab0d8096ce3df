package retry_test

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
)

// These tests pin each time that "How long a call waits" in docs/retrying.md states, in the order of its rules.

func TestEachRetryGoesInItsWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		windows := ms(0, 250, 1500, 5000, 15_000, 23_000)
		earliest, latest := ms(0, 23_000, 23_000, 23_000, 23_000, 23_000), make([]time.Duration, 6)
		for range 300 {
			base := newFake(status(503))
			require.Equal(t, retry.AttemptsUsed, get(t.Context(), retry.New(base), someURL).outcome())
			require.Len(t, base.times, 6)
			for i, at := range base.times {
				earliest[i], latest[i] = min(earliest[i], at), max(latest[i], at)
			}
		}
		for i := 1; i < len(windows); i++ {
			assert.GreaterOrEqual(t, earliest[i], windows[i-1])
			assert.Greater(t, latest[i]-earliest[i], (windows[i]-windows[i-1])*3/4, "the whole window is used")
			assert.Less(t, latest[i], windows[i]+windows[i]/3, "a delay may carry it a little past its window")
		}
		assert.LessOrEqual(t, latest[5], 23*time.Second)
	})
}

func TestTimeInsideAttemptsCountsButACallGetsThree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(after(30*time.Second, failWith(os.ErrDeadlineExceeded))) // as behind a firewall
		assert.Equal(t, retry.AttemptsUsed, get(t.Context(), retry.New(base), someURL).outcome())
		assert.Len(t, base.times, 3)
		assert.InDelta(t, 90, time.Since(base.start).Seconds(), 1)
	})
}

func TestAWaitThatTheServerAsksForIsNotCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(503, "Retry-After", "60"))
		get(t.Context(), retry.New(base), someURL)
		assert.Equal(t, ms(0, 60_000, 120_000, 180_000, 240_000, 300_000), base.times)
	})
}

func TestAChainOfThreeServicesEndsInMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dead := newFake(status(503))
		var next http.RoundTripper = dead
		for range 3 {
			rt := retry.New(next)
			next = baseFunc(func(req *http.Request) (*http.Response, error) { // nothing but the status crosses the network
				return status(get(context.Background(), rt, someURL).resp.StatusCode)(req)
			})
		}
		get(t.Context(), next, someURL)
		assert.LessOrEqual(t, len(dead.requests), 3*3*6)
		assert.Less(t, time.Since(dead.start), 210*time.Second)
	})
}

func TestAQueueThatGetsShorterKeepsItsCallsForNinetySeconds(t *testing.T) {
	skipIfShort(t)
	for name, opt := range map[string]retry.Option{"default": nil, "four attempts": retry.WithMaxAttempts(4), "a schedule": every(time.Second)} {
		bubble(t, name, func(t *testing.T) {
			var served atomic.Int64
			rt := retry.New(refusingFirst(status(503)), opt, retry.WithBudget(retry.Budget{PerSuccess: -1}), retry.WithPrepare(func(req *http.Request) error {
				if retry.Attempt(req) > 1 {
					time.Sleep(time.Second) // so the bucket's tokens go round once a second
				}
				return nil
			}))
			start := time.Now()
			crowd(10_000, func() {
				if r := get(t.Context(), rt, someURL); r.outcome() == retry.Done {
					served.Add(1)
				} else {
					assert.Equal(t, 90*time.Second, time.Since(start))
				}
			})
			assert.Greater(t, served.Load(), int64(20*85))
			assert.Less(t, served.Load(), int64(10_000))
		})
	}
}

func TestAThrottledCallDoesNotWaitForEver(t *testing.T) {
	for name, tc := range map[string]struct {
		calls       int
		least, most time.Duration
	}{
		"alone":        {1, 75 * time.Second, 90 * time.Second},
		"among others": {50, 5 * time.Minute, 5*time.Minute + 45*time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			rt := retry.New(newFake(status(200), status(429)))
			get(t.Context(), rt, someURL)
			time.Sleep(time.Hour)
			start := time.Now()
			crowd(tc.calls, func() { assert.Equal(t, 429, get(t.Context(), rt, someURL).resp.StatusCode) })
			assert.GreaterOrEqual(t, time.Since(start), tc.least)
			assert.LessOrEqual(t, time.Since(start), tc.most)
		})
	}
}

func TestTheLastAttemptHasRoomForItsAnswer(t *testing.T) {
	for takes, deadline := range map[time.Duration]time.Duration{500 * time.Millisecond: 5 * time.Second, 2 * time.Second: 10 * time.Second} {
		bubble(t, takes.String(), func(t *testing.T) {
			for range 100 {
				r := get(within(t, deadline), retry.New(after(takes, reply(500, "the reason"))), someURL)
				require.NoError(t, r.err)
				assert.Equal(t, "the reason", r.body)
			}
		})
	}
}

func TestEveryWaitEnds(t *testing.T) {
	const limit = 3 * time.Second
	waits := map[string]struct {
		answer baseFunc
		opt    func() retry.Option
	}{
		"a backoff":    {status(503), func() retry.Option { return every(2 * time.Second) }},
		"the budget":   {status(503), func() retry.Option { return retry.WithBudget(retry.Budget{Tokens: -1}) }},
		"a turn":       {status(429), retry.WithPacing},
		"a rate limit": {status(503), func() retry.Option { return retry.WithRateLimit(rate.Every(time.Second), 1) }},
		"a limiter":    {status(503), func() retry.Option { return onePer(time.Second) }},
	}
	ends := map[string]func(*testing.T) context.Context{
		"at the deadline": func(t *testing.T) context.Context { return within(t, limit) },
		"at MaxElapsed":   func(t *testing.T) context.Context { return retry.Override(t.Context(), retry.WithMaxElapsed(limit)) },
		"when canceled": func(t *testing.T) context.Context {
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(limit, cancel)
			return ctx
		},
	}
	for waitName, wait := range waits {
		for endName, end := range ends {
			bubble(t, waitName+" "+endName, func(t *testing.T) {
				rt, ctx, start := retry.New(wait.answer, wait.opt()), end(t), time.Now()
				crowd(100, func() { get(ctx, rt, someURL) })
				assert.LessOrEqual(t, time.Since(start), limit)
				for _, origin := range rt.Status() {
					assert.Zero(t, origin.Waiting)
				}
			})
		}
	}
}

func TestALongWaitIsLoggedAsItBegins(t *testing.T) {
	for wait, want := range map[string]string{
		"30": `level=DEBUG msg="retry: waiting" method=GET host=example.test wait_for=Retry-After wait=30s` + "\n",
		"1":  "",
	} {
		bubble(t, wait, func(t *testing.T) {
			var log bytes.Buffer
			rt := retry.New(newFake(throttle(wait), status(200)), logTo(&log))
			ctx, cancel := context.WithCancel(t.Context())
			time.AfterFunc(time.Millisecond, cancel)
			require.Equal(t, retry.Canceled, get(ctx, rt, someURL).outcome())
			beforeTheEnd, _, _ := strings.Cut(log.String(), "level=WARN")
			assert.Equal(t, want, beforeTheEnd)
		})
	}
}

func TestALimiterGetsTheCallersValuesAndItsPanicReachesTheCaller(t *testing.T) {
	type tenant struct{}
	synctest.Test(t, func(t *testing.T) {
		var turns atomic.Int64
		rt := retry.New(after(time.Second, status(200)), retry.WithHedgeAfter(time.Millisecond), retry.WithLimiter(limiterFunc(func(ctx context.Context) error {
			assert.Equal(t, "a", ctx.Value(tenant{}))
			if turns.Add(1) == 2 { // the hedged copy's
				panic(io.ErrClosedPipe)
			}
			return nil
		})))
		assert.PanicsWithValue(t, io.ErrClosedPipe, func() { get(context.WithValue(t.Context(), tenant{}, "a"), rt, someURL) })
	})
}
