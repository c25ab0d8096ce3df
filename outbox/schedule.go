package outbox

import (
	"sync"
	"time"

	"github.com/retry/retry/internal/ranking"
	"github.com/retry/retry/internal/upstream"
)

// A schedule knows which pending message is to be tried when. It holds a few words for each, and
// follows the file, which has all the rest. It is safe for concurrent use, and has no goroutine.
type schedule struct {
	rules   *rules
	changed chan struct{} // has a value if a job may be due sooner than was said

	mu      sync.Mutex
	origins map[originID]*origin   // those that have a pending message or a job
	byAge   ranking.Ranking[entry] // all pending messages
	idle    chan struct{}          // to close once nothing is pending or under way; nil if nobody has asked

	// The origins that have a job to come, by whether their last try timed out, and the jobs under way.
	answering, silent ranking.Ranking[origin]
	busy, busySilent  int
}

func newSchedule(r *rules) *schedule {
	byDue := ranking.Ranking[origin]{Before: func(a, b *origin) bool { return a.due.Before(b.due) }, Place: func(o *origin) *int { return &o.place }}
	return &schedule{
		rules: r, changed: make(chan struct{}, 1), origins: map[originID]*origin{}, answering: byDue, silent: byDue,
		byAge: ranking.Ranking[entry]{Before: func(a, b *entry) bool { return a.enqueued.Before(b.enqueued) }, Place: func(e *entry) *int { return &e.agePlace }},
	}
}

func (s *schedule) rankingOf(o *origin) *ranking.Ranking[origin] {
	if o.timedOut {
		return &s.silent
	}
	return &s.answering
}

// at lets edit change an origin.
func (s *schedule) at(id originID, edit func(o *origin, now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	o, now := s.origins[id], time.Now()
	if o == nil {
		o = newOrigin(id, s.rules)
		s.origins[id] = o
	}
	s.rankingOf(o).Set(o, false)
	edit(o, now)
	s.rank(o, now)
	s.announce()
}

// rank puts o in its place. One that has just begun a job goes behind the others that are due.
func (s *schedule) rank(o *origin, now time.Time) {
	q, at, _ := o.next(now)
	o.due = upstream.Later(at, o.lastBegan)
	s.rankingOf(o).Set(o, q != nil)
	if len(o.keys) == 0 {
		delete(s.origins, o.id)
	}
}

func (s *schedule) announce() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
	if len(s.byAge.Items) == 0 && s.busy == 0 && s.idle != nil {
		close(s.idle)
		s.idle = nil
	}
}

// steady returns a stored time with a reading of the monotonic clock, so that no later jump of the
// wall clock can stretch a wait that counts from it.
func steady(t, now time.Time) time.Time {
	if t.IsZero() {
		return t
	}
	return now.Add(t.Sub(now))
}

func missOf(st state, now time.Time) *miss {
	gotNoAnswer := st.lastStatus == 0 && (st.freeTries > 0 || st.attempts == 0) // it was offline, or the client declined
	wasDenied := !st.deniedSince.IsZero() && st.freeTries > 0                   // and not by a redirect that uses attempts
	return &miss{
		until: steady(st.wait.end(), now), firm: st.firm, deniedSince: steady(st.deniedSince, now), answered: st.lastStatus != 0,
		ownFault: !gotNoAnswer && !wasDenied && !isReceiverDown(st.lastStatus),
	}
}

// add takes a message that is pending. crashed says that it may have been on its way when the process died.
func (s *schedule) add(st state, crashed bool) {
	s.at(st.to, func(o *origin, now time.Time) {
		q := o.keys[st.key]
		if q == nil {
			q = &keyQueue{key: st.key, misses: st.attempts + st.freeTries}
			o.keys[st.key] = q
		}
		e := &entry{id: st.id, enqueued: steady(st.enqueued, now)}
		crashed = crashed && (len(q.entries) == 0 || q.entries[len(q.entries)-1].wasAnswered()) // or its turn cannot have come
		if st.attempts > 0 || st.lastStatus != 0 || crashed || st.wait.length > 0 {
			e.miss = missOf(st, now)
			e.miss.unanswered = crashed
		}
		o.pending++
		if e.denied() {
			o.denied[q.key] = q
		}
		s.byAge.Set(e, true)
		o.change(q, now, func() {
			q.insert(e)
			// If the one before it has long been denied, it need not sit out that one's wait.
			if first := q.first(); len(q.entries) == 2 && first != e && first.denied() && o.deniedTooLong(first.miss.deniedSince, now) {
				first.endWait()
			}
		})
	})
}

// withEntry lets edit change the place i in a message's key queue, if the message is pending.
func (o *origin) withEntry(st state, now time.Time, edit func(q *keyQueue, i int)) {
	if q := o.keys[st.key]; q != nil {
		if i, found := q.find(st.id); found {
			o.change(q, now, func() { edit(q, i) })
		}
	}
}

// remove forgets a message that is no longer pending.
func (s *schedule) remove(st state) {
	s.at(st.to, func(o *origin, now time.Time) { s.removeFrom(o, st, now) })
}

func (s *schedule) removeFrom(o *origin, st state, now time.Time) {
	o.withEntry(st, now, func(q *keyQueue, i int) {
		o.pending--
		s.byAge.Set(q.entries[i], false)
		q.removeAt(i)
	})
}

// endWait ends a message's own wait. If its turn has come, it also waits for no other key.
func (s *schedule) endWait(st state) {
	s.at(st.to, func(o *origin, now time.Time) {
		o.withEntry(st, now, func(q *keyQueue, i int) {
			if m := q.entries[i].miss; m != nil {
				m.until = time.Time{}
			}
			if i == 0 {
				q.misses, o.good.last = 0, time.Time{}
			}
		})
	})
}

// take begins a job that is due. If there is none, it says how long to wait, unless something changes.
// Each job must be ended.
func (s *schedule) take() (_ job, ok bool, wait time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for now := time.Now(); s.busy < s.rules.maxInFlight; {
		o := s.answering.First()
		if other := s.silent.First(); other != nil && s.busySilent < max(s.rules.maxInFlight/2, 1) && (o == nil || other.due.Before(o.due)) {
			o = other
		}
		if o == nil {
			break
		}
		if o.due.After(now) {
			return job{}, false, o.due.Sub(now)
		}
		q, at, expire := o.next(now)
		if at.After(now) {
			s.rank(o, now)
			continue
		}
		j := o.begin(q, expire, now)
		s.count(j, +1)
		s.rank(o, now)
		return j, true, 0
	}
	return job{}, false, forever
}

func (s *schedule) count(j job, change int) {
	s.busy += change
	j.origin.busy += change
	if j.afterTimeout {
		s.busySilent += change
	}
}

// settle takes a job's outcome, and the state in which that has left its message, once that is on disk.
func (s *schedule) settle(j job, out outcome, st state) {
	s.at(j.origin.id, func(o *origin, now time.Time) {
		st.key = j.queue.key // which a state that was damaged has lost
		if out.kind == delivered || st.reason != 0 {
			s.removeFrom(o, st, now)
		}
		switch {
		case out.kind == delivered:
			o.delivered(j, now)
		case out.kind < stopped:
			o.missed(j, out, st, now)
		case out.kind == untried && j.outOfTurn:
			j.queue.passesLeft = j.passesLeft + 1 // it has had no try
			return
		default:
			return
		}
		o.timedOut = out.timedOut
	})
}

// end frees the place of a job that is over, unless it returns the next job for that place.
func (s *schedule) end(j job) (next job, ok bool) {
	s.at(j.origin.id, func(o *origin, now time.Time) {
		next, ok = o.pass(j, now)
		if !ok {
			s.count(j, -1)
			o.change(j.queue, now, func() { j.queue.busy = false })
		}
	})
	return next, ok
}

func (s *schedule) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, o := range s.origins {
		o.wake(o.keys, now, func(*entry) bool { return true })
		s.rank(o, now)
	}
	s.announce()
}

// whenIdle returns a channel that is closed once nothing is pending or under way.
func (s *schedule) whenIdle() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.idle == nil {
		s.idle = make(chan struct{})
	}
	defer s.announce()
	return s.idle
}

// backlog returns how many messages are pending, and when the oldest of them was enqueued.
func (s *schedule) backlog() (pending int, oldest time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if e := s.byAge.First(); e != nil {
		oldest = e.enqueued.Round(0)
	}
	return len(s.byAge.Items), oldest
}
