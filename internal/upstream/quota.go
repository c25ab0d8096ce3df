package upstream

import (
	"fmt"
	"time"

	"github.com/retry/retry/internal/upstream/health"
	"github.com/retry/retry/internal/upstream/line"
)

// A PauseError says that the server has asked for a longer wait than the call can make.
type PauseError struct{ Left time.Duration }

func (e *PauseError) Error() string {
	return fmt.Sprintf("the server asked for no requests for another %v", e.Left.Round(time.Millisecond))
}

// pauseLeft returns what is left of the Retry-After of e, a member of r's group.
func (p *Pool) pauseLeft(r *Request, e *endpoint, now time.Time) time.Duration {
	if until := e.pausedUntil.Load(); until != nil {
		return max(until.Sub(now), 0)
	}
	return 0
}

func (a *acquisition) paused() bool { return a.lines.Held(a.permit.url) }

// A toll lets the line pay the budget for a call.
type toll struct {
	bucket        *bucket
	allowed, paid bool
}

func (t *toll) Pay(now time.Time) bool {
	t.allowed, t.paid = t.bucket.take(now)
	return t.allowed
}

// awaitTurn waits out the call's own delay, in its origin's queue if it has to join that.
func (a *acquisition) awaitTurn() error {
	r, u := a.r, a.permit.url
	if (r.AfterRefusal || a.lines.TakesAll()) && a.lines.Has(u) {
		if r.Kind == Copy {
			return ErrTooLate
		}
		if err := a.queue(); err != nil {
			return err
		}
	}
	if !r.NotBefore.IsZero() && !a.sleep(time.Until(r.NotBefore), nil) {
		return ErrCanceled
	}
	return nil
}

func (a *acquisition) queue() error {
	r := a.r
	now := time.Now()
	terms := line.Terms{NotBefore: r.NotBefore, Latest: now.Add(r.TimeLeft(a.ctx, now)), Patience: r.LongestWait}
	terms.Deadline, _ = a.ctx.Deadline()
	payer := &toll{bucket: &a.open(a.permit.sentTo, time.Now()).bucket}
	if r.AfterRefusal && a.lines.Learns() && a.budget.PerSecond > 0 && a.budget.Tokens >= 1 {
		terms.Toll = payer
	}
	ticket := a.lines.Join(a.permit.url, terms)
	if ticket == nil {
		return nil
	}
	outcome := ticket.Wait(a.sleep)
	if a.permit.turn, a.permit.free = outcome.Turn, payer.allowed; payer.paid {
		a.permit.paid = payer.bucket
	}
	switch {
	case outcome.Verdict == line.Go:
		return nil
	case outcome.Verdict == line.Canceled:
		return ErrCanceled
	case outcome.HoldLeft > 0:
		return &PauseError{outcome.HoldLeft}
	}
	return ErrTooLate
}

func (p *Permit) reportToQuota(r Result, succeeded, failed bool) {
	if succeeded {
		p.pool.lines.Accepted(p.url, p.turn)
	}
	if !failed {
		return
	}
	now := time.Now()
	if p.Host != "" && !r.RetryAt.IsZero() {
		p.endpoint.pausedUntil.Store(new(r.RetryAt))
	}
	if p.pool.config.Budget != nil || p.pool.lines.TakesAll() {
		p.pool.lines.Failed(p.url, p.turn, now, r.Class == health.Refused, max(r.RetryAt.Sub(now), 0))
	}
}
