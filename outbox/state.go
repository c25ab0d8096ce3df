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
	to       origin
	key      orderKey
	enqueued time.Time

	attempts int
	reason   Reason

	lastStatus          int
	lastError, lastBody string

	wait wait
	firm bool // the wait is the server's, or guards against doing the work twice, so Wake leaves it alone

	refusals     int       // in a row; see outcomeKind
	refusedSince time.Time // zero unless its last answer was a refusal or a very long wait

	unanswered bool // an attempt may have reached the server, and got no answer
}

func (st state) encode() []byte {
	b := appendStrings(appendInts(make([]byte, 0, 96), int64(st.id)), string(st.to[:]), string(st.key[:]))
	b = appendInts(b, timeInt(st.enqueued), int64(st.attempts), int64(st.reason), int64(st.lastStatus))
	b = appendStrings(b, st.lastError, st.lastBody)
	return seal(appendInts(b, timeInt(st.wait.start), int64(st.wait.length), boolInt(st.firm),
		int64(st.refusals), timeInt(st.refusedSince), boolInt(st.unanswered)))
}

func decodeState(record []byte) (state, error) {
	d := unseal(record)
	st := state{
		id: ID(d.int()), to: d.hash(), key: d.hash(),
		enqueued: d.time(), attempts: int(d.int()), reason: Reason(d.int()), lastStatus: int(d.int()),
		lastError: d.string(), lastBody: d.string(),
		wait: d.wait(), firm: d.bool(), refusals: int(d.int()), refusedSince: d.time(), unanswered: d.bool(),
	}
	return st, d.err
}

// describe returns m with st, at an origin that has that hold.
func (st state) describe(m Message, h hold) Message {
	m.Enqueued, m.Attempts, m.Reason = st.enqueued, st.attempts, st.reason
	m.LastStatus, m.LastError, m.LastBody = st.lastStatus, st.lastError, st.lastBody
	if st.reason == 0 {
		m.Due = later(st.wait.end(), h.end()).Round(0)
	}
	return m
}

// longestHold is how long a Retry-After is obeyed before the server is asked again.
const longestHold = time.Hour

// A hold is the waits of a whole origin.
type hold struct {
	asked   wait // a Retry-After, at its full length
	offline wait
	tries   int // in a row that found no connection
}

func (h hold) empty() bool { return h.asked.length <= 0 && h.offline.length <= 0 }

// withoutFuture leaves out the waits that seem not to have begun, because the clock has jumped back.
func (h hold) withoutFuture(now time.Time) hold {
	if h.asked.start.After(now) {
		h.asked = wait{}
	}
	if h.offline.start.After(now) {
		h.offline = wait{}
	}
	return h
}

// askedEnd returns when the Retry-After has been obeyed for long enough.
func (h hold) askedEnd() time.Time {
	return wait{h.asked.start, min(h.asked.length, longestHold)}.end()
}

// remembersLongWait reports whether the origin asked for more than longestHold, within the last day,
// and that time is not over. Another such answer is then no news.
func (h hold) remembersLongWait(now time.Time) bool {
	return h.asked.length > longestHold && now.Sub(h.asked.start) < min(h.asked.length, 24*time.Hour)
}

func (h hold) end() time.Time { return later(h.askedEnd(), h.offline.end()) }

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
