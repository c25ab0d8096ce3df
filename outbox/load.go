package outbox

import (
	"bytes"
	"errors"
	"iter"
	"time"

	"github.com/retry/retry/internal/upstream"
)

// load fills a schedule from the file. On the way it mends what damage or a clock that has jumped
// back has left, so that no message is stranded or vanishes without a dead letter.
func (f *file) load(into *schedule) (err error) {
	v := survey{now: time.Now(), into: into}
	if err = f.view(func(s *store) error { v.run(s); return nil }); err != nil {
		return err
	}
	if len(v.repairs) > 0 {
		err = f.update(func(s *store) (err error) {
			for _, repair := range v.repairs {
				err = errors.Join(err, repair(s))
			}
			return err
		}, nil)
	}
	for _, id := range v.misplaced { // one at a time, since each needs room for a copy
		if f.update(func(s *store) error { return s.giveOwnPages(id) }, nil) != nil {
			break // it can stay where it is
		}
	}
	f.totals = v.totals
	return err
}

// A survey is one pass over the whole file.
type survey struct {
	now       time.Time
	into      *schedule
	totals    totals
	repairs   []func(*store) error
	misplaced []ID // large requests that share their pages, as version 1 stored them
}

func (v *survey) run(s *store) {
	// After a crash, any message that was first in its order may have been on its way.
	crashed := s.tx.Bucket(metaBucket).Get(sendingKey) != nil
	last := v.checkRequests(s)
	for key, record := range s.all(deadBucket) {
		if st, ok := v.checkState(s, deadBucket, key, record); ok {
			v.totals.dead++
			last = max(last, st.id)
		}
	}
	holds := map[originID]hold{}
	for key, record := range s.all(holdsBucket) {
		v.checkHold(holds, key, decodeHold(record))
	}
	for key, record := range s.all(queueBucket) {
		if st, ok := v.checkState(s, queueBucket, key, record); ok {
			v.into.add(holds[st.to].applyTo(st), crashed)
			last = max(last, st.id)
		}
	}
	if s.tx.Bucket(requestsBucket).Sequence() < uint64(last) {
		v.repair(func(s *store) error { return s.tx.Bucket(requestsBucket).SetSequence(uint64(last)) })
	}
}

func (v *survey) repair(f func(*store) error) { v.repairs = append(v.repairs, f) }

func (v *survey) drop(bucket, key []byte) {
	key = bytes.Clone(key)
	v.repair(func(s *store) error { return erase(s.tx.Bucket(bucket), key) })
}

func (v *survey) rewrite(st state) { v.repair(func(s *store) error { return s.putState(st) }) }

// checkRequests makes a dead letter of each request that has no state, and returns the highest ID.
func (v *survey) checkRequests(s *store) (last ID) {
	for key, inline := range s.all(requestsBucket) {
		id := idOf(key)
		if id == 0 {
			v.drop(requestsBucket, key) // its state will find no request, and so become a dead letter
			continue
		}
		last = id
		v.totals.bytes += int64(len(s.record(id)))
		if len(inline) > largeRequest {
			v.misplaced = append(v.misplaced, id)
		}
		if s.tx.Bucket(queueBucket).Get(key) == nil && s.tx.Bucket(deadBucket).Get(key) == nil {
			st := s.freshState(id, v.now)
			st.reason = Unreadable // it may have been dead already, so it is not sent unless someone asks
			v.totals.dead++
			v.rewrite(st)
		}
	}
	return last
}

// checkState returns the state that a record has or should have, or false if it stands for no message.
func (v *survey) checkState(s *store, bucket, key, record []byte) (_ state, ok bool) {
	id, isDead := idOf(key), bytes.Equal(bucket, deadBucket)
	stored, err := decodeState(record)
	damaged := err != nil || stored.id != id || isDead != (stored.reason != 0)
	if id == 0 || record == nil || damaged && s.record(id) == nil || !isDead && s.tx.Bucket(deadBucket).Get(key) != nil {
		v.drop(bucket, key)
		return state{}, false
	}
	st := stored
	if damaged {
		if st = s.freshState(id, v.now); isDead {
			st.reason = Unreadable
		}
	}
	if !isDead {
		st.wait.start, st.deniedSince = upstream.Earlier(st.wait.start, v.now), upstream.Earlier(st.deniedSince, v.now)
		if st.enqueuedByWrongClock(v.now) {
			st.enqueued = v.now
		}
	}
	if damaged || st != stored {
		v.rewrite(st)
	}
	return st, true
}

// checkHold adds a hold to holds, or drops it if it is over.
func (v *survey) checkHold(holds map[originID]hold, key []byte, stored hold) {
	h := stored
	h.asked.start, h.offline.start = upstream.Earlier(h.asked.start, v.now), upstream.Earlier(h.offline.start, v.now)
	if len(key) != len(originID{}) || !h.applyTo(state{}).wait.end().After(v.now) {
		v.drop(holdsBucket, key)
		return
	}
	to := originID(key)
	holds[to] = h
	if h != stored {
		v.repair(func(s *store) error { return s.setHold(to, h) })
	}
}

// all yields a bucket's keys and values. The value is nil for a bucket within it.
func (s *store) all(bucket []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		c := s.tx.Bucket(bucket).Cursor()
		key, value := c.First()
		for key != nil && yield(key, value) {
			key, value = c.Next()
		}
	}
}

func (s *store) giveOwnPages(id ID) error {
	record := bytes.Clone(s.record(id))
	return errors.Join(erase(s.tx.Bucket(requestsBucket), id.key()), s.putRecord(id, record))
}
