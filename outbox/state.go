package outbox

import (
	"crypto/sha256"
	"time"
)

// An orderKey is the hash of what WithOrdering gave. The zero key is that of messages stored without it.
type orderKey [16]byte

// unordered stands for a key of the message's own, until it has an ID to make one from.
var unordered = orderKey{0: 1}

func keyOf(name string) orderKey {
	if name == "" {
		return unordered
	}
	sum := sha256.Sum256([]byte(name))
	return orderKey(sum[:len(orderKey{})])
}

func keyOfOne(id ID) (key orderKey) {
	copy(key[8:], id.key())
	return key
}

// A wait is kept as a start and a length, not as an end, so that a clock that jumps back cannot make
// it longer. The zero value is no wait.
type wait struct {
	start  time.Time
	length time.Duration
}

// end returns the zero time for no wait.
func (w wait) end() time.Time {
	if w.length <= 0 {
		return time.Time{}
	}
	return w.start.Add(w.length)
}

// A state is all that changes about a message. It is stored apart from the request, so that an attempt
// does not rewrite the body.
type state struct {
	id       ID
	to       originID
	key      orderKey
	enqueued time.Time

	attempts int
	reason   Reason

	lastStatus          int
	lastError, lastBody string

	wait wait
	firm bool // the wait is the server's, or guards against doing the work twice, so Wake leaves it alone

	freeTries   int       // in a row, that used no attempt
	deniedSince time.Time // zero unless its last answer was a denial

	unanswered bool // an attempt may have reached the server, and got no answer
}

func (st state) encode() []byte {
	b := appendStrings(appendInts(make([]byte, 0, 96), int64(st.id)), string(st.to[:]), string(st.key[:]))
	b = appendInts(b, timeInt(st.enqueued), int64(st.attempts), int64(st.reason), int64(st.lastStatus))
	b = appendStrings(b, st.lastError, st.lastBody)
	return seal(appendInts(b, timeInt(st.wait.start), int64(st.wait.length), boolInt(st.firm),
		int64(st.freeTries), timeInt(st.deniedSince), boolInt(st.unanswered)))
}

func decodeState(record []byte) (state, error) {
	d := unseal(record)
	st := state{
		id: ID(d.int()), to: d.hash(), key: d.hash(),
		enqueued: d.time(), attempts: int(d.int()), reason: Reason(d.int()), lastStatus: int(d.int()),
		lastError: d.string(), lastBody: d.string(),
		wait: d.wait(), firm: d.bool(), freeTries: int(d.int()), deniedSince: d.time(), unanswered: d.bool(),
	}
	return st, d.err
}

// describe returns m with st, at an origin that has that hold.
func (st state) describe(m Message, h hold) Message {
	m.Enqueued, m.Attempts, m.Reason = st.enqueued, st.attempts, st.reason
	m.LastStatus, m.LastError, m.LastBody = st.lastStatus, st.lastError, st.lastBody
	if st.reason == 0 {
		m.Due = h.applyTo(st).wait.end().Round(0)
	}
	return m
}

// earliestRealTime is later than any time that a clock shows before it has been set.
var earliestRealTime = time.Date(1990, time.January, 1, 0, 0, 0, 0, time.UTC)

// enqueuedByWrongClock reports whether the clock has since been set, or has jumped back. The TTL then starts afresh.
func (st state) enqueuedByWrongClock(now time.Time) bool {
	return st.enqueued.After(now) || st.enqueued.Before(earliestRealTime) && now.After(earliestRealTime)
}

// A hold is a wait of a whole origin. Only files from earlier releases have any.
type hold struct {
	asked   wait // a Retry-After, at its full length
	offline wait
	tries   int // in a row that found no connection
}

// applyTo returns st with the hold as its own wait, if that ends later.
func (h hold) applyTo(st state) state {
	if h.offline.end().After(st.wait.end()) && !st.firm {
		st.wait = h.offline
	}
	if asked := (wait{h.asked.start, min(h.asked.length, longestRetryAfter)}); asked.end().After(st.wait.end()) {
		st.wait, st.firm = asked, true
	}
	return st
}

func (h hold) encode() []byte {
	return seal(appendInts(nil, timeInt(h.asked.start), int64(h.asked.length), timeInt(h.offline.start), int64(h.offline.length), int64(h.tries)))
}

// decodeHold gives no hold for a record that is missing or damaged.
func decodeHold(record []byte) hold {
	d := unseal(record)
	if h := (hold{d.wait(), d.wait(), int(d.int())}); d.err == nil {
		return h
	}
	return hold{}
}
