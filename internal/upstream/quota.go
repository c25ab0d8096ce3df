package upstream

import (
	"net/url"
	"sync"
	"time"

	"github.com/retry/retry/internal/limitheader"
	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

const (
	lately      = 5 * time.Minute       // a quota that accepted a call within this time is still worth waiting for
	forgetAfter = 30 * time.Second      // a quota that holds nothing back is forgotten after so long with no news
	pauseProbe  = time.Minute           // during a longer pause, one call this often sees whether it has ended
	oneWay      = 50 * time.Millisecond // about how long a request takes to reach its server
	never       = 100 * 365 * 24 * time.Hour

	// If only retries queue, first attempts will use most of what the server accepts.
	retriesShare = 0.25

	// The rate may be far too low, as after an outage. So each call that is accepted lets so many go out
	// of turn that would otherwise fail, until the next refusal.
	sparePerAccept = 2
)

// A quota is how fast the calls with one key may go to one origin. It has an entry in the pool only
// from a refusal, a pause or an announcement on. Its moments are lengths of time since it was created.
type quota struct {
	url     *url.URL // only a scheme and a host
	created time.Time
	logged  logged

	mu        sync.Mutex
	pace      pace
	allowance allowance
	queue     queue
	lastTurn  time.Duration // when the last was due
	lastNews  time.Duration // of a refusal or an announcement
	accepted  bool          // some call was, at pace.lastAccept
	spare     int           // how many calls may go out of turn, if they can wait no longer

	pausedUntil, lastProbe time.Duration
	spread                 time.Duration // the time over which a pause lets its calls go, if no rate is learned
}

// lock locks q, and returns the time given as one of q's moments.
func (q *quota) lock(now time.Time) time.Duration {
	q.mu.Lock()
	return q.at(now)
}

func (q *quota) at(t time.Time) time.Duration { return min(max(t.Sub(q.created), 0), never) }

// holdsAll reports whether every attempt waits for its turn, and not only one that follows a refusal.
func (p *Pool) holdsAll() bool { return p.config.Pacing || p.config.HostPause }

// findQuota returns the quota of a key at u's origin, or nil if that has no entry. It takes no lock.
func (p *Pool) findQuota(u *url.URL, key origin.Key) *quota {
	if p.quotas.empty() {
		return nil
	}
	return p.quotas.get(origin.KeyOf(u) + key)
}

func (p *Pool) openQuota(u *url.URL, key origin.Key, now time.Time) *quota {
	q := &quota{url: originOf(u), created: now, accepted: p.accepted.Has(u, key), pace: pace{share: retriesShare}}
	if p.holdsAll() {
		q.pace.share = 1
	}
	return p.quotas.add(origin.KeyOf(u)+key, q)
}

// worth says how much would be lost if q had to make room for another.
func (q *quota) worth() float64 {
	now := q.lock(time.Now())
	defer q.mu.Unlock()
	return float64(q.queue.len()) + max(q.pausedUntil-now, 0).Seconds()
}

// reportToQuota tells the attempt's quota of r.
func (p *Permit) reportToQuota(r Result, succeeded bool) {
	config, q := &p.pool.config, p.pool.findQuota(p.url, p.quotaKey)
	refused := r.Class == health.Refused && (config.Pacing || !config.HostPause && config.Budget != nil)
	pauses := !r.RetryAt.IsZero() && (p.pool.holdsAll() || p.Host != "") // or else it is for its own call alone
	announces := config.Pacing && limitheader.Announces(r.Header)
	if succeeded {
		p.pool.accepted.Put(p.url, p.quotaKey, true)
	}
	if !refused && !pauses && !announces && (q == nil || !succeeded) {
		return
	}
	clock := time.Now()
	if q == nil {
		q = p.pool.openQuota(p.url, p.quotaKey, clock)
	}
	if config.Logger != nil {
		defer p.pool.logChanges(q.url, &q.logged, func() Status { return q.addTo(Status{}, config.Pacing, time.Now()) })
	}
	now := q.lock(clock)
	defer q.mu.Unlock()
	if announces || pauses {
		q.announce(p, r, clock)
	}
	switch {
	case refused:
		q.refused(p, pauses, now)
	case succeeded:
		q.succeeded(p, now)
	}
	if pauses {
		q.pause(q.at(r.RetryAt), now)
	}
	if q.queue.wakeFirst(); q.idle(now) {
		p.pool.quotas.remove(origin.KeyOf(p.url)+p.quotaKey, q)
	}
}

func (q *quota) idle(now time.Duration) bool {
	return q.queue.len() == 0 && now >= max(q.lastNews, q.pausedUntil)+forgetAfter && now >= q.allowance.reset
}

func (q *quota) accepting(now time.Duration) bool {
	return q.accepted && now-q.pace.lastAccept < lately
}

func (q *quota) succeeded(p *Permit, now time.Duration) {
	q.accepted, q.spare = true, max(q.spare, 0)+sparePerAccept
	q.pace.accepted(now)
	q.allowance.answered(p.turn, true)
	if p.probe {
		q.pausedUntil = min(q.pausedUntil, now)
	}
}

func (q *quota) refused(p *Permit, pauses bool, now time.Duration) {
	q.lastNews, q.spare = now, 0
	q.allowance.answered(p.turn, false)
	if q.pace.start(); p.turn > 0 { // only a turn says something of the rate
		q.pace.refused(now-q.at(p.sent), pauses)
	}
}

func (q *quota) announce(p *Permit, r Result, clock time.Time) {
	announced, ok := limitheader.Tightest(r.Header, clock)
	if !ok || !r.RetryAt.IsZero() && announced.Reset-r.RetryAt.Sub(clock) > oneWay { // a Retry-After outranks it
		q.allowance.forget()
		return
	}
	now := q.at(clock)
	from := now
	if !announced.Absolute { // the server began to count when the request reached it
		from = min(now, p.sent.Sub(q.created)+oneWay)
	}
	q.lastNews = now
	q.allowance.announce(announced, p.turn, from, now)
}

// pause holds the quota's calls until the time given. It never shortens a pause.
func (q *quota) pause(until, now time.Duration) {
	if q.lastProbe = now; until > q.pausedUntil {
		q.pausedUntil, q.spread = until, min(until-now, time.Second)
	}
}

// pauseLeft returns what is left of the quota's pause, or zero if a probe is due. q may be nil.
func (q *quota) pauseLeft(clock time.Time) time.Duration {
	if q == nil {
		return 0
	}
	now := q.lock(clock)
	defer q.mu.Unlock()
	if q.dueForProbe(now) {
		return 0
	}
	return max(q.pausedUntil-now, 0)
}

func (q *quota) dueForProbe(now time.Duration) bool {
	return now-q.lastProbe >= pauseProbe && q.pausedUntil-now > pauseProbe
}
