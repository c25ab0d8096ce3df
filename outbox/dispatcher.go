package outbox

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// A dispatcher does the schedule's jobs: it sends a message, stores what came of that, and tells the observers.
type dispatcher struct {
	file      *file
	schedule  *schedule
	sender    sender
	observers []func(Event)

	sending atomic.Bool // the file says that attempts may be under way
}

// run does jobs until ctx ends or idle is closed, and returns once none is under way. It has one
// goroutine for each job, and the schedule limits those. If the file fails, it calls fail, which ends ctx.
func (d *dispatcher) run(ctx context.Context, fail context.CancelCauseFunc, idle <-chan struct{}) {
	var jobs sync.WaitGroup
	defer jobs.Wait()
	for ctx.Err() == nil {
		j, ok, wait := d.schedule.take()
		if ok {
			jobs.Go(func() {
				for more := true; more; j, more = d.schedule.end(j) {
					if err := d.do(ctx, j); err != nil {
						fail(err)
					}
				}
			})
			continue
		}
		select {
		case <-time.After(wait):
		case <-d.schedule.changed:
		case <-ctx.Done():
		case <-idle:
			return
		}
	}
}

func (d *dispatcher) do(ctx context.Context, j job) error {
	var m Message
	var st state
	var found bool
	var damage error
	if err := d.file.view(func(s *store) error {
		st, found = s.state(j.id)
		m, _, damage = s.request(j.id)
		return nil
	}); err != nil {
		return err
	}
	then := func(o outcome, resp *http.Response, err error) error {
		return d.settle(j, st, o, Event{Message: m, Response: resp, Err: err})
	}
	if now := time.Now().Round(0); st.enqueuedByWrongClock(now) {
		st.enqueued = now
	}
	switch {
	case !found || st.reason != 0: // it was deleted just now
		d.schedule.remove(state{id: j.id, to: j.origin.id, key: j.queue.key})
		return nil
	case damage != nil:
		return then(outcome{kind: untried, reason: Unreadable}, nil, nil)
	case j.expire || time.Since(st.enqueued) >= j.origin.ttl:
		return then(outcome{kind: untried, reason: Expired}, nil, nil)
	}
	if err := d.markSending(true); err != nil || ctx.Err() != nil {
		return err
	}
	st.unanswered = st.unanswered || j.unanswered
	return d.sender.send(ctx, m, then)
}

// settle stores what came of a job, and then tells the observers.
func (d *dispatcher) settle(j job, st state, o outcome, e Event) error {
	st = j.origin.apply(st, o, j)
	err := d.file.update(func(s *store) error {
		switch _, found := s.state(j.id); {
		case !found: // it was deleted meanwhile
			return nil
		case o.kind == delivered:
			return s.remove(j.id)
		}
		return s.putOutcome(st)
	}, func() { d.schedule.settle(j, o, st) })
	if err != nil || o.kind == stopped {
		return err
	}
	e.Message, e.Delivered = st.describe(e.Message, hold{}), o.kind == delivered
	if e.Delivered {
		e.Message.Due = time.Time{}
	}
	for _, observe := range d.observers {
		observe(e)
	}
	return nil
}

// markSending notes in the file whether attempts may be under way, for the next Open after a crash.
func (d *dispatcher) markSending(sending bool) error {
	if d.sending.Load() == sending {
		return nil
	}
	return d.file.update(func(s *store) error {
		if sending {
			return s.tx.Bucket(metaBucket).Put(sendingKey, []byte("yes"))
		}
		return s.tx.Bucket(metaBucket).Delete(sendingKey)
	}, func() { d.sending.Store(sending) })
}
