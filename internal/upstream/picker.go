package upstream

import (
	"fmt"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry/internal/upstream/health"
)

// A picker is the one seam for what is optional: groups, the breaker, hedging, pacing, pauses and limiters.
// A Scheduler has one only if an option asks for any of those.
type picker interface {
	// view returns v with what the picker knows of a call's next attempt. It changes nothing.
	view(r *Route, v View, now time.Time, longestPause time.Duration) View
	// pick chooses where an attempt goes, and makes all its waits.
	pick(w *wait) error
	// done takes in what came of an attempt, after the budget and the quota have.
	done(p *Permit, r Result)
}

// features is the picker. Each feature has its own file, and this one puts them in order.
type features struct {
	*Scheduler

	// An attempt waits for its RateLimit before the Limiter, so that one origin's backlog does not fill that.
	// The Limiter may bunch an origin's attempts up again, so the RateLimit is applied once more after it.
	rateBefore, rateAfter *rateLimiters

	logging sync.Mutex // keeps the lines about origins in order
}

func newFeatures(s *Scheduler) (*features, error) {
	f := &features{Scheduler: s}
	if l := s.config.RateLimit; l != nil && !(l.Limit >= rate.Inf) {
		if valid := l.Limit > 0 && l.Burst > 0; !valid {
			return nil, fmt.Errorf("WithRateLimit(%v, %d) would let no request go: both must be above zero", l.Limit, l.Burst)
		}
		f.rateBefore = newRateLimiters(*l)
		if s.config.Limiter != nil {
			f.rateAfter = newRateLimiters(*l)
		}
	}
	for _, g := range s.config.Groups {
		if err := f.addGroup(g); err != nil {
			return nil, err
		}
	}
	return f, nil
}

func (f *features) view(r *Route, v View, now time.Time, longestPause time.Duration) View {
	if g := f.followedGroup(r); g != nil {
		v.Down = g.Open(r.visits.excludes)
	}
	v.InGroup = r.InGroup()
	if v.InGroup {
		v.Pause, v.AtOnce = f.nextMember(r, now, longestPause)
	} else if f.pausesAll() {
		v.Pause = f.findQuota(r.url, r.quotaKey).pauseLeft(now)
	}
	return v
}

func (f *features) pick(w *wait) error {
	g := f.followedGroup(w.route)
	if g != nil && g.Breaker {
		w.breakerOpened = g.nextOpening()
	}
	if err := w.awaitOwnDelay(); err != nil {
		return err
	}
	passedLimiterAt := time.Duration(-1) // the wait's delay at that time
	for {
		if err := f.awaitMember(w, g); err != nil {
			return err
		}
		if q := f.quotaToJoin(w); q != nil {
			if err := w.awaitTurn(q); err != nil {
				return err
			}
		}
		if err := f.pay(w); err != nil {
			return err
		}
		if err := f.rateBefore.await(w); err != nil {
			return err
		}
		if w.delay.Total != passedLimiterAt { // one turn at the Limiter will do, unless the attempt has waited since
			if err := f.awaitLimiter(w); err != nil {
				return err
			}
		}
		if err := f.rateAfter.await(w); err != nil {
			return err
		}
		passedLimiterAt = w.delay.Total
		// Look again: during those waits the member may have gone down, or asked for a pause.
		if !f.isPaused(w) && w.permit.lease.Confirm() {
			f.depart(w)
			return nil
		}
		w.permit.lease.Release()
	}
}

// quotaToJoin returns the quota in whose queue the attempt must wait, or nil.
func (f *features) quotaToJoin(w *wait) *quota {
	r := w.route
	q := f.findQuota(w.permit.url, r.quotaKey)
	retriesAMember := w.Kind == Retry && r.visits.group != nil // it must keep to that member's Retry-After
	if f.pausesAll() || r.throttled.by != nil || retriesAMember {
		return q
	}
	return nil
}

// isPaused reports whether a pause that holds the attempt has begun since its turn.
func (f *features) isPaused(w *wait) bool {
	q := f.quotaToJoin(w)
	return q != nil && q.pauseLeft(time.Now()) > 0
}

// pay takes what an attempt costs: a retry pays a token from the budget, and a copy one of the hedger's.
func (f *features) pay(w *wait) error {
	if w.Kind == Copy && !w.permit.member.group.hedger.takeCopy(time.Now()) {
		return ErrOverBudget
	}
	before := w.delay.Total
	if err := w.awaitToken(); err != nil {
		return err
	}
	if g := w.route.visits.group; g != nil && w.delay.Total > before { // another member may have come back meanwhile
		w.permit.lease.Release()
		return f.awaitMember(w, g)
	}
	return nil
}

// depart runs just before the attempt is sent.
func (f *features) depart(w *wait) {
	p := &w.permit
	if p.member != nil || f.config.Pacing {
		p.Sent = time.Now()
	}
	p.isCopy = w.Kind == Copy
	if f.config.Hedging && !p.isCopy {
		p.SlowAfter = p.member.group.hedger.earn()
	}
}

func (f *features) done(p *Permit, r Result) {
	if m := p.member; m != nil && r.Class != health.NotSent {
		m.record(p, r, time.Now())
	}
	p.lease.Release()
	f.heedHeaders(p, r)
	if f.config.Logger != nil {
		f.logChanges(p)
	}
}
