package outbox

import (
	"time"

	"github.com/retry/retry/internal/upstream"
)

// A denial, or a gateway's answer, may be about every message or about one. To find out, a later message with
// the same key is tried out of turn. That keeps the order through an outage only if all before it have just been
// turned away. So it follows them at once, with no gap, and the key's next job starts again from the first.
//
// Usually one later message is tried. To get past several bad ones in a row, a search tries twice as many as the last.

const (
	// Before a search, the origin must have gone without one for so long for each message that it may try.
	searchCost = 45 * time.Second

	// If the receiver comes back during a search, a message gets ahead of others. So with slow answers,
	// searches take at most one part in so many of the time.
	searchShare = 50
)

// passesAfter returns how many later messages may be tried at once after j has missed, and left its message in st.
func (o *origin) passesAfter(j job, out outcome, st state, now time.Time) int {
	q := j.queue
	isDead := st.reason != 0
	turnedAway := out.kind != offline && !st.deniedSince.IsZero() || out.kind == failed && isReceiverDown(out.status)
	switch {
	case j.outOfTurn && (turnedAway || isDead):
		return j.passesLeft
	case j.outOfTurn, isDead, !turnedAway, len(q.entries) < 2:
		return 0
	case !o.deniedTooLong(st.deniedSince, now) && !o.isShortOfTime(q, now):
		return 0 // it may still hold up the others, and they have the time
	}
	if o.searchSavedSince.IsZero() {
		o.searchSavedSince = now
	}
	search := min(max(2*q.lastSearch, 2), len(q.entries)-1)
	if search == 1 || now.Sub(o.searchSavedSince)/time.Duration(search) < max(searchCost, searchShare*out.took) {
		o.searchSavedSince = upstream.Earlier(o.searchSavedSince.Add(searchCost), now) // a single message is paid for too, if possible
		return 1
	}
	q.lastSearch, o.searchSavedSince = search, now
	return search
}

// pass returns the job for the message after that of j, if it may be tried at once.
func (o *origin) pass(j job, now time.Time) (_ job, ok bool) {
	q, passesLeft := j.queue, j.queue.passesLeft
	q.passesLeft = 0
	i, _ := q.find(j.id + 1)
	if passesLeft == 0 || i == 0 || i == len(q.entries) {
		return job{}, false
	}
	e := q.entries[i]
	expire := e.miss != nil && e.miss.ownFault && i < len(q.entries)-1 && o.isShortOfTime(q, now) // as it would if it were first
	if e.firmlyWaitsAt(now) && !expire {
		return job{}, false
	}
	next := o.newJob(q, e, now)
	next.expire = expire
	next.outOfTurn, next.passesLeft, next.afterTimeout = true, passesLeft-1, j.afterTimeout
	return next, true
}

// isShortOfTime reports whether the first message of q will soon cost the others their TTL.
func (o *origin) isShortOfTime(q *keyQueue, now time.Time) bool {
	return q.lastCall(o.rules).Sub(now) <= o.ttl/20
}
