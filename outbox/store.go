package outbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/url"
	"time"

	"go.etcd.io/bbolt"
)

// The buckets, with what each maps. A message is in requests, and in either queue or dead.
var (
	metaBucket     = []byte("outbox")   // versionKey and sendingKey
	requestsBucket = []byte("requests") // ID → request, or a bucket that holds a large one under largeKey
	queueBucket    = []byte("queue")    // ID → state
	deadBucket     = []byte("dead")     // ID → state
	holdsBucket    = []byte("holds")    // origin → hold; no new ones are made

	buckets = [][]byte{metaBucket, requestsBucket, queueBucket, deadBucket, holdsBucket}

	versionKey = []byte("version")
	sendingKey = []byte("sending") // there from the first attempt until Close
	largeKey   = []byte("request")
)

// A request over this size gets pages of its own. Otherwise bbolt would write it again with each
// change to a neighbour.
const largeRequest = 2 << 10

// A store is the messages, as one transaction sees them.
type store struct {
	tx *bbolt.Tx

	// These are only for a write transaction.
	totals totals
	room   *room
	added  int64 // bytes, so far
}

// totals are counted at Open, and then kept in memory.
type totals struct {
	dead  int
	bytes int64 // of all requests
}

func (id ID) key() []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

// idOf returns 0 if key is not an ID.
func idOf(key []byte) ID {
	if len(key) != 8 {
		return 0
	}
	return ID(binary.BigEndian.Uint64(key))
}

// record returns a request's record, or nil.
func (s *store) record(id ID) []byte {
	requests := s.tx.Bucket(requestsBucket)
	if record := requests.Get(id.key()); record != nil {
		return record
	}
	if own := requests.Bucket(id.key()); own != nil {
		return own.Get(largeKey)
	}
	return nil
}

func (s *store) putRecord(id ID, record []byte) error {
	requests := s.tx.Bucket(requestsBucket)
	requests.FillPercent = 1 // IDs only rise, so a page needs no room for insertions
	if len(record) <= largeRequest {
		return requests.Put(id.key(), record)
	}
	own, err := requests.CreateBucket(id.key())
	if err != nil {
		return err
	}
	return own.Put(largeKey, record)
}

// erase deletes a key, whether it has a value or a bucket.
func erase(b *bbolt.Bucket, key []byte) error {
	if b.Bucket(key) != nil {
		return b.DeleteBucket(key)
	}
	return b.Delete(key)
}

// state returns that of a message, pending or dead.
func (s *store) state(id ID) (_ state, found bool) {
	for _, bucket := range [...][]byte{queueBucket, deadBucket} {
		if record := s.tx.Bucket(bucket).Get(id.key()); record != nil {
			st, err := decodeState(record)
			if err != nil { // since Open, which mends such records
				st = s.freshState(id, time.Now())
			}
			return st, true
		}
	}
	return state{}, false
}

// freshState stands in for a message's state that is lost.
func (s *store) freshState(id ID, now time.Time) state {
	_, to, _ := s.request(id)
	return state{id: id, to: to, enqueued: now}
}

// putState stores st among the pending or the dead, and removes it from the others.
func (s *store) putState(st state) error {
	queue, dead, key := s.tx.Bucket(queueBucket), s.tx.Bucket(deadBucket), st.id.key()
	if dead.Get(key) != nil {
		s.totals.dead--
	}
	if st.reason == 0 {
		queue.FillPercent = 0.9
		return errors.Join(erase(dead, key), queue.Put(key, st.encode()))
	}
	s.totals.dead++
	return errors.Join(erase(queue, key), dead.Put(key, st.encode()))
}

// overhead is what a message takes besides its request and the texts of its last failure.
const overhead = 256

// reserve makes sure that n more bytes fit in the file, and leave it enough room to drain.
func (s *store) reserve(n int64) error {
	err := s.room.ensure(s.added+n, s.tx.Size())
	if err == nil {
		s.added += n
	}
	return err
}

// putOutcome stores a state that an outcome has changed. On a full disk it stores only a death, and that
// without its texts, or failures would use up the room that deliveries need.
func (s *store) putOutcome(st state) error {
	if s.reserve(int64(len(st.lastError)+len(st.lastBody))+overhead) != nil {
		st.lastError, st.lastBody = "", ""
		if st.reason == 0 {
			return nil
		}
	}
	return s.putState(st)
}

// add stores a new message, and gives st its ID.
func (s *store) add(st *state, record []byte, limit int64) error {
	size := int64(len(record))
	if s.totals.bytes+size > limit {
		return refusal{fmt.Errorf("%w: the limit is %d bytes, dead letters included", ErrFull, limit)}
	}
	if err := s.reserve(size + overhead); err != nil {
		return refusal{explain("writing", err)}
	}
	n, err := s.tx.Bucket(requestsBucket).NextSequence()
	st.id = ID(n)
	if st.key == unordered {
		st.key = keyOfOne(st.id)
	}
	s.totals.bytes += size
	return errors.Join(err, s.putRecord(st.id, record), s.putState(*st))
}

func (s *store) remove(id ID) error {
	dead := s.tx.Bucket(deadBucket)
	if dead.Get(id.key()) != nil {
		s.totals.dead--
	}
	s.totals.bytes -= int64(len(s.record(id)))
	return errors.Join(erase(s.tx.Bucket(requestsBucket), id.key()), erase(s.tx.Bucket(queueBucket), id.key()), erase(dead, id.key()))
}

// revive makes a dead letter pending, and returns its new state.
func (s *store) revive(id ID, now time.Time) (state, error) {
	old, found := s.state(id)
	if !found || s.tx.Bucket(deadBucket).Get(id.key()) == nil {
		return state{}, refusal{fmt.Errorf("%w among the dead letters: %d", ErrNotFound, id)}
	}
	_, to, err := s.request(id)
	if err != nil {
		return state{}, refusal{fmt.Errorf("outbox: cannot requeue %w", err)}
	}
	st := s.hold(to).applyTo(state{id: id, to: to, key: old.key, enqueued: now})
	return st, s.putState(st)
}

// endWait ends the wait of a pending message, and returns its new state.
func (s *store) endWait(id ID) (state, error) {
	st, found := s.state(id)
	if !found || st.reason != 0 {
		return state{}, refusal{fmt.Errorf("%w among the pending: %d", ErrNotFound, id)}
	}
	st.wait, st.firm = wait{}, false
	return st, s.putState(st)
}

func (s *store) hold(to originID) hold { return decodeHold(s.tx.Bucket(holdsBucket).Get(to[:])) }

func (s *store) setHold(to originID, h hold) error {
	return s.tx.Bucket(holdsBucket).Put(to[:], h.encode())
}

// request returns a message without its state. If it is damaged, that is only the ID.
func (s *store) request(id ID) (Message, originID, error) {
	m, err := decodeRequest(s.record(id))
	target, badURL := url.Parse(m.URL)
	if err != nil || badURL != nil {
		return Message{ID: id}, originID{}, fmt.Errorf("message %d: %w", id, errDamaged)
	}
	m.ID = id
	return m, originOf(target), nil
}

// message returns a message with its state. A dead letter that is damaged says so by its Reason, and
// a pending one by the error.
func (s *store) message(id ID) (Message, error) {
	st, found := s.state(id)
	if !found {
		return Message{}, fmt.Errorf("%w: %d", ErrNotFound, id)
	}
	m, _, err := s.request(id)
	if m = st.describe(m, s.hold(st.to)); err != nil && m.Reason != 0 {
		m.Reason, err = Unreadable, nil
	}
	return m, err
}

// firstAfter returns the first ID in any of the buckets that is above the one given, or 0.
func (s *store) firstAfter(after ID, buckets ...[]byte) (first ID) {
	for _, bucket := range buckets {
		key, _ := s.tx.Bucket(bucket).Cursor().Seek((after + 1).key())
		if id := idOf(key); id > after && (first == 0 || id < first) {
			first = id
		}
	}
	return first
}
