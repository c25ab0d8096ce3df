package outbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"iter"
	"math"
	"net/url"
	"time"

	"go.etcd.io/bbolt"
)

// The buckets, with what each maps. A message is in requests, and in either queue or dead.
var (
	metaBucket     = []byte("outbox")   // versionKey and bytesKey
	requestsBucket = []byte("requests") // ID → request
	queueBucket    = []byte("queue")    // origin and ID → state
	deadBucket     = []byte("dead")     // ID → state
	holdsBucket    = []byte("holds")    // origin → hold

	versionKey = []byte("version")
	bytesKey   = []byte("bytes") // the size of all requests
)

// A store is the messages, as one transaction sees them.
type store struct{ tx *bbolt.Tx }

func (id ID) key() []byte { return binary.BigEndian.AppendUint64(nil, uint64(id)) }

func (o origin) key(id ID) []byte { return binary.BigEndian.AppendUint64(o[:], uint64(id)) }

// idIn returns the ID that ends a key, or 0 for no key.
func idIn(key []byte) ID {
	if key == nil {
		return 0
	}
	return ID(binary.BigEndian.Uint64(key[len(key)-8:]))
}

func (s store) size() int64 { return unseal(s.tx.Bucket(metaBucket).Get(bytesKey)).int() }

func (s store) setSize(n int64) error {
	return s.tx.Bucket(metaBucket).Put(bytesKey, seal(appendInts(nil, max(n, 0))))
}

func (s store) add(to origin, record []byte, now time.Time, limit int64) (ID, error) {
	size := s.size() + int64(len(record))
	if size > limit {
		return 0, refusal{fmt.Errorf("%w: the limit is %d bytes, dead letters included", ErrFull, limit)}
	}
	requests := s.tx.Bucket(requestsBucket)
	requests.FillPercent = 1 // IDs only rise, so a page needs no room for insertions
	n, err := requests.NextSequence()
	id := ID(n)
	return id, errors.Join(err, requests.Put(id.key(), record), s.setSize(size),
		s.tx.Bucket(queueBucket).Put(to.key(id), encodeState(Message{Enqueued: now})))
}

func (s store) remove(to origin, id ID) error {
	requests, queue := s.tx.Bucket(requestsBucket), s.tx.Bucket(queueBucket)
	record := requests.Get(id.key())
	if record == nil && s.tx.Bucket(deadBucket).Get(id.key()) == nil {
		return refusal{fmt.Errorf("%w: %d", ErrNotFound, id)}
	}
	return errors.Join(s.setSize(s.size()-int64(len(record))),
		requests.Delete(id.key()), queue.Delete(to.key(id)), s.tx.Bucket(deadBucket).Delete(id.key()))
}

// settle stores what became of a message, unless it has been deleted meanwhile, and its origin's hold.
func (s store) settle(to origin, m Message, delivered bool, h hold) error {
	err, queue := s.setHold(to, h), s.tx.Bucket(queueBucket)
	switch {
	case err != nil, s.state(to, m.ID) == nil:
		return err
	case delivered:
		return s.remove(to, m.ID)
	case m.Reason != 0:
		return errors.Join(queue.Delete(to.key(m.ID)), s.tx.Bucket(deadBucket).Put(m.ID.key(), encodeState(m)))
	}
	return queue.Put(to.key(m.ID), encodeState(m))
}

func (s store) revive(id ID, now time.Time) (origin, error) {
	dead := s.tx.Bucket(deadBucket)
	if dead.Get(id.key()) == nil {
		return origin{}, refusal{fmt.Errorf("%w among the dead letters: %d", ErrNotFound, id)}
	}
	_, to, err := s.request(id)
	if err != nil {
		return to, refusal{fmt.Errorf("outbox: cannot requeue %w", err)}
	}
	return to, errors.Join(dead.Delete(id.key()), s.tx.Bucket(queueBucket).Put(to.key(id), encodeState(Message{Enqueued: now})))
}

// state returns the state record of a pending message, and nil for any other.
func (s store) state(to origin, id ID) []byte { return s.tx.Bucket(queueBucket).Get(to.key(id)) }

func (s store) hold(to origin) hold { return decodeHold(s.tx.Bucket(holdsBucket).Get(to[:])) }

func (s store) setHold(to origin, h hold) error {
	if h.length <= 0 {
		return s.tx.Bucket(holdsBucket).Delete(to[:])
	}
	return s.tx.Bucket(holdsBucket).Put(to[:], encodeHold(h))
}

// head returns the ID and the state, but not the request, of an origin's first message.
// The ID is 0 if it has none.
func (s store) head(to origin) Message {
	key, state := s.tx.Bucket(queueBucket).Cursor().Seek(to[:])
	if !bytes.HasPrefix(key, to[:]) {
		return Message{}
	}
	return Message{ID: idIn(key)}.withState(state)
}

// request returns a message without its state. If it is damaged, that is only the ID.
func (s store) request(id ID) (Message, origin, error) {
	m, err := decodeRequest(s.tx.Bucket(requestsBucket).Get(id.key()))
	target, badURL := url.Parse(m.URL)
	if err != nil || badURL != nil {
		return Message{ID: id}, origin{}, fmt.Errorf("message %d: %w", id, errDamaged)
	}
	m.ID = id
	return m, originOf(target), nil
}

// originOf finds the origin of a pending message, even of one that is damaged.
func (s store) originOf(id ID) origin {
	_, to, err := s.request(id)
	if err != nil {
		for to = range s.origins(queueBucket) {
			if s.state(to, id) != nil {
				break
			}
		}
	}
	return to
}

// origins yields each origin that starts a key in the bucket, without visiting every key.
func (s store) origins(bucket []byte) iter.Seq[origin] {
	return func(yield func(origin) bool) {
		c := s.tx.Bucket(bucket).Cursor()
		key, _ := c.First()
		for key != nil && yield(origin(key)) {
			next, _ := c.Seek(origin(key).key(math.MaxUint64))
			if bytes.Compare(next, key) <= 0 { // the end, or keys out of order
				return
			}
			key = next
		}
	}
}

// nextPending returns the first pending message after an ID. Its ID is 0 if there is none.
func (s store) nextPending(after ID) (Message, error) {
	c, dead := s.tx.Bucket(requestsBucket).Cursor(), s.tx.Bucket(deadBucket)
	key, _ := c.Seek((after + 1).key())
	for key != nil && dead.Get(key) != nil {
		key, _ = c.Next()
	}
	if key == nil {
		return Message{}, nil
	}
	m, to, err := s.request(idIn(key))
	m.Due = s.hold(to).due(m.ID)
	return m.withState(s.state(to, m.ID)), err
}

// nextDead is like nextPending, for dead letters.
func (s store) nextDead(after ID) (Message, error) {
	key, state := s.tx.Bucket(deadBucket).Cursor().Seek((after + 1).key())
	m, _, err := s.request(idIn(key))
	if m = m.withState(state); err != nil || m.Reason == 0 {
		m.Reason = Unreadable
	}
	return m, nil
}
