package outbox

import (
	"slices"
	"sync"
	"time"

	"github.com/retry/retry/internal/ranking"
)

// A schedule knows which pending message is to be tried when. It holds a few words for each, and
// follows the file, which has all the rest. It is safe for concurrent use, and has no goroutine.
type schedule struct {
	limits  limits
	changed chan struct{} // has a value if a job may be due sooner than was said

	mu    sync.Mutex
	lanes map[origin]*lane
	byDue ranking.Ranking[lane]  // the lanes that have a job to come
	byAge ranking.Ranking[entry] // all pending messages
	busy  int                    // jobs under way
	idle  []chan struct{}        // to close once nothing is pending or under way
}

func newSchedule(limits limits) *schedule {
	return &schedule{
		limits: limits, changed: make(chan struct{}, 1), lanes: map[origin]*lane{},
		byDue: ranking.Ranking[lane]{Before: func(a, b *lane) bool { return a.due.Before(b.due) }, Place: func(l *lane) *int { return &l.place }},
		byAge: ranking.Ranking[entry]{Before: func(a, b *entry) bool { return a.enqueued.Before(b.enqueued) }, Place: func(e *entry) *int { return &e.agePlace }},
	}
}

// inLane lets edit change the lane of an origin.
func (s *schedule) inLane(to origin, edit func(l *lane, now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	l, now := s.lanes[to], time.Now()
	if l == nil {
		l = newLane(to, &s.limits)
		s.lanes[to] = l
	}
	edit(l, now)
	s.rank(l, now)
	s.announce()
}

func (s *schedule) rank(l *lane, now time.Time) {
	c, at, _ := l.next(now)
	l.due = at
	s.byDue.Set(l, c != nil)
	if len(l.chains) == 0 && !later(l.hold.end(), l.pause.end()).After(now) {
		delete(s.lanes, l.to)
	}
}

func (s *schedule) announce() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
	if len(s.byAge.Items) == 0 && s.busy == 0 {
		for _, waiter := range s.idle {
			close(waiter)
		}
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

func (w wait) steady(now time.Time) wait { return wait{steady(w.start, now), w.length} }

func (h hold) steady(now time.Time) hold {
	return hold{h.asked.steady(now), h.offline.steady(now), h.tries}
}

// has reports whether a message with the origin and key of st is pending.
func (s *schedule) has(st state) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lanes[st.to] != nil && s.lanes[st.to].chains[st.key] != nil
}

// add takes a message that has become pending.
func (s *schedule) add(st state) { s.insert(st, nil) }

// restore takes a message that was pending when the file was opened.
func (s *schedule) restore(st state, crashed bool) {
	if st.lastStatus == 0 && st.attempts == 0 && st.refusals == 0 && !crashed {
		s.insert(st, nil)
		return
	}
	now := time.Now()
	s.insert(st, &setback{
		wait: st.wait.steady(now), firm: st.firm, unanswered: crashed,
		failed: st.attempts > 0 && st.refusedSince.IsZero(), refusedSince: steady(st.refusedSince, now),
	})
}

func (s *schedule) insert(st state, back *setback) {
	s.inLane(st.to, func(l *lane, now time.Time) {
		c := l.chains[st.key]
		if c == nil {
			c = &chain{key: st.key}
			l.chains[st.key] = c
		}
		e := &entry{id: st.id, enqueued: steady(st.enqueued, now), setback: back}
		if back != nil && len(c.entries) > 0 && !c.entries[len(c.entries)-1].refused() {
			back.unanswered = false // its turn cannot have come
		}
		if e.refused() {
			l.suspects[c] = struct{}{}
		}
		l.pending++
		s.byAge.Set(e, true)
		l.change(c, now, func() { c.insert(e) })
	})
}

// restoreHold takes an origin's stored hold, and reports whether that still matters.
func (s *schedule) restoreHold(to origin, h hold, now time.Time) (needed bool) {
	s.inLane(to, func(l *lane, _ time.Time) {
		if needed = !h.empty() && (l.pending > 0 || h.end().After(now)); needed {
			l.hold = h.steady(now)
		}
	})
	return needed
}

// remove forgets a message that is no longer pending.
func (s *schedule) remove(st state) {
	s.inLane(st.to, func(l *lane, now time.Time) {
		if c := l.chains[st.key]; c != nil {
			s.removeFrom(l, c, st.id, now)
		}
	})
}

func (s *schedule) removeFrom(l *lane, c *chain, id ID, now time.Time) {
	if i, found := c.find(id); found {
		l.pending--
		s.byAge.Set(c.entries[i], false)
		l.change(c, now, func() { c.removeAt(i) })
	}
}

// take begins a job that is due. If there is none, it says when to ask again, which is zero for never.
// Each job must be ended.
func (s *schedule) take() (_ job, ok bool, again time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for l := s.byDue.First(); l != nil; l = s.byDue.First() {
		if l.due.After(now) {
			return job{}, false, l.due
		}
		c, at, expire := l.next(now)
		if at.After(now) {
			s.rank(l, now)
			continue
		}
		j := l.begin(c, expire, now)
		s.busy++
		s.rank(l, now)
		return j, true, time.Time{}
	}
	return job{}, false, time.Time{}
}

// settle takes a job's fate, once that is on disk.
func (s *schedule) settle(j job, f fate) {
	s.inLane(j.lane.to, func(l *lane, now time.Time) {
		if f.kind == delivered || f.state.reason != 0 {
			s.removeFrom(l, j.chain, j.id, now)
		}
		var e *entry
		if i, found := j.chain.find(j.id); found {
			e = j.chain.entries[i]
			e.enqueued = earlier(e.enqueued, now) // in case the clock has jumped back
			s.byAge.Set(e, true)
		}
		l.learn(j, e, f, now)
	})
}

// forget removes the message of a job that found it gone from the file.
func (s *schedule) forget(j job) {
	s.inLane(j.lane.to, func(l *lane, now time.Time) { s.removeFrom(l, j.chain, j.id, now) })
}

func (s *schedule) end(j job) {
	s.inLane(j.lane.to, func(l *lane, now time.Time) {
		s.busy--
		l.end(j, now)
	})
}

func (s *schedule) wake() {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, l := range s.lanes {
		l.wake(now)
		s.rank(l, now)
	}
	s.announce()
}

// whenIdle returns a channel that is closed once nothing is pending or under way, and a function to stop waiting.
func (s *schedule) whenIdle() (_ <-chan struct{}, stop func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle := make(chan struct{})
	s.idle = append(s.idle, idle)
	s.announce()
	return idle, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.idle = slices.DeleteFunc(s.idle, func(c chan struct{}) bool { return c == idle })
	}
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
