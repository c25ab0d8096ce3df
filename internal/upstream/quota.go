package upstream

import (
	"cmp"
	"net/http"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/origin"
)

const (
	forgetAfter = 30 * time.Second // a quota that holds nothing back is forgotten after so long with no news

	// If only retries queue, first attempts will use most of what the server accepts.
	retriesShare = 0.25

	// A call that is throttled so often, while others are accepted, is probably throttled for what it asks.
	// With pacing, it would slow down every other call if it lowered the rate.
	throttlesToBeHopeless = 3
)

// A quota is how fast the calls with one key may go to one origin. A Scheduler has one only
// from a 429, a pause or an announcement on. Its moments are lengths of time since it was created.
type quota struct {
	url            *url.URL // only a scheme and a host
	created        time.Time
	throttledCalls atomic.Int64 // that are waiting, in the queue or for their own delay

	queue       // its mutex guards the rest
	pace        pace
	hasAccepted bool
	lastTurn    time.Duration // when the last was due
	lastNews    time.Duration // of a 429, the end of its Retry-After, or an announcement
	moved       time.Duration // when a call that had a turn was last accepted
	gotThrough  time.Duration // the same, for a call that had been throttled

	// Only the picker sets these.
	allowance   allowance
	pausedUntil time.Duration
	spread      time.Duration // the time over which a pause lets its calls go, if no rate holds them
	logged      logged
}

// at returns t as one of q's moments.
func (q *quota) at(t time.Time) time.Duration { return min(max(t.Sub(q.created), 0), never) }

// findQuota returns the quota of a key at u's origin, or nil if there is none. It takes no lock.
func (s *Scheduler) findQuota(u *url.URL, key origin.Key) *quota {
	if s.quotas.empty() {
		return nil
	}
	return s.quotas.get(origin.KeyOf(u) + key)
}

// openQuota is like findQuota, but makes one if there is none.
func (s *Scheduler) openQuota(u *url.URL, key origin.Key, now time.Time) *quota {
	if q := s.findQuota(u, key); q != nil {
		return q
	}
	q := &quota{url: originOf(u), created: now, hasAccepted: s.accepted.Has(u, key), pace: pace{share: retriesShare}}
	if s.config.Pacing {
		q.pace.share = 1
	}
	return s.quotas.add(origin.KeyOf(u)+key, q)
}

// worth says how much would be lost if q had to make room for another.
func (q *quota) worth() float64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	return float64(q.len()) + float64(q.throttledCalls.Load()) + max(q.pausedUntil-q.at(time.Now()), 0).Seconds()
}

// isIdle reports whether q holds nothing back, and has had no news for a while. q must be locked.
func (q *quota) isIdle(now time.Duration) bool {
	return q.len() == 0 && now >= max(q.lastNews, q.pausedUntil)+forgetAfter && now >= q.allowance.reset
}

// startAfresh forgets the rate of an idle quota, and counts its calls' patience from now. q must be locked.
func (q *quota) startAfresh(now time.Duration) {
	q.pace.rate, q.moved, q.gotThrough = 0, now, now
}

// wasThrottled tells the attempt's quota of a 429. Its call must then queue there.
func (p *Permit) wasThrottled(r Result) {
	s := p.scheduler
	if s.config.Budget == nil && !s.config.Pacing {
		return
	}
	clock := time.Now()
	q := s.openQuota(p.url, p.quotaKey, clock)
	q.mu.Lock()
	defer q.mu.Unlock()
	p.quota = q
	now := q.at(clock)
	if q.isIdle(now) { // this is new trouble
		q.startAfresh(now)
	}
	p.throttled = throttling{by: q, times: p.throttled.times + 1, first: cmp.Or(p.throttled.first, clock)}
	isHopeless := s.config.Pacing && p.throttled.times >= throttlesToBeHopeless && q.moved > q.at(p.throttled.first)
	q.lastNews = max(q.lastNews, now, min(q.at(r.RetryAt), now+mostPause))
	q.allowance.answered(p.turn.number, false)
	q.pace.start()
	if p.turn.paced && !isHopeless { // only such a turn says something of the rate
		q.pace.mayBeOutage = r.Status >= http.StatusInternalServerError
		q.pace.throttled(now-q.at(p.Sent), s.config.Pacing && !r.RetryAt.IsZero())
	}
}

// wasAccepted tells the attempt's quota of a success.
func (p *Permit) wasAccepted(q *quota) {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.at(time.Now())
	p.quota, q.hasAccepted = q, true
	q.pace.accepted(now)
	q.allowance.answered(p.turn.number, true)
	if p.turn.number > 0 {
		q.moved = now
	}
	if p.throttled.times > 0 {
		q.gotThrough = now
	}
	q.wakeFirst()
	if q.isIdle(now) && q.throttledCalls.Load() == 0 {
		p.scheduler.quotas.remove(origin.KeyOf(p.url)+p.quotaKey, q)
	}
}

// describe adds to v what a throttled call can expect of q.
func (q *quota) describe(v *View, now time.Time) {
	q.mu.Lock()
	defer q.mu.Unlock()
	v.QueueWait = q.expectedWait(q.at(now))
	v.HasAccepted, v.OthersThrottled, v.LastGotThrough = q.hasAccepted, q.throttledCalls.Load() > 0, q.created.Add(q.gotThrough)
}
