package outbox

import (
	"context"
	"sync/atomic"
	"time"
)

// A lane delivers the messages of one origin, one at a time. It holds only the first in memory.
type lane struct {
	*Outbox
	to    origin
	hold  hold
	poked chan struct{}
	woken atomic.Bool // Wake was called since the last attempt began
}

func (l *lane) poke() {
	select {
	case l.poked <- struct{}{}:
	default:
	}
}

// run returns nil once the queue is empty.
func (l *lane) run(ctx context.Context) error {
	err := l.file.view(func(s store) error { l.hold = s.hold(l.to); return nil })
	for err == nil && ctx.Err() == nil {
		var m Message
		if err = l.file.view(func(s store) error { m = s.head(l.to); return nil }); err != nil {
			break
		}
		if m.ID == 0 {
			return l.dropHold()
		}
		err = l.step(ctx, m)
	}
	if err == nil {
		return context.Cause(ctx)
	}
	return err
}

// step does the next thing for the first message, of which m has the state.
func (l *lane) step(ctx context.Context, m Message) error {
	now := time.Now()
	if l.woken.Load() && l.hold.message != 0 {
		l.hold = hold{}
	}
	switch life, wait := l.ttl-now.Sub(m.Enqueued), l.hold.due(m.ID).Sub(now); {
	case m.Enqueued.After(now) || m.Enqueued.IsZero(): // the clock jumped back, or the state is damaged
		m.Enqueued = now
		return l.settle(Event{Message: m})
	case l.hold.start.After(now):
		l.hold.start = now
		return l.settle(Event{Message: m})
	case life > 0 && wait > 0:
		timer := time.NewTimer(min(wait, life))
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-l.poked:
		case <-ctx.Done():
		}
		return nil
	default:
		return l.dispatch(ctx, m.ID, life <= 0)
	}
}

// dispatch loads the first message, and sends it or makes it a dead letter.
func (l *lane) dispatch(ctx context.Context, id ID, expired bool) error {
	var m Message
	var damaged error
	if err := l.file.view(func(s store) error {
		if state := s.state(l.to, id); state != nil {
			m, _, damaged = s.request(id)
			m = m.withState(state)
		}
		return nil
	}); err != nil || m.ID == 0 { // deleted just now
		return err
	}
	switch {
	case damaged != nil:
		m.Reason = Unreadable
	case expired:
		m.Reason = Expired
	default:
		l.woken.Store(false)
		return l.attempt(ctx, m)
	}
	return l.report(Event{Message: m})
}

func (l *lane) settle(e Event) error {
	return l.file.update(func(s store) error { return s.settle(l.to, e.Message, e.Delivered, l.hold) })
}

// report stores an outcome, and then tells the observers.
func (l *lane) report(e Event) error {
	if err := l.settle(e); err != nil {
		return err
	}
	for _, observe := range l.observers {
		observe(e)
	}
	return nil
}

// dropHold forgets the hold of an empty queue, unless it is a Retry-After that the next message must obey.
func (l *lane) dropHold() error {
	if l.hold.length == 0 || l.hold.due(0).After(time.Now()) {
		return nil
	}
	l.hold = hold{}
	return l.settle(Event{})
}
