package outbox

import (
	"context"
	"slices"
	"sync"
)

// A courier delivers, with a goroutine for each origin that has messages. All the calls of Run and
// Drain that overlap share one.
type courier struct {
	ctx   context.Context
	stop  context.CancelCauseFunc
	users int // guarded by Outbox.shift
	wg    sync.WaitGroup

	// Guarded by Outbox.mu.
	lanes map[origin]*lane
	idle  chan struct{} // closed while there are no lanes
}

// Run delivers messages until ctx ends, the outbox is closed or the file fails, and returns which.
// With nothing to deliver it does no work.
func (o *Outbox) Run(ctx context.Context) error { return o.deliver(ctx, false) }

// Drain is like [Outbox.Run], but returns nil once nothing is pending. Dead letters are not pending.
// It may be called while Run is running.
func (o *Outbox) Drain(ctx context.Context) error { return o.deliver(ctx, true) }

// Wake says that the network is back, or a token renewed: every origin that is backing off tries
// now, or as soon as delivery starts. A server's Retry-After is not cut short.
func (o *Outbox) Wake() {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.woken = o.courier == nil; o.woken {
		return
	}
	for _, l := range o.courier.lanes {
		l.woken.Store(true)
		l.poke()
	}
}

func (o *Outbox) deliver(ctx context.Context, untilIdle bool) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c := o.hire(ctx)
	defer o.release(c)

	var idle <-chan struct{}
	if untilIdle {
		o.mu.Lock()
		idle = c.idle
		o.mu.Unlock()
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-c.ctx.Done():
	case <-idle:
	}
	return context.Cause(c.ctx)
}

// hire returns the courier, which it starts if there is none.
func (o *Outbox) hire(ctx context.Context) *courier {
	o.shift.Lock()
	defer o.shift.Unlock()
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.courier == nil {
		c := &courier{lanes: map[origin]*lane{}, idle: make(chan struct{})}
		c.ctx, c.stop = context.WithCancelCause(context.WithoutCancel(ctx))
		close(c.idle)
		o.courier = c

		var origins []origin
		if err := o.file.view(func(s store) error {
			// A lane with a hold and no messages clears the hold away once it is over.
			origins = slices.AppendSeq(slices.Collect(s.origins(queueBucket)), s.origins(holdsBucket))
			return nil
		}); err != nil {
			c.stop(err)
		}
		for _, to := range origins {
			o.lane(to)
		}
		o.woken = false
	}
	o.courier.users++
	return o.courier
}

func (o *Outbox) release(c *courier) {
	o.shift.Lock()
	defer o.shift.Unlock()
	if c.users--; c.users == 0 && o.courier == c {
		o.dismiss(context.Canceled)
	}
}

// dismiss stops the courier, if there is one, and waits for it. The caller holds o.shift.
func (o *Outbox) dismiss(why error) {
	o.mu.Lock()
	c := o.courier
	o.courier = nil
	o.mu.Unlock()
	if c != nil {
		c.stop(why)
		c.wg.Wait()
	}
}

// notify has an origin's lane look at its queue.
func (o *Outbox) notify(to origin) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.courier != nil {
		o.lane(to).poke()
	}
}

// lane returns the courier's lane for an origin, which it starts if need be. The caller holds o.mu.
func (o *Outbox) lane(to origin) *lane {
	c := o.courier
	if l := c.lanes[to]; l != nil {
		return l
	}
	if len(c.lanes) == 0 {
		c.idle = make(chan struct{})
	}
	l := &lane{Outbox: o, to: to, poked: make(chan struct{}, 1)}
	l.woken.Store(o.woken)
	c.lanes[to] = l
	c.wg.Go(func() {
		for {
			if err := l.run(c.ctx); err != nil {
				c.stop(err)
				return
			}
			if o.retire(c, l) {
				return
			}
		}
	})
	return l
}

// retire ends a lane that found its queue empty, unless a message has come since.
func (o *Outbox) retire(c *courier, l *lane) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	select {
	case <-l.poked:
		return false
	default:
	}
	if delete(c.lanes, l.to); len(c.lanes) == 0 {
		close(c.idle)
	}
	return true
}
