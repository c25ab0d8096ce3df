package outbox

import (
	"time"

	"github.com/retry/retry/internal/ranking"
	"github.com/retry/retry/internal/upstream"
)

// An origin is the pending messages for one scheme, host and port. It only keeps books: it reads no
// clock, and sends nothing.
type origin struct {
	*rules
	id      originID
	keys    map[orderKey]*keyQueue
	pending int

	// A key that is not busy is in expiring. It is also in waiting until it is due, and then in a pace.
	expiring, waiting ranking.Ranking[keyQueue]
	good, missing     pace

	jobs, lastAccepted int64 // jobs are numbered as they begin
	busy               int
	denied             map[orderKey]*keyQueue // those with a message that it has denied since it last accepted one
	timedOut           bool                   // its last try did
	searchSavedSince   time.Time              // the time since then pays for a search; see passing.go

	// The schedule ranks its origins by when they have a job.
	due, lastBegan time.Time
	place          int
}

// A job is the next thing to do with one message.
type job struct {
	id             ID
	expire         bool // it is to be a dead letter, with no try
	unanswered     bool // as in miss
	othersAccepted bool // the origin has taken another message since it first denied this one
	afterTimeout   bool // the origin's last try had timed out
	outOfTurn      bool // earlier messages with its key have just been turned away
	passesLeft     int  // if it is turned away too, so many more may be tried

	origin *origin
	queue  *keyQueue
	number int64
}

func newOrigin(id originID, r *rules) *origin {
	return &origin{
		rules: r, id: id, keys: map[orderKey]*keyQueue{}, denied: map[orderKey]*keyQueue{}, good: newPace(), missing: newPace(),
		waiting:  ranking.Ranking[keyQueue]{Before: dueFirst, Place: func(q *keyQueue) *int { return &q.waitPlace }},
		expiring: ranking.Ranking[keyQueue]{Before: expiresFirst, Place: func(q *keyQueue) *int { return &q.expiryPlace }},
	}
}

func (o *origin) paceOf(q *keyQueue) *pace {
	if q.misses > 0 {
		return &o.missing
	}
	return &o.good
}

// change lets edit change q, and ranks it again. A key that was not due before goes behind those that were.
func (o *origin) change(q *keyQueue, now time.Time, edit func()) {
	if q.expiryPlace != 0 {
		now = upstream.Earlier(now, q.due)
	}
	o.paceOf(q).set(q, false)
	o.waiting.Set(q, false)
	o.expiring.Set(q, false)
	edit()
	switch {
	case q.busy:
	case len(q.entries) == 0:
		delete(o.keys, q.key)
		delete(o.denied, q.key)
	default:
		q.due = now
		if q.first().miss != nil {
			q.due = upstream.Later(now, q.first().miss.until)
		}
		q.deadline, _ = q.expiry(o.rules)
		o.waiting.Set(q, true)
		o.expiring.Set(q, true)
	}
}

// next returns the key that has the origin's next job, and when. It is nil if there is none to wait for.
func (o *origin) next(now time.Time) (q *keyQueue, at time.Time, expire bool) {
	oldest := o.expiring.First()
	if oldest == nil || o.busy >= o.concurrency {
		return nil, at, false
	}
	for q = o.waiting.First(); q != nil && !q.due.After(now); q = o.waiting.First() {
		o.waiting.Set(q, false)
		o.paceOf(q).set(q, true)
	}
	if q != nil {
		at = q.due
	}
	for _, p := range [...]*pace{&o.good, &o.missing} {
		if other, otherAt := p.next(); other != nil && (q == nil || otherAt.Before(at)) {
			q, at = other, otherAt
		}
	}
	if !oldest.deadline.After(upstream.Later(at, now)) {
		return oldest, oldest.deadline, true
	}
	return q, at, false
}

// begin starts a job that next has named.
func (o *origin) begin(q *keyQueue, expire bool, now time.Time) job {
	if _, early := q.expiry(o.rules); !expire {
		o.paceOf(q).last = now
	} else if early {
		o.missing.gap = 0 // those behind it have no time for one
	}
	j := o.newJob(q, q.first(), now)
	j.expire = expire
	o.change(q, now, func() { q.busy = true })
	return j
}

func (o *origin) newJob(q *keyQueue, e *entry, now time.Time) job {
	o.jobs, o.lastBegan = o.jobs+1, now
	return job{
		id: e.id, unanswered: e.miss != nil && e.miss.unanswered, afterTimeout: o.timedOut,
		othersAccepted: e.denied() && (e.miss.overtaken || o.lastAccepted > e.miss.deniedAfter), origin: o, queue: q, number: o.jobs,
	}
}

// delivered takes the success of a job that has not ended.
func (o *origin) delivered(j job, now time.Time) {
	if len(o.denied) > 0 && o.missing.misses >= missesToSlow { // a token may have been renewed
		o.wake(o.denied, now, (*entry).denied)
	}
	j.queue.misses, j.queue.lastSearch = 0, 0
	passed, _ := j.queue.find(j.id)
	for _, e := range j.queue.entries[:passed] { // these get their next try at once
		e.endWait()
		if e.miss != nil {
			e.miss.overtaken = true
		}
	}
	// The server has put the first of them off for long, and has now shown that it takes others.
	if passed > 0 && j.queue.first().firmlyWaitsAt(now.Add(redirectSpacing)) {
		j.queue.passesLeft = 1
	}
	o.lastAccepted, o.denied = max(o.lastAccepted, j.number), map[orderKey]*keyQueue{}
	o.good.delivered()
	o.missing.delivered()
}

// missed takes the outcome of a job that has not ended, and the state in which that left its message.
func (o *origin) missed(j job, out outcome, st state, now time.Time) {
	q := j.queue
	o.missing.missed(j, out, o.missing.misses < len(o.keys) && o.good.inTurn.First() == nil, now)
	if q.misses == 0 {
		o.good.missed(j, out, true, now)
	}
	// To lose a race for a rate limit, while others are accepted, must not put a key behind bad ones.
	if q.misses == 0 || out.kind != throttled || o.lastAccepted < q.lastMissed {
		q.misses++
	}
	q.lastMissed = j.number
	q.passesLeft = o.passesAfter(j, out, st, now)
	i, isPending := q.find(j.id)
	if !isPending { // the gaps between messages that die take at most a quarter of the TTL
		most := o.ttl / 4 / time.Duration(o.pending+1)
		o.good.gap, o.missing.gap = min(o.good.gap, most), min(o.missing.gap, most)
		return
	}
	e, m := q.entries[i], missOf(st, now)
	m.deniedAfter = o.jobs
	if e.denied() {
		m.deniedAfter = e.miss.deniedAfter
	}
	if e.miss != nil && e.miss.overtaken && out.kind != offline {
		m.overtaken, m.ownFault = true, true
	}
	e.miss = m
	if e.denied() {
		o.denied[q.key] = q
	}
}

// wake ends the waits of the messages that match, unless they are firm.
func (o *origin) wake(keys map[orderKey]*keyQueue, now time.Time, matches func(*entry) bool) {
	o.good.last, o.missing.last = time.Time{}, time.Time{}
	for _, q := range keys {
		o.change(q, now, func() {
			for _, e := range q.entries {
				if matches(e) {
					e.endWait()
				}
			}
		})
	}
}
