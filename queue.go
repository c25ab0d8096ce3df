package retry

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// queue waits until the host pause and the limiter both let an attempt go.
func (c *call) queue() Decision {
	if c.t.pauses == nil && c.t.limiter == nil {
		return Retrying
	}
	_, decision := c.holdBack()
	// A pause may begin during the limiter's wait, and the turn that it gave is then stale.
	for held := true; held && decision == Retrying && c.t.limiter != nil; {
		if decision = c.limit(); decision == Retrying {
			held, decision = c.holdBack()
		}
	}
	return decision
}

// holdBack waits out the origin's pause, and reports whether there was one.
func (c *call) holdBack() (held bool, _ Decision) {
	var since time.Time
	for c.t.pauses != nil {
		end, offset := c.t.pauses.Ticket(c.req.URL)
		if end.IsZero() || end.Equal(c.released) {
			break
		}
		now := time.Now()
		if !held {
			held, since = true, now
		}
		left, room := end.Sub(now), c.room(now)
		if left > room || end.Sub(since) > c.maxRetryAfter {
			return held, c.refuse(WaitTooLong, fmt.Errorf("the server asked for no requests for another %v", left.Round(time.Millisecond)))
		}
		if !c.sleep(left+min(offset, (room-left)/2), nil) {
			return held, Canceled
		}
		c.released = end
	}
	return held, Retrying
}

func (c *call) limit() Decision {
	ctx := c.ctx
	if c.maxElapsed > 0 && c.sent > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, c.began.Add(c.maxElapsed))
		defer cancel()
	}
	err := c.t.limiter.Wait(ctx)
	if err == nil {
		return Retrying
	}
	_, hasDeadline := ctx.Deadline()
	switch ended := c.ctx.Err(); {
	case errors.Is(ended, context.Canceled), ended != nil && c.sent == 0:
		return Canceled
	case !hasDeadline && c.sent == 0:
		return c.refuse(Final, err)
	}
	return c.refuse(WaitTooLong, err)
}

// refuse makes err the outcome of a call that has no real one yet.
func (c *call) refuse(decision Decision, err error) Decision {
	if c.sent == 0 {
		c.last.err = err
	}
	return decision
}
