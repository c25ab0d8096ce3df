package upstream

import (
	"context"
	"errors"
	"time"
)

// A LimiterError is the error of the Config's Limiter.
type LimiterError struct{ Err error }

func (e *LimiterError) Error() string { return e.Err.Error() }

// awaitLimiter waits for the Config's Limiter, if there is one.
func (f *features) awaitLimiter(w *wait) error {
	if f.config.Limiter == nil {
		return nil
	}
	ctx, stop := w.limiterContext()
	defer stop()
	return w.hold("limiter", 0, func() error {
		err := f.config.Limiter.Wait(ctx)
		switch {
		case err == nil:
			return nil
		case w.hasEnded():
			return ErrCanceled
		case errors.Is(context.Cause(ctx), ErrDown):
			return ErrDown
		}
		return &LimiterError{err}
	})
}

// limiterContext returns a context that has the caller's values, and ends whenever any other wait would.
func (w *wait) limiterContext() (ctx context.Context, stop func()) {
	ctx, stop = w.ctx, func() {}
	if latest := w.latestStart(); time.Until(latest) < never {
		ctx, stop = context.WithDeadline(ctx, latest)
	}
	if w.req.Cancel == nil && w.breakerOpened == nil { //nolint:staticcheck // http.Client.Timeout uses it
		return ctx, stop
	}
	ctx, cancel := context.WithCancelCause(ctx)
	watcher := wait{ctx: ctx, req: w.req, breakerOpened: w.breakerOpened} // w itself may be reused before this ends
	go func() { cancel(watcher.sleep(never, nil)) }()
	stopDeadline := stop
	return ctx, func() {
		cancel(nil)
		stopDeadline()
	}
}
