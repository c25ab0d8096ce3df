package outbox

import (
	"bytes"
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"
)

// migrateFromVersion1 rewrites the states and holds, all in this one transaction. The requests'
// records are the same in both versions. What is damaged is left out, for mend to deal with.
//
// In version 1 a key of the queue was an origin and an ID, and the wait of an origin's first message
// was kept in that origin's hold.
func (s *store) migrateFromVersion1() error {
	waits, holds := s.version1Holds()
	var states []state
	for key, record := range s.all(queueBucket) {
		if len(key) == len(originID{})+8 {
			st := s.version1State(idOf(key[len(originID{}):]), record)
			st.reason, st.wait = 0, waits[st.id]
			states = append(states, st)
		}
	}
	for key, record := range s.all(deadBucket) {
		st := s.version1State(idOf(key), record)
		if st.reason == 0 {
			st.reason = Unreadable
		}
		states = append(states, st)
	}

	err := s.tx.Bucket(metaBucket).Delete([]byte("bytes"))
	for _, name := range [][]byte{queueBucket, deadBucket, holdsBucket} {
		deleteErr := s.tx.DeleteBucket(name)
		_, createErr := s.tx.CreateBucket(name)
		if err = errors.Join(err, deleteErr, createErr); err != nil {
			return err
		}
	}
	// bbolt inserts slowly into the middle of a page that one transaction has made long.
	slices.SortStableFunc(states, func(a, b state) int { return cmp.Compare(a.id, b.id) })
	for _, st := range states {
		err = errors.Join(err, s.putState(st))
	}
	for _, to := range slices.SortedFunc(maps.Keys(holds), func(a, b originID) int { return bytes.Compare(a[:], b[:]) }) {
		err = errors.Join(err, s.setHold(to, holds[to]))
	}
	return err
}

// version1State reads the time enqueued, attempts, reason, last status and last error.
func (s *store) version1State(id ID, record []byte) state {
	fresh, d := s.freshState(id, time.Now()), unseal(record)
	st := fresh
	st.enqueued, st.attempts, st.reason = d.time(), int(d.int()), Reason(d.int())
	st.lastStatus, st.lastError = int(d.int()), d.string()
	st.unanswered = st.attempts > 0 && st.lastError != ""
	if d.err != nil {
		return fresh
	}
	return st
}

// version1Holds reads each hold's start, length, message (0 for a Retry-After) and tries while offline.
func (s *store) version1Holds() (map[ID]wait, map[originID]hold) {
	waits, holds := map[ID]wait{}, map[originID]hold{}
	for key, record := range s.all(holdsBucket) {
		d := unseal(record)
		switch w, message, tries := d.wait(), ID(d.int()), int(d.int()); {
		case d.err != nil || len(key) != len(originID{}):
		case message == 0:
			holds[originID(key)] = hold{asked: w}
		case tries > 0:
			holds[originID(key)] = hold{offline: w, tries: tries}
		default:
			waits[message] = w
		}
	}
	return waits, holds
}
