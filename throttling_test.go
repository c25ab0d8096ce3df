package retry_test

import (
	"context"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/hints"
)

// refusingFirst answers each call's first attempt with refusal, and its others with 200.
func refusingFirst(refusal baseFunc) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		if retry.Attempt(req) == 1 {
			return refusal(req)
		}
		return status(200)(req)
	}
}

// inTurn starts n calls in order, each once the last is waiting, and returns when all are over.
func inTurn(n int, call func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
		synctest.Wait()
	}
	wg.Wait()
}

func TestALoneCallWaitsExactlyItsOwnWait(t *testing.T) {
	for name, opt := range map[string]retry.Option{"default": nil, "paced": retry.WithPacing(), "no budget": retry.WithoutBudget()} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(throttle("3"), throttle("7"), status(429), status(200))
			get(t.Context(), retry.New(base, opt, every(time.Millisecond)), someURL).requireOK(t, 4)
			assert.Equal(t, ms(0, 3000, 10_000, 10_001), base.times)
		})
	}
}

func TestRefusedCallsGoInOrder(t *testing.T) {
	for name, refusal := range map[string]baseFunc{
		"429":               throttle("1"),
		"a 403 with a wait": status(403, "Retry-After", "1"),
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(refusingFirst(refusal))
			rt := retry.New(base, retry.WithRetryable(hints.Retryable))
			inTurn(100, func(i int) {
				time.Sleep(time.Duration(i) * time.Millisecond)
				assert.Equal(t, retry.Done, get(t.Context(), rt, someURL+strconv.Itoa(i)).outcome())
			})
			require.Len(t, base.requests, 200)
			for i, req := range base.requests[100:] {
				require.Equal(t, "/"+strconv.Itoa(i), req.URL.Path)
			}
			assert.Equal(t, time.Second, base.times[100])
			assert.Len(t, slices.Compact(base.times[100:199]), 99, "they go one by one, until the last is alone")
		})
	}
}

func TestWithoutABudgetThereIsNoLine(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(refusingFirst(throttle("1")))
		rt := retry.New(base, retry.WithoutBudget())
		crowd(300, func() { get(t.Context(), rt, someURL) })
		assert.Equal(t, ms(0, 1000), slices.Compact(base.times))
	})
}

func TestACanceledCallGivesUpItsTurn(t *testing.T) {
	lastTurn := func(t *testing.T, calls, canceled int) time.Duration {
		base := newFake(refusingFirst(throttle("1")))
		rt := retry.New(base)
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(500*time.Millisecond, cancel)
		inTurn(calls, func(i int) {
			if i == 0 || i > canceled {
				assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome())
				return
			}
			assert.Equal(t, retry.Canceled, get(ctx, rt, someURL).outcome())
			assert.Equal(t, 500*time.Millisecond, time.Since(base.start))
		})
		return slices.Max(base.times)
	}
	synctest.Test(t, func(t *testing.T) { assert.Equal(t, lastTurn(t, 10, 0), lastTurn(t, 50, 40)) })
}

func TestACallThatCannotWaitForItsTurnGetsItsRefusal(t *testing.T) {
	const limit = 2 * time.Second
	for name, ctx := range map[string]func(*testing.T) context.Context{
		"deadline":   func(t *testing.T) context.Context { return within(t, limit) },
		"MaxElapsed": func(t *testing.T) context.Context { return retry.Override(t.Context(), retry.WithMaxElapsed(limit)) },
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(reply(429, "slower", "Retry-After", "1"))
			rt, ctx := retry.New(base), ctx(t)
			crowd(1000, func() {
				r := get(ctx, rt, someURL)
				assert.Equal(t, "slower", r.body, r.err)
			})
			assert.LessOrEqual(t, time.Since(base.start), limit)
		})
	}
}

func TestPacingHoldsFirstAttempts(t *testing.T) {
	refused := func(t *testing.T, opts ...retry.Option) (*fake, http.RoundTripper) {
		base := newFake(throttle("30"), status(200))
		rt := retry.New(base, append(opts, retry.WithPacing(), retry.WithMaxAttempts(1))...)
		get(t.Context(), rt, someURL)
		return base, rt
	}
	for name, opt := range map[string]retry.Option{"for a Retry-After": nil, "without a budget too": retry.WithoutBudget()} {
		bubble(t, name, func(t *testing.T) {
			base, rt := refused(t, opt)
			get(t.Context(), rt, "http://other.test/").requireOK(t, 1)
			get(t.Context(), rt, someURL).requireOK(t, 1)
			assert.Equal(t, ms(0, 0, 30_000), base.times)
		})
	}
	bubble(t, "but not past MaxRetryAfter", func(t *testing.T) {
		base, rt := refused(t, retry.WithMaxRetryAfter(5*time.Second))
		assert.Equal(t, retry.WaitTooLong, get(t.Context(), rt, someURL).outcome())
		assert.Equal(t, ms(0), base.times)
	})
	bubble(t, "or fails them at once", func(t *testing.T) {
		base, rt := refused(t)
		assert.Equal(t, retry.WaitTooLong, get(within(t, 10*time.Second), rt, someURL).outcome())
		assert.Zero(t, time.Since(base.start))
	})
	bubble(t, "until refusals stop", func(t *testing.T) {
		base, rt := refused(t)
		time.Sleep(time.Minute)
		crowd(100, func() { get(t.Context(), rt, someURL) })
		assert.Equal(t, ms(0, 60_000), slices.Compact(base.times))
	})
}

func TestRetryRefused(t *testing.T) {
	neverTransient := retry.WithRetryable(func(*http.Request, *http.Response, error) bool { return false })
	for name, tc := range map[string]struct {
		steps    []baseFunc
		opt      retry.Option
		attempts int
		want     retry.Decision
	}{
		"429 and a status that was given": {[]baseFunc{status(429), status(529), status(200)}, nil, 3, retry.Done},
		"another status":                  {[]baseFunc{status(503)}, nil, 1, retry.NotIdempotent},
		"another status, later":           {[]baseFunc{status(429), status(503)}, nil, 2, retry.NotIdempotent},
		"a lost reply, later":             {[]baseFunc{status(429), failWith(io.EOF)}, nil, 2, retry.NotIdempotent},
		"final by the policy":             {[]baseFunc{status(429)}, neverTransient, 1, retry.Done},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(tc.steps...)
			r := do(retry.New(base, retry.WithRetryRefused(529), tc.opt), request(t.Context(), "POST", someURL, oneShot("prompt")))
			assert.Equal(t, tc.want, r.outcome())
			assert.Equal(t, slices.Repeat([]string{"prompt"}, tc.attempts), base.bodies)
		})
	}
	t.Run("a request that never left", func(t *testing.T) {
		r := do(retry.New(nil, fast, retry.WithRetryRefused()), request(t.Context(), "POST", "http://"+deadAddress(t), strings.NewReader("prompt")))
		assert.Equal(t, retry.AttemptsUsed, r.outcome())
	})
}
