package upstream

import (
	"time"

	"github.com/retry/retry/internal/limitheader"
)

const (
	mostPause     = time.Hour             // whatever a header says, so that a wrong one cannot shut an origin out for good
	longestSpread = time.Second           // the calls that a pause held go over so long, or its own length if that is less
	oneWay        = 50 * time.Millisecond // about how long a request takes to reach its server
)

// pausesAll reports whether one call's Retry-After holds every attempt at its quota.
func (f *features) pausesAll() bool { return f.config.Pacing || f.config.HostPause }

// heedHeaders tells the attempt's quota of a Retry-After that pauses it, and of the quota that a response announces.
func (f *features) heedHeaders(p *Permit, r Result) {
	pauses := !r.RetryAt.IsZero() && (f.pausesAll() || p.Host != "") // or else it is for its own call alone
	announces := f.config.Pacing && limitheader.Announces(r.Header)
	if !pauses && !announces {
		return
	}
	clock := time.Now()
	q := f.openQuota(p.url, p.quotaKey, clock)
	q.mu.Lock()
	defer q.mu.Unlock()
	p.quota = q
	if f.config.Pacing {
		q.announce(p, r, clock)
	}
	now := q.at(clock)
	if until := min(q.at(r.RetryAt), now+mostPause); pauses && until > q.pausedUntil { // a pause is never shortened
		q.pausedUntil, q.spread = until, min(until-now, longestSpread)
	}
	q.wakeFirst()
}

// announce gives the allowance what r announces. q must be locked.
func (q *quota) announce(p *Permit, r Result, clock time.Time) {
	announced, ok := limitheader.Tightest(r.Header, clock)
	if !ok || !r.RetryAt.IsZero() && announced.Reset-r.RetryAt.Sub(clock) > oneWay { // a Retry-After outranks it
		q.allowance.forget()
		return
	}
	now := q.at(clock)
	from := now
	if !announced.Absolute { // the server began to count when the request reached it
		from = min(now, p.Sent.Sub(q.created)+oneWay)
	}
	q.lastNews = max(q.lastNews, now)
	q.allowance.announce(announced, p.turn.number, from, now)
}

// pauseLeft returns what is left of the quota's pause. q may be nil.
func (q *quota) pauseLeft(now time.Time) time.Duration {
	if q == nil {
		return 0
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	return max(q.pausedUntil-q.at(now), 0)
}
