package outbox

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A courier does the schedule's jobs: it sends a message, stores its fate, and tells the observers.
type courier struct {
	file      *file
	schedule  *schedule
	sender    sender
	rules     rules
	observers []func(Event)

	sending atomic.Bool // the file says that attempts may be under way
}

// run does jobs until ctx ends or the file fails, and returns once none is under way. It has one
// goroutine for each job, and the schedule limits those.
func (c *courier) run(ctx context.Context, fail context.CancelCauseFunc) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for ctx.Err() == nil {
		j, ok, again := c.schedule.take()
		if !ok {
			sleepUntil(ctx, again, c.schedule.changed)
			continue
		}
		jobs.Go(func() {
			defer c.schedule.end(j)
			if err := c.do(ctx, j); err != nil {
				fail(err)
			}
		})
	}
}

// sleepUntil waits for a time, or for ever if that is zero, unless early has a value first.
func sleepUntil(ctx context.Context, t time.Time, early <-chan struct{}) {
	var due <-chan time.Time
	if !t.IsZero() {
		timer := time.NewTimer(time.Until(t))
		defer timer.Stop()
		due = timer.C
	}
	select {
	case <-due:
	case <-early:
	case <-ctx.Done():
	}
}

func (c *courier) do(ctx context.Context, j job) error {
	var m Message
	var st state
	var found bool
	var damage error
	if err := c.file.view(func(s *store) error {
		st, found = s.state(j.id)
		m, _, damage = s.request(j.id)
		return nil
	}); err != nil {
		return err
	}
	then := func(o outcome, resp *http.Response, err error) error {
		return c.settle(j, st, o, Event{Message: m, Response: resp, Err: err})
	}
	switch {
	case !found || st.reason != 0: // it was deleted just now
		c.schedule.forget(j)
		return nil
	case damage != nil:
		return then(outcome{kind: unreadable}, nil, nil)
	case j.expire || time.Since(st.enqueued) >= c.rules.ttl:
		return then(outcome{kind: expired}, nil, nil)
	}
	if err := c.markSending(true); err != nil || ctx.Err() != nil {
		return err
	}
	st.enqueued, st.unanswered = earlier(st.enqueued, time.Now().Round(0)), st.unanswered || j.unanswered
	return c.sender.send(ctx, m, then)
}

// settle stores a message's fate, and then tells the observers.
func (c *courier) settle(j job, st state, o outcome, e Event) error {
	var f fate
	err := c.file.update(func(s *store) error {
		// The hold is read here, since the origin's other jobs change it too.
		before := s.hold(j.lane.to)
		f = c.rules.decide(st, before.withoutFuture(time.Now()), o, j.background)
		if f.hold != before {
			if err := s.setHold(j.lane.to, f.hold); err != nil {
				return err
			}
		}
		switch _, found := s.state(j.id); {
		case !found: // it was deleted meanwhile
			return nil
		case f.kind == delivered:
			return s.remove(j.id)
		}
		return s.putState(f.state)
	}, func() { c.schedule.settle(j, f) })
	if err != nil || f.kind == stopped {
		return err
	}
	if e.Message, e.Delivered = f.state.describe(e.Message, f.hold), f.kind == delivered; e.Delivered {
		e.Message.Due = time.Time{}
	}
	for _, observe := range c.observers {
		observe(e)
	}
	return nil
}

// markSending notes in the file whether attempts may be under way, for the next Open after a crash.
func (c *courier) markSending(sending bool) error {
	if c.sending.Load() == sending {
		return nil
	}
	return c.file.update(func(s *store) error {
		if sending {
			return s.tx.Bucket(metaBucket).Put(sendingKey, []byte("yes"))
		}
		return s.tx.Bucket(metaBucket).Delete(sendingKey)
	}, func() { c.sending.Store(sending) })
}
