package retry

import (
	"context"
	"math"

	"github.com/retry/retry/internal/budget"
)

// A Budget limits the retries that one Transport sends to one origin. A retry pays a token, and gets
// it back if it succeeds. With no token it is skipped: it counts as an attempt, waits the next delay
// and asks again. First attempts are free, and so are retries after 20 successes in a row.
//
// In each field zero (or NaN) means the default, and a negative value means none.
type Budget struct {
	Tokens     int     // the size of the bucket, which starts full; 100 by default
	PerSuccess float64 // tokens gained from each success; 0.1 by default
	PerSecond  float64 // tokens gained each second; 5 by default
}

// WithBudget holds retries to b. The default budget has the numbers of the zero [Budget], but is more
// lenient than one given here. It lets retries through while about half of an origin's attempts
// succeed, and its skips use no attempt while the retries that were paid for are still unanswered.
func WithBudget(b Budget) Option {
	or := func(v, otherwise float64) float64 {
		if v == 0 || math.IsNaN(v) {
			return otherwise
		}
		return min(max(v, 0), math.MaxInt64)
	}
	return option(func(t *Transport) {
		t.gate.budget = budget.New(or(float64(b.Tokens), 100), or(b.PerSuccess, 0.1), or(b.PerSecond, 5))
	})
}

// WithoutBudget lets every call use all its attempts, however many other calls are failing.
// Calls that get a 429 then wait in no line, unless there is [WithPacing] or [WithHostPause].
func WithoutBudget() Option { return option(func(t *Transport) { t.gate.budget = nil }) }

// A Limiter paces attempts. A *rate.Limiter from golang.org/x/time/rate is one.
type Limiter interface {
	// Wait blocks until an attempt may go. It should fail at once if that would be after the
	// context's deadline.
	Wait(context.Context) error
}

// WithLimiter waits on l before every attempt. If l refuses a first attempt, the call fails with its
// error. If it refuses a retry, the caller gets the last outcome, as [WaitTooLong], and observers and
// the log get the limiter's error. Nil means none.
func WithLimiter(l Limiter) Option {
	if isNil(l) {
		l = nil
	}
	return option(func(t *Transport) { t.gate.limiter = l })
}

// WithPacing is for many calls to an API whose rate limit you do not know. A call that gets a 429
// always waits in a line, which learns the rate that the origin accepts. With this option, first
// attempts wait in that line too, and a Retry-After holds all of it, for at most the Transport's
// [WithMaxRetryAfter]. Until an origin refuses a call, it changes and costs nothing.
//
// While the origin accepts calls, only the deadline and [WithMaxElapsed] limit the wait for a turn.
// A first attempt that cannot wait fails as [WaitTooLong]. Callers with separate quotas on one
// origin need a Transport each.
func WithPacing() Option { return option(func(t *Transport) { t.gate.lines.Paces = true }) }

// WithHostPause makes one call's Retry-After hold back all calls to that origin, for no longer than
// the Transport's [WithMaxRetryAfter]. They are then let go in order, over the course of up to a second.
// A call that cannot wait so long ends at once, as [WaitTooLong]. Unlike [WithPacing], it learns no rate.
func WithHostPause() Option { return option(func(t *Transport) { t.gate.lines.Pauses = true }) }
