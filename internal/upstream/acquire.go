package upstream

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/retry/retry/internal/upstream/health"
)

// The reasons for which Acquire gives no permit. It may also return a *PauseError or a *LimiterError.
var (
	ErrCanceled   = errors.New("the call has ended")
	ErrDown       = errors.New("the server is down, so the request was not sent")
	ErrOverBudget = errors.New("the budget has no token for a retry")
	ErrTooLate    = errors.New("the server is limiting requests, and this one's turn would come too late")
)

// A PauseError says that the server has asked for a longer wait than the call can make.
type PauseError struct{ Left time.Duration }

func (e *PauseError) Error() string {
	return fmt.Sprintf("the server asked for no requests for another %v", e.Left.Round(time.Millisecond))
}

// A LimiterError is the error of the Config's Limiter.
type LimiterError struct{ Err error }

func (e *LimiterError) Error() string { return e.Err.Error() }

// tokenPoll is how often a retry that waits for a token asks again.
const tokenPoll = 100 * time.Millisecond

// An acquisition is one run of Acquire.
type acquisition struct {
	*Pool
	ctx    context.Context
	r      *Request
	permit *Permit

	passedLimiter bool // and has not waited since
}

// Acquire waits until the attempt that r asks for may be sent, and puts the leave for that in
// *permit. If it returns nil, the caller must call [Permit.Done].
func (p *Pool) Acquire(ctx context.Context, r *Request, permit *Permit) error {
	a := acquisition{Pool: p, ctx: ctx, r: r, permit: permit}
	for permit.Waited = 0; ; {
		permit.reset(p, r)
		err := a.pick()
		if err == nil {
			err = a.awaitTurn()
		}
		if err == nil {
			err = a.pay()
		}
		if err == nil {
			err = a.passLimiter()
		}
		// Look again: during those waits the endpoint may have gone down, or asked for a pause.
		if err == nil && !permit.lease.Stale() && !a.paused() {
			permit.depart()
			return nil
		}
		if permit.Done(Result{Class: health.NotSent}); err != nil {
			return err
		}
	}
}

// pick chooses the endpoint, and counts the attempt as its load. While all have only just gone down,
// it waits to see whether that is a blip.
func (a *acquisition) pick() error {
	if a.canceled() {
		return ErrCanceled
	}
	g := a.groupOf(a.r)
	if g == nil && !a.tracksAll {
		return nil // nothing is known against the origin
	}
	began := time.Now()
	if g == nil {
		g = a.open(a.r.url, began).group
	}
	for now := began; ; now = time.Now() {
		lease := g.Pick(now, a.r.Kind != First, func(e *endpoint) health.Cost { return a.cost(a.r, e, now) })
		if lease.Member != nil {
			a.permit.assign(lease)
			return nil
		}
		if g.DownForLong() || a.r.Kind == Copy || a.r.SingleShot || !a.canWait(began, now.Add(health.ShortestRest)) {
			return ErrDown
		}
		if !a.sleep(health.ShortestRest, nil) {
			return ErrCanceled
		}
	}
}

// awaitTurn waits out the call's own delay, in its quota's queue if it has to join that.
func (a *acquisition) awaitTurn() error {
	if q := a.findQuota(a.permit.url, a.r.quotaKey); q != nil && a.queues(a.r) {
		return a.queue(q)
	}
	if !a.r.NotBefore.IsZero() && !a.sleep(time.Until(a.r.NotBefore), nil) {
		return ErrCanceled
	}
	return nil
}

// queues reports whether r's attempt must wait for a turn, if its quota has an entry.
func (p *Pool) queues(r *Request) bool {
	return p.pausesAll() || r.AfterRefusal && p.config.Budget != nil
}

// paused reports whether a pause holds the attempt.
func (a *acquisition) paused() bool {
	return a.pausesAll() && !a.permit.probe && a.findQuota(a.permit.url, a.r.quotaKey).pauseLeft(time.Now()) > 0
}

// pay takes what an attempt costs: a retry pays a token from the budget, and a copy one of the hedger's.
//
// A retry that finds no token waits for the answers to those that had one. They may show that the
// endpoint is back, and then they bring their tokens with them.
func (a *acquisition) pay() error {
	if a.r.Kind == Copy && !a.permit.endpoint.group.hedger.takeCopy(time.Now()) {
		return ErrOverBudget
	}
	e := a.find(a.permit.sentTo)
	if a.r.Kind != Retry || a.config.Budget == nil || e == nil {
		return nil
	}
	paidBefore, _ := e.bucket.counts()
	for began := time.Now(); ; {
		now := time.Now()
		if allowed, paid := e.bucket.take(now, a.r.AfterRefusal); paid {
			a.permit.paid = &e.bucket
			return nil
		} else if allowed {
			return nil
		}
		if _, answered := e.bucket.counts(); !a.budget.Lenient || answered >= paidBefore || !a.canWait(began, now.Add(tokenPoll)) {
			return ErrOverBudget
		}
		if !a.sleep(max(tokenPoll, now.Sub(began)/8), nil) {
			return ErrCanceled
		}
	}
}

func (a *acquisition) passLimiter() error {
	if a.config.Limiter == nil || a.passedLimiter {
		return nil
	}
	defer a.stopWaiting(a.startWaiting())
	ctx, stop := a.context()
	defer stop()
	err := a.config.Limiter.Wait(ctx)
	switch a.passedLimiter = true; {
	case err == nil:
		return nil
	case a.canceled():
		return ErrCanceled
	}
	return &LimiterError{err}
}

// context returns a context that ends with the caller's, with r.Cancel, and at r.Latest.
func (a *acquisition) context() (_ context.Context, stop func()) {
	var ctx context.Context
	switch {
	case !a.r.Latest.IsZero():
		ctx, stop = context.WithDeadline(a.ctx, a.r.Latest)
	case a.r.Cancel != nil:
		ctx, stop = context.WithCancel(a.ctx)
	default:
		return a.ctx, func() {}
	}
	if cancel := a.r.Cancel; cancel != nil {
		go func() {
			Sleep(ctx, cancel, math.MaxInt64, nil)
			stop()
		}()
	}
	return ctx, stop
}

// canWait reports whether a wait that began at one time may go on until another.
func (a *acquisition) canWait(began, until time.Time) bool {
	return until.Sub(began) <= a.r.LongestWait && a.r.TimeLeft(a.ctx, until) >= 0
}

func (a *acquisition) canceled() bool { return !Sleep(a.ctx, a.r.Cancel, 0, nil) }

// sleep is Sleep for a call that counts as waiting.
func (a *acquisition) sleep(d time.Duration, wake <-chan struct{}) bool {
	if d > 0 {
		a.passedLimiter = false
		defer a.stopWaiting(a.startWaiting())
	}
	return Sleep(a.ctx, a.r.Cancel, d, wake)
}

// startWaiting counts the call as held back at its endpoint, until stopWaiting.
func (a *acquisition) startWaiting() (e *endpoint, since time.Time) {
	since = time.Now()
	e = a.open(a.permit.url, since)
	e.waiting.Add(1)
	return e, since
}

func (a *acquisition) stopWaiting(e *endpoint, since time.Time) {
	e.waiting.Add(-1)
	a.permit.Waited += time.Since(since)
}

// Sleep waits for d, or until wake has a value or is closed. It returns false if the caller has left,
// by ending ctx or closing cancel. Either channel may be nil.
func Sleep(ctx context.Context, cancel <-chan struct{}, d time.Duration, wake <-chan struct{}) bool {
	if d > 0 {
		timer := time.NewTimer(d)
		defer timer.Stop()
		select {
		case <-timer.C:
		case <-wake:
		case <-ctx.Done():
		case <-cancel:
		}
	}
	select {
	case <-cancel:
		return false
	default:
		return ctx.Err() == nil
	}
}
