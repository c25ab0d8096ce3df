package outbox

import (
	"time"

	"github.com/retry/retry/internal/ranking"
)

const (
	// After so many rejections or refusals in a row, there are pauses between messages, of up to longestPause.
	rejectionsBeforePause = 3
	longestPause          = time.Minute
)

// A lane is the pending messages of one origin. It only keeps books: it reads no clock, and sends nothing.
type lane struct {
	*limits
	to      origin
	hold    hold
	chains  map[orderKey]*chain
	pending int

	// Each chain that has messages and is not busy is in expiring, and in one of the others.
	// Yielding are those that got a Retry-After, which holds all. They let the others go first.
	ready, yielding, expiring ranking.Ranking[chain]

	// Jobs are numbered as they begin.
	jobs, lastDelivered, wokenAfter int64
	busy, busyAndReady              int

	rejections int                 // keys that have had a rejection or a refusal since the last delivery
	pause      wait                // between messages, because of those
	suspects   map[*chain]struct{} // those with a refused message, to try again after the next delivery

	// The schedule ranks its lanes by when they have a job.
	due   time.Time
	place int
}

// limits are the options that a lane needs.
type limits struct {
	rules
	concurrency int
	allowance   time.Duration // for one attempt
}

// A job is the next thing to do with one message.
type job struct {
	id     ID
	expire bool // it is to be a dead letter, with no attempt
	background
	unanswered bool

	lane     *lane
	chain    *chain
	number   int64
	yielding bool
}

func newLane(to origin, limits *limits) *lane {
	byDue := func(a, b *chain) bool {
		return a.due.Before(b.due) || a.due.Equal(b.due) && a.entries[0].id < b.entries[0].id
	}
	return &lane{
		limits: limits, to: to, chains: map[orderKey]*chain{}, suspects: map[*chain]struct{}{},
		ready:    ranking.Ranking[chain]{Before: byDue, Place: func(c *chain) *int { return &c.readyPlace }},
		yielding: ranking.Ranking[chain]{Before: byDue, Place: func(c *chain) *int { return &c.yieldPlace }},
		expiring: ranking.Ranking[chain]{
			Before: func(a, b *chain) bool { return a.deadline.Before(b.deadline) },
			Place:  func(c *chain) *int { return &c.expiryPlace },
		},
	}
}

// change lets edit change c, and ranks it again. A chain that was not ready before goes no sooner than
// now, and so behind those that were.
func (l *lane) change(c *chain, now time.Time, edit func()) {
	wasRanked := c.expiryPlace != 0
	l.ready.Set(c, false)
	l.yielding.Set(c, false)
	l.expiring.Set(c, false)
	edit()
	if c.busy {
		return
	}
	if len(c.entries) == 0 {
		delete(l.chains, c.key)
		delete(l.suspects, c)
		return
	}
	if c.passing = c.passing && c.entries[0].refused(); wasRanked {
		now = earlier(now, c.due)
	}
	c.due = later(now, later(c.pause.end(), l.waitEnd(c.current())))
	_, c.deadline = l.nextToExpire(c)
	l.ready.Set(c, c.yield == 0)
	l.yielding.Set(c, c.yield != 0)
	l.expiring.Set(c, true)
}

// othersArrive reports whether the origin has accepted a message that was sent after it refused e.
func (l *lane) othersArrive(e *entry) bool {
	return e.refused() && (e.setback.refusedAlone || l.lastDelivered > e.setback.refusedAfter)
}

// waitEnd returns the end of e's own wait, or zero if there is a reason to try it at once.
func (l *lane) waitEnd(e *entry) time.Time {
	s := e.setback
	if s == nil || !s.firm && (s.job < l.wokenAfter || l.othersArrive(e) && !s.refusedAlone) {
		return time.Time{}
	}
	return s.wait.end()
}

// nextToExpire returns the message of c that is to expire first, and when. A message that keeps failing
// expires early if need be, so that each of those behind it can be tried before it expires too.
func (l *lane) nextToExpire(c *chain) (*entry, time.Time) {
	first, current := c.entries[0], c.current()
	deadline := first.enqueued.Add(l.ttl)
	i, _ := c.find(current.id)
	behind := c.entries[i+1:]
	if len(behind) == 0 || current.setback == nil || !current.setback.failed {
		return first, deadline
	}
	margin := min(float64(len(behind))*float64(l.allowance)+float64(time.Second), float64(max(l.ttl/10, min(l.ttl/2, time.Hour))))
	// It must go before it can get another Retry-After, which would hold the others too.
	if giveWay := behind[0].enqueued.Add(l.ttl - time.Duration(margin) - min(2*c.yield, l.ttl/4)); giveWay.Before(deadline) {
		return current, giveWay
	}
	return first, deadline
}

// next returns the chain that has the lane's next job, and when. It is nil if there is none to wait for.
func (l *lane) next(now time.Time) (_ *chain, at time.Time, expire bool) {
	oldest := l.expiring.First()
	if oldest == nil || l.busy >= l.concurrency {
		return nil, time.Time{}, false
	}
	c, at := l.nextToSend(now)
	if c == nil || !oldest.deadline.After(later(at, now)) {
		return oldest, oldest.deadline, true
	}
	return c, at, false
}

func (l *lane) nextToSend(now time.Time) (c *chain, at time.Time) {
	if l.busy > 0 && (l.hold.tries > 0 || l.rejections >= rejectionsBeforePause) {
		return nil, at // one attempt is enough to find out
	}
	opens := later(l.hold.end(), l.pause.end())
	if c = l.ready.First(); c != nil {
		at = later(opens, c.due)
	}
	if y := l.yielding.First(); y != nil {
		yieldAt := later(opens, y.due)
		if l.busyAndReady > 0 || c != nil && !at.After(later(yieldAt, now)) {
			yieldAt = later(yieldAt, y.due.Add(y.yield))
		}
		if c == nil || yieldAt.Before(later(at, now)) {
			return y, yieldAt
		}
	}
	return c, at
}

// begin starts a job that next has named.
func (l *lane) begin(c *chain, expire bool, now time.Time) job {
	e := c.current()
	if expire {
		e, _ = l.nextToExpire(c)
	}
	l.jobs++
	j := job{
		id: e.id, expire: expire, unanswered: e.setback != nil && e.setback.unanswered,
		background: background{heldSince: l.heldSince(c), othersArrive: l.othersArrive(e)},
		lane:       l, chain: c, number: l.jobs, yielding: c.yield != 0,
	}
	if l.busy++; !j.yielding {
		l.busyAndReady++
	}
	l.change(c, now, func() { c.busy = true })
	return j
}

// heldSince is when c's refusals began. It is put back for each refused message that has died there,
// or many of those could use up the lives of the rest.
func (l *lane) heldSince(c *chain) time.Time {
	since := c.heldSince()
	if since.IsZero() {
		return since
	}
	return since.Add(l.patience()>>min(c.culled, 62) - l.patience())
}

// end frees the place of a job that is over.
func (l *lane) end(j job, now time.Time) {
	if l.busy--; !j.yielding {
		l.busyAndReady--
	}
	l.change(j.chain, now, func() { j.chain.busy = false })
}

// learn takes the fate of a job that has not ended. e is its message, or nil if that is no longer pending.
func (l *lane) learn(j job, e *entry, f fate, now time.Time) {
	if l.hold = f.hold.steady(now); j.number < l.wokenAfter {
		l.hold.offline = wait{}
	}
	if e != nil && f.kind != offline && f.kind != stopped {
		l.noteSetback(j, e, f.state, now)
	}
	if f.obeyed > 0 {
		j.chain.yield = f.obeyed
	}
	switch f.kind {
	case delivered:
		l.delivered(j, now)
	case rejected, refused, redirected:
		l.turnedAway(j, f, now)
	case failed, offline, stopped, expired, unreadable:
	}
}

func (l *lane) noteSetback(j job, e *entry, st state, now time.Time) {
	e.setback = &setback{
		wait: st.wait.steady(now), firm: st.firm, failed: st.refusedSince.IsZero(), job: j.number,
		refusedSince: steady(st.refusedSince, now), refusedAfter: l.jobs,
	}
	if e.setback.refusedAlone = e.refused() && j.othersArrive; e.refused() {
		l.suspects[j.chain] = struct{}{}
	} else if i, _ := j.chain.find(e.id); i < j.chain.held {
		j.chain.held = i
	}
}

func (l *lane) delivered(j job, now time.Time) {
	c := j.chain
	c.passing, c.rejections, c.pause, c.yield = false, 0, wait{}, 0
	l.lastDelivered, l.rejections, l.pause = max(l.lastDelivered, j.number), 0, wait{}
	for suspect := range l.suspects {
		if len(suspect.entries) > 0 && suspect.entries[0].refused() && !l.othersArrive(suspect.entries[0]) {
			continue // this message was sent before that refusal
		}
		delete(l.suspects, suspect)
		l.change(suspect, now, func() { suspect.passing = false })
	}
}

// turnedAway takes a rejection or a refusal.
func (l *lane) turnedAway(j job, f fate, now time.Time) {
	c := j.chain
	if c.rejections++; c.rejections == 1 {
		l.rejections++
	}
	if l.rejections >= rejectionsBeforePause && !l.pause.end().After(now) {
		l.pause = l.pauseAfter(l.rejections-rejectionsBeforePause+1, now)
	}
	since := l.heldSince(c)
	switch {
	case f.kind == rejected && j.othersArrive:
		c.culled++ // the origin has just shown that it works, so there is no need to pause
		c.rejections = 1
	case f.kind == rejected && c.rejections >= rejectionsBeforePause:
		c.pause = l.pauseAfter(c.rejections-rejectionsBeforePause+1, now)
	case f.kind != rejected && len(c.entries) > 1 && !since.IsZero() && now.Sub(since) >= l.patience():
		if !c.passing {
			c.passing, c.passes = true, 0
		}
		c.passes++
		c.pause = l.pauseAfter(c.passes, now)
	}
}

// pauseAfter returns the nth pause between messages. Together they take at most a quarter of the TTL.
func (l *lane) pauseAfter(n int, now time.Time) wait {
	return wait{now, min(l.delay(n), longestPause, l.ttl/4/time.Duration(max(l.pending, 1)))}
}

// wake ends every wait but the server's own.
func (l *lane) wake(now time.Time) {
	l.jobs++
	l.wokenAfter, l.hold.offline, l.pause = l.jobs, wait{}, wait{}
	for _, c := range l.chains {
		l.change(c, now, func() { c.passing, c.pause = false, wait{} })
	}
}
