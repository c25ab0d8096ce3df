package outbox

import (
	"context"
	"sync/atomic"
)

// Run delivers messages until ctx ends, the outbox is closed or the file fails, and returns which.
// With nothing to deliver it does no work.
func (o *Outbox) Run(ctx context.Context) error { return o.deliver(ctx, nil) }

// Drain is like [Outbox.Run], but returns nil once nothing is pending. Dead letters are not pending.
// It may be called while Run is running.
func (o *Outbox) Drain(ctx context.Context) error {
	idle, stop := o.schedule.whenIdle()
	defer stop()
	return o.deliver(ctx, idle)
}

// Wake says that the network is back, or a token renewed: every message that is backing off is tried
// now, or as soon as delivery starts. A server's Retry-After is not cut short.
func (o *Outbox) Wake() { o.schedule.wake() }

func (o *Outbox) deliver(ctx context.Context, until <-chan struct{}) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s, err := o.shifts.join(ctx, o.courier)
	if err != nil {
		return err
	}
	defer o.shifts.leave(s)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-s.ctx.Done():
	case <-until:
	}
	return context.Cause(s.ctx)
}

// A shift is one run of the courier. All the calls of Run and Drain that overlap share one.
type shift struct {
	ctx   context.Context
	stop  context.CancelCauseFunc
	over  chan struct{}
	users int
}

// shifts starts and ends them, so that two never overlap.
type shifts struct {
	turn    chan struct{} // full while someone starts or ends one; unlike a mutex, it lets virtual time pass
	current *shift
	closed  atomic.Bool
}

func (ss *shifts) join(ctx context.Context, c *courier) (*shift, error) {
	ss.turn <- struct{}{}
	defer func() { <-ss.turn }()
	if ss.closed.Load() {
		return nil, ErrClosed
	}
	if ss.current == nil {
		s := &shift{over: make(chan struct{})}
		s.ctx, s.stop = context.WithCancelCause(context.WithoutCancel(ctx))
		go func() {
			defer close(s.over)
			c.run(s.ctx, s.stop)
		}()
		ss.current = s
	}
	ss.current.users++
	return ss.current, nil
}

func (ss *shifts) leave(s *shift) {
	ss.turn <- struct{}{}
	defer func() { <-ss.turn }()
	if s.users--; s.users == 0 {
		ss.end(context.Canceled)
	}
}

// close ends the current shift, and allows no more.
func (ss *shifts) close() {
	ss.turn <- struct{}{}
	defer func() { <-ss.turn }()
	ss.end(ErrClosed)
	ss.closed.Store(true)
}

func (ss *shifts) end(why error) {
	if s := ss.current; s != nil {
		s.stop(why)
		<-s.over
		ss.current = nil
	}
}
