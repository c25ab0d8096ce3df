package outbox

import (
	"cmp"
	"slices"
	"time"
)

// An entry is what the schedule keeps in memory of a pending message.
type entry struct {
	id       ID
	enqueued time.Time
	agePlace int
	miss     *miss // nil until a try has missed
}

// A miss is what the schedule needs to know of a message's last try.
type miss struct {
	until      time.Time // the end of the message's own wait
	firm       bool      // Wake leaves that wait alone
	answered   bool      // it got a status
	unanswered bool      // a try may have been cut short by a crash

	ownFault  bool // there is no sign that every other message would have missed too
	overtaken bool // a later message with its key has been delivered

	deniedSince time.Time // zero unless the message is denied
	deniedAfter int64     // how many jobs its origin had begun by then
}

func (e *entry) denied() bool { return e.miss != nil && !e.miss.deniedSince.IsZero() }

func (e *entry) wasAnswered() bool { return e.denied() || e.miss != nil && e.miss.answered }

func (e *entry) firmlyWaitsAt(t time.Time) bool {
	return e.miss != nil && e.miss.firm && e.miss.until.After(t)
}

// endWait ends the message's own wait, unless that is firm.
func (e *entry) endWait() {
	if e.miss != nil && !e.miss.firm {
		e.miss.until = time.Time{}
	}
}

// A keyQueue is the pending messages that have one origin and one key. They go in the order of their
// IDs, one at a time. The exception is in passing.go.
type keyQueue struct {
	key     orderKey
	entries []*entry
	busy    bool // one has a job

	passesLeft int // how many later messages may be tried as soon as that job ends
	lastSearch int // how many the key's last search could try

	misses     int   // since its last delivery, but for lost races for a rate limit
	lastMissed int64 // the number of the last job that missed

	// Its origin ranks it by these.
	due, deadline                                  time.Time
	waitPlace, turnPlace, likelyPlace, expiryPlace int
}

func (q *keyQueue) first() *entry { return q.entries[0] }

func (q *keyQueue) find(id ID) (i int, found bool) {
	return slices.BinarySearchFunc(q.entries, id, func(e *entry, id ID) int { return cmp.Compare(e.id, id) })
}

func (q *keyQueue) insert(e *entry) {
	i, _ := q.find(e.id)
	q.entries = slices.Insert(q.entries, i, e)
}

func (q *keyQueue) removeAt(i int) {
	if i == 0 {
		q.entries[0], q.entries = nil, q.entries[1:]
	} else {
		q.entries = slices.Delete(q.entries, i, i+1)
	}
}

// lastCall returns when the first message must stop holding up the others, so that each can be tried before it expires.
func (q *keyQueue) lastCall(r *rules) time.Time {
	if len(q.entries) == 1 {
		return q.first().enqueued.Add(r.ttl)
	}
	needed := min(time.Duration(len(q.entries))*min(r.timeout, time.Minute), r.ttl/10)
	return q.entries[1].enqueued.Add(r.ttl - needed)
}

// expiry returns when the first message expires. That is early if it holds up others by a fault of its own.
func (q *keyQueue) expiry(r *rules) (at time.Time, early bool) {
	at = q.first().enqueued.Add(r.ttl)
	if m, lastCall := q.first().miss, q.lastCall(r); m != nil && m.ownFault && lastCall.Before(at) {
		return lastCall, true
	}
	return at, false
}

func expiresFirst(a, b *keyQueue) bool { return a.deadline.Before(b.deadline) }

// dueFirst is the order in which keys take turns.
func dueFirst(a, b *keyQueue) bool {
	return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.first().id, b.first().id)) < 0
}

// likelyFirst is the order of keys while there is a gap between tries. One that has just come is likelier to be good
// than one that came with those that miss.
func likelyFirst(a, b *keyQueue) bool {
	return a.misses < b.misses || a.misses == b.misses && dueFirst(b, a)
}
