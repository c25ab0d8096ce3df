package outbox

import (
	"cmp"
	"context"
)

// Run delivers messages until ctx ends, the outbox is closed or the file fails, and returns which.
// With nothing to deliver it does no work.
func (o *Outbox) Run(ctx context.Context) error { return o.deliver(ctx, nil) }

// Drain is like [Outbox.Run], but returns nil once nothing is pending. Dead letters are not pending.
// It may be called while Run is running.
func (o *Outbox) Drain(ctx context.Context) error { return o.deliver(ctx, o.schedule.whenIdle()) }

// Wake says that the network is back, or a token renewed: every message that is backing off is tried
// now, or as soon as delivery starts. A server's Retry-After is not cut short.
func (o *Outbox) Wake() { o.schedule.wake() }

// deliver runs the dispatcher until idle is closed. Of the calls that overlap one does that, and the
// others stand by to take over.
func (o *Outbox) deliver(ctx context.Context, idle <-chan struct{}) error {
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	defer context.AfterFunc(o.closed, func() { stop(ErrClosed) })()
	select {
	case o.delivering <- struct{}{}:
		if o.closed.Err() == nil {
			o.dispatcher.run(running, stop, idle)
		}
		<-o.delivering
	case <-running.Done():
	case <-idle:
	}
	return cmp.Or(ctx.Err(), context.Cause(o.closed), context.Cause(running))
}
