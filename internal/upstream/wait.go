package upstream

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/retry/retry/internal/watchdog"
)

// The reasons for which Wait gives no permit. It may also return a *LimiterError, or an error that
// says why the attempt's turn would come too late.
var (
	ErrCanceled   = errors.New("the call has ended")
	ErrDown       = errors.New("the server is down, so the request was not sent")
	ErrOverBudget = errors.New("the budget has no token for a retry")
)

// longWait is how long a wait must be to get a line in the log.
const longWait = time.Second

// A Delay is how long an attempt has waited, and for what.
type Delay struct {
	Total time.Duration
	Cause string // what ended the wait, or else took most of it, in words for a log
}

// A wait is one attempt's way from its Plan to its Permit.
type wait struct {
	Plan
	route  *Route
	ctx    context.Context
	req    *http.Request
	permit Permit

	breakerOpened <-chan struct{} // the picker's; nil if there is no breaker

	delay   Delay
	longest time.Duration // how long delay.Cause took
}

// Wait carries out plan for an attempt of req, and returns once that may be sent. The caller must then call
// the permit's Done. It returns the delay even with an error.
func (r *Route) Wait(ctx context.Context, req *http.Request, plan Plan) (Permit, Delay, error) {
	r.wait = wait{Plan: plan, route: r, ctx: ctx, req: req, permit: r.QuietPermit()}
	w := &r.wait
	if q := r.throttled.by; q != nil {
		q.throttledCalls.Add(1)
		defer q.throttledCalls.Add(-1)
	}
	granted := false
	defer func() {
		if !granted { // also if the user's Limiter panics
			w.permit.GiveBack()
		}
	}()
	if err := w.run(); err != nil {
		return Permit{}, w.delay, err
	}
	granted = true
	w.permit.depart(w.Kind == Retry || w.delay.Total > 0)
	return w.permit, w.delay, nil
}

// run waits for the attempt's own delay, for its turn if it was throttled, and for a token.
func (w *wait) run() error {
	if w.hasEnded() {
		return ErrCanceled
	}
	if picker := w.route.scheduler.picker; picker != nil {
		return picker.pick(w)
	}
	if err := w.awaitOwnDelay(); err != nil {
		return err
	}
	if q := w.route.throttled.by; q != nil {
		if err := w.awaitTurn(q); err != nil {
			return err
		}
	}
	return w.awaitToken()
}

// awaitOwnDelay waits out the backoff or the Retry-After.
func (w *wait) awaitOwnDelay() error {
	if w.Kind != Retry { // a healthy call reads no clock
		return nil
	}
	left := time.Until(w.NotBefore)
	if left <= 0 {
		return nil
	}
	return w.hold(w.Cause, left, func() error { return w.sleep(left, nil) })
}

// hold runs block, which waits for cause and is expected to take so long. Meanwhile the call counts as waiting.
func (w *wait) hold(cause string, expected time.Duration, block func() error) error {
	e := w.route.scheduler.open(w.permit.url)
	e.waiting.Add(1)
	defer e.waiting.Add(-1)
	if logger := w.route.scheduler.config.Logger; logger != nil && logger.Enabled(w.ctx, slog.LevelDebug) {
		defer w.logIfLong(logger, cause, expected)()
	}

	began := time.Now()
	err := block()
	took := time.Since(began)
	w.delay.Total += took
	if took > w.longest || err != nil {
		w.delay.Cause, w.longest = cause, took
	}
	return err
}

// logIfLong logs a wait that is expected to be long. Any other it logs once it has become so, unless stop comes first.
func (w *wait) logIfLong(logger *slog.Logger, cause string, expected time.Duration) (stop func() bool) {
	ctx := w.ctx
	attrs := []slog.Attr{slog.String("method", cmp.Or(w.req.Method, http.MethodGet)), slog.String("host", w.permit.url.Host), slog.String("wait_for", cause)}
	if expected > longWait {
		logger.LogAttrs(ctx, slog.LevelDebug, "retry: waiting", append(attrs, slog.Duration("wait", expected))...)
		return func() bool { return false }
	}
	return time.AfterFunc(longWait+time.Millisecond, func() { logger.LogAttrs(ctx, slog.LevelDebug, "retry: waiting", attrs...) }).Stop
}

// sleep waits for d, or until wake has a value. Every wait goes through it, so that cancellation and the breaker end them all.
func (w *wait) sleep(d time.Duration, wake <-chan struct{}) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-wake:
	case <-w.ctx.Done():
	case <-w.req.Cancel: //nolint:staticcheck // http.Client.Timeout uses it
	case <-w.breakerOpened:
		return ErrDown
	}
	if w.hasEnded() {
		return ErrCanceled
	}
	return nil
}

// hasEnded reports whether the caller has left.
func (w *wait) hasEnded() bool {
	return watchdog.Ended(w.ctx, w.req.Cancel) != nil //nolint:staticcheck // http.Client.Timeout uses it
}

// latestStart is that of the plan, by what is now known of the origin's answers.
func (w *wait) latestStart() time.Time {
	return w.LatestStart(w.route.scheduler.answerTime(w.permit.sentTo))
}
