package line

import (
	"container/heap"
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// An empty line is forgotten after so long without a refusal, or after so many accepted attempts.
	forgetAfter        = 30 * time.Second
	forgetAfterAccepts = 1000

	unevenness = 0.53 // how far a paced turn may come early or late, as a share of the gap between turns

	maxSpread = time.Second            // the longest that a line with no rate takes to empty after a hold
	tollRetry = 100 * time.Millisecond // how soon a toll that could not be paid is tried again
	timerLag  = 2 * time.Millisecond   // turns that a late timer missed are made up for, this far back
)

// A line is one origin's. Its mutex guards all that follows it, and its tickets.
type line struct {
	acceptedOutOfTurn atomic.Int64 // attempts that were served without waiting in line

	mu        sync.Mutex
	rules     *Rules // nil until start
	remove    func() // takes the line out of its table
	forgotten bool

	resting, ready queue // tickets before their NotBefore, by that; and after it, by arrival
	issued         int64 // tickets so far
	timer          *time.Timer
	alarm          time.Time // when timer fires
	lastTurn       time.Time
	shortOfToll    bool // the first in line could not pay when last asked

	pace     pace
	patience patience

	heldUntil time.Time
	release   release

	countedOutOfTurn int64 // the part of acceptedOutOfTurn that the other fields reflect
	acceptsInARow    int64
	lastRefusal      time.Time
}

// A release spaces the turns of a line that has no rate, after a hold. Those who waited go over the
// length of spread. Those who joined meanwhile go in half of that time, and so on until none is left.
type release struct {
	spread, gap time.Duration
	left        int // turns until the next halving
}

func (l *line) start(rules *Rules, remove func(), now time.Time) {
	l.rules, l.remove, l.lastRefusal = rules, remove, now
	l.resting.before = func(a, b *Ticket) bool { return a.NotBefore.Before(b.NotBefore) }
	l.ready.before = func(a, b *Ticket) bool { return a.number < b.number }
	l.pace.start(now)
	l.patience.began = now
	if rules.Paces { // no first attempt goes past the line, so only a turn can find out that the origin is open
		l.pace.leastShare = 0.025
	}
}

func (l *line) members() int { return l.resting.Len() + l.ready.Len() }

// worth says how much would be lost if the line had to make room for another.
func (l *line) worth(now time.Time) float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return float64(l.members()) + max(l.heldUntil.Sub(now), 0).Seconds()
}

// forgetIfUnneeded removes the line if nobody is in it and refusals have stopped, and reports whether it is gone.
func (l *line) forgetIfUnneeded(now time.Time) bool {
	l.countAccepts(now)
	if !l.forgotten && l.members() == 0 && !l.heldUntil.After(now) {
		quiet := now.Sub(Later(l.lastRefusal, l.heldUntil)) >= forgetAfter
		if l.forgotten = quiet || l.acceptsInARow >= forgetAfterAccepts || !l.pace.begun; l.forgotten {
			l.remove()
		}
	}
	return l.forgotten
}

// countAccepts catches up with the attempts that Lines.Accepted counted without the lock.
func (l *line) countAccepts(now time.Time) {
	if n := l.acceptedOutOfTurn.Load() - l.countedOutOfTurn; n > 0 {
		l.countedOutOfTurn += n
		l.accepted(n, now)
	}
}

func (l *line) accepted(n int64, now time.Time) {
	l.acceptsInARow += n
	l.pace.accepted(n, now)
	l.patience.lastAccept, l.patience.firstHoldEnd = now, time.Time{}
}

func (l *line) refused(turn Turn, now time.Time) {
	l.acceptsInARow, l.lastRefusal = 0, now
	if l.pace.begun = true; !turn.at.IsZero() {
		l.pace.turnRefused(turn.at, now)
	}
}

// hold gives no turns for the wait that a server asked for. It never shortens a hold.
func (l *line) hold(now time.Time, asked time.Duration, turnRefused bool) {
	length := min(asked, l.rules.LongestHold)
	spread := min(length, maxSpread)
	// If the server asked for more than the limit, the calls will go too early whatever we do.
	// Spread them before the end instead of after it, so that none is held past the limit.
	if asked > length && !l.pace.begun {
		spread /= 2
		length -= spread
	}
	end := now.Add(length)
	if !end.After(l.heldUntil) {
		return
	}
	if turnRefused && !l.heldUntil.After(now) {
		l.pace.held(now, length)
	}
	l.heldUntil, l.release = end, release{spread: 2 * spread}
	l.pace.resumeAt(end)
	if l.patience.firstHoldEnd.IsZero() {
		l.patience.firstHoldEnd = end
	}
}

func (l *line) join(terms Terms, now time.Time) *Ticket {
	l.issued++
	t := &Ticket{Terms: terms, line: l, number: l.issued, joined: now, stride: l.stride(terms), decided: make(chan struct{})}
	t.punctual = l.members() == 0 && !t.NotBefore.IsZero()
	t.NotBefore = Later(t.NotBefore, now)
	if verdict := l.prospects(t, l.ready.Len(), now); verdict != waiting {
		l.decide(t, verdict, now)
		return t
	}
	if l.members() == 0 {
		l.patience.busySince = time.Time{}
	}
	l.patience.noteLimit(l.firmLimit(t))
	heap.Push(&l.resting, t)
	l.serve(now)
	return t
}

// decide ends a ticket's wait.
func (l *line) decide(t *Ticket, verdict Verdict, now time.Time) {
	if t.queue != nil {
		heap.Remove(t.queue, t.place)
	}
	t.outcome = Outcome{Verdict: verdict, HoldLeft: max(l.heldUntil.Sub(now), 0)}
	if verdict == Go {
		t.outcome.Turn = Turn{at: now}
	}
	close(t.decided)
}

// serve gives the turns that are due, and sets the timer for the next. Every change to a line ends with it.
func (l *line) serve(now time.Time) {
	l.countAccepts(now)
	for l.resting.Len() > 0 && !l.resting.first().NotBefore.After(now) {
		heap.Push(&l.ready, heap.Pop(&l.resting))
	}
	if l.pace.begun {
		l.pace.review(now)
	}
	l.sendAwayHopeless(now)

	next := l.giveTurns(now)
	if l.resting.Len() > 0 && (next.IsZero() || l.resting.first().NotBefore.Before(next)) {
		next = l.resting.first().NotBefore
	}
	l.wakeAt(next, now)
	if next.IsZero() {
		l.forgetIfUnneeded(now)
	}
}

// wakeAt has serve run again by the time given, which is zero for never. It never resets a timer:
// that makes the runtime look through all its timers, and each call in line has one.
func (l *line) wakeAt(next, now time.Time) {
	if l.alarm.After(now) && !l.alarm.After(next) {
		return
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	if l.alarm = next; !next.IsZero() {
		l.timer = time.AfterFunc(next.Sub(now), l.wake)
	}
}

func (l *line) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.serve(time.Now())
}

// giveTurns lets ready tickets go, and returns when the next one can. That is zero if none is left.
func (l *line) giveTurns(now time.Time) (next time.Time) {
	for l.ready.Len() > 0 {
		t := l.ready.first()
		due := l.heldUntil
		if !t.punctual {
			due = Later(due, l.lastTurn.Add(l.gap(t, now)))
		}
		if due.After(now) {
			return due
		}
		if l.patience.busySince.IsZero() {
			l.patience.busySince = now
		}
		if l.shortOfToll = t.Toll != nil && !t.Toll.Pay(now); l.shortOfToll {
			return now.Add(tollRetry)
		}
		if l.lastTurn = now; now.Sub(due) <= timerLag {
			l.lastTurn = due
		}
		l.release.count(l.members())
		l.pace.gaveTurn()
		l.decide(t, Go, now)
	}
	return time.Time{}
}

// gap returns the time from the last turn to t's.
func (l *line) gap(t *Ticket, now time.Time) time.Duration {
	if !l.pace.begun {
		return l.release.gap
	}
	return time.Duration(t.stride * float64(time.Second) / l.rate(now))
}

// stride returns the gap before a new ticket's turn, as a share of the average.
//
// If turns were evenly spaced, the fastest of several clients would take each token of a shared
// quota as it appeared. A retry gets a long gap, so that one call is seldom refused again and again.
func (l *line) stride(terms Terms) float64 {
	switch {
	case !l.rules.Paces:
		return 1
	case !terms.NotBefore.IsZero():
		return 1 + 0.65*unevenness
	}
	_, scattered := math.Modf(float64(l.issued*l.issued%1_000_003) * math.Phi) // looks random, and is the same in every run
	return 1 + unevenness*(2*scattered-1)
}

// count notes a turn, given when the line had so many members.
func (r *release) count(members int) {
	if r.left == 0 {
		r.spread /= 2
		r.left, r.gap = members, r.spread/time.Duration(members)
	}
	r.left--
}
