package retry

import (
	"math"
	"time"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/replay"
)

// minWait keeps a call from spinning on a server that says "now", or on an empty budget.
const minWait = 10 * time.Millisecond

// decide says whether to go on after a transient failure, and how long to wait from the time given.
func (c *call) decide(from time.Time) (time.Duration, Decision) {
	if c.schedule == nil {
		c.schedule = backoff.New(*c.backoff)
	}
	a, wait := &c.last, c.schedule.Next()
	usedUp := c.sent+c.skipped >= c.maxAttempts || wait == backoff.Stop
	switch {
	case c.ctx.Err() != nil:
		return 0, Canceled
	case !c.idempotent() && !a.unsent():
		return 0, NotIdempotent
	case usedUp && c.skipped > 0:
		return 0, OverBudget
	case usedUp:
		return 0, AttemptsUsed
	case !c.replayable():
		return 0, NotReplayable
	}

	room := c.room(from)
	if a.hasAsk {
		ask := max(a.serverAsk, 0)
		if ask > c.maxRetryAfter {
			return 0, WaitTooLong
		}
		if ask >= minWait || !c.hurried {
			wait = 0
		}
		c.hurried = c.hurried || ask < minWait
		wait = max(wait, backoff.AddJitter(ask, min(c.retryAfterJitter, (max(room, 0)-ask)/2)))
	}
	if wait > room {
		return 0, WaitTooLong
	}
	return wait, Retrying
}

// room returns the longest that the next attempt can be put off, from the time given.
// It is negative if that time is already too late.
func (c *call) room(from time.Time) time.Duration {
	room := time.Duration(math.MaxInt64)
	if deadline, ok := c.ctx.Deadline(); ok {
		room = max(deadline.Sub(from), 0) - 1
	}
	if c.maxElapsed > 0 && c.sent > 0 {
		room = min(room, c.maxElapsed-max(from.Sub(c.began), 0))
	}
	return room
}

// replayable reports whether the request's body can be sent again, and keeps it so if it can.
func (c *call) replayable() bool {
	if c.body == nil && hasBody(c.req) {
		c.body = replay.FromGetBody()
	}
	return c.body == nil || c.body.Hold()
}
