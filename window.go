package retry

import (
	"context"
	"errors"
	"math"
	"net/http"
	"time"
)

// A caller is the two ways in which a call can be ended from outside.
type caller struct {
	ctx    context.Context
	cancel <-chan struct{} // the request's deprecated Cancel channel; usually nil
}

func callerOf(req *http.Request) caller {
	return caller{ctx: req.Context(), cancel: req.Cancel} //nolint:staticcheck // net/http still honours it
}

// gone reports whether the caller has ended the call.
func (c caller) gone() bool {
	select {
	case <-c.cancel:
		return true
	default:
		return c.ctx.Err() != nil
	}
}

// metDeadline reports whether the context's deadline has passed. With http.Client.Timeout, that can
// end a call before the context has an error.
func (c caller) metDeadline() bool {
	deadline, ok := c.ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// sleep waits for d, or until early has a value or is closed. It returns false if the caller has gone.
func (c caller) sleep(d time.Duration, early <-chan struct{}) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-early:
		case <-c.ctx.Done():
		case <-c.cancel:
		}
	}
	return !c.gone()
}

// A window is the limits on the wait before one attempt.
type window struct {
	caller
	first         bool // no attempt has been sent
	began         time.Time
	maxElapsed    time.Duration // zero for a first attempt, which it does not limit
	maxRetryAfter time.Duration
}

func (c *call) window() window {
	w := window{caller: c.caller, first: c.plan.sent == 0, maxRetryAfter: c.settings.maxRetryAfter}
	if !w.first {
		w.began, w.maxElapsed = c.plan.began, c.settings.maxElapsed
	}
	return w
}

// timeLeft returns the longest that the attempt can be put off, from the time given.
// It is negative if that time is already too late.
func (w window) timeLeft(from time.Time) time.Duration {
	left := time.Duration(math.MaxInt64)
	if deadline, ok := w.ctx.Deadline(); ok {
		left = max(deadline.Sub(from), 0) - time.Nanosecond // an attempt at the deadline itself is too late
	}
	if w.maxElapsed > 0 {
		left = min(left, w.maxElapsed-max(from.Sub(w.began), 0))
	}
	return left
}

// retryMetDeadline reports whether the deadline has ended the wait for a retry. Such a call still
// has a real outcome to return, and so is not Canceled.
func (w window) retryMetDeadline() bool {
	return !w.first && errors.Is(w.ctx.Err(), context.DeadlineExceeded)
}

// context returns the window as a context, for a Limiter.
func (w window) context() (_ context.Context, stop func()) {
	var ctx context.Context
	switch {
	case w.maxElapsed > 0:
		ctx, stop = context.WithDeadline(w.ctx, w.began.Add(w.maxElapsed))
	case w.cancel != nil:
		ctx, stop = context.WithCancel(w.ctx)
	default:
		return w.ctx, func() {}
	}
	if w.cancel != nil {
		go stopOnCancel(ctx, stop, w.cancel)
	}
	return ctx, stop
}

func stopOnCancel(ctx context.Context, stop func(), cancel <-chan struct{}) {
	select {
	case <-cancel:
		stop()
	case <-ctx.Done():
	}
}
