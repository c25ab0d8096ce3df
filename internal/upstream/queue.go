package upstream

import (
	"cmp"
	"time"

	"github.com/retry/retry/internal/ranking"
)

const (
	// A call is sent away at once if its turn would come too late even at twice the rate, or twice
	// leastHope. A quota that is younger than evidenceAfter has no rate to go by.
	leastHope     = 8
	evidenceAfter = 5 * time.Second

	timerLag = 2 * time.Millisecond // turns that a late timer missed are made up for, this far back
)

// A waiter is one call's place in a quota's queue. It sleeps on its own goroutine, and the first
// waiter takes its turn when that is due, so a queue needs no goroutine or timer of its own.
type waiter struct {
	acquisition
	ready  time.Duration // when its own wait is over
	number int64         // in the order of joining
	alone  bool          // it is a retry that found the queue empty
	place  int
	wake   chan struct{}
}

// noWaiters is an empty queue. Whoever has been ready for longest is first.
var noWaiters = ranking.Ranking[waiter]{
	Before: func(a, b *waiter) bool {
		return cmp.Or(cmp.Compare(a.ready, b.ready), cmp.Compare(a.number, b.number)) < 0
	},
	Place: func(w *waiter) *int { return &w.place },
}

func (w *waiter) wakeUp() {
	select {
	case w.wake <- struct{}{}:
	default: // it has been woken already
	}
}

func (q *quota) wakeFirst() {
	if w := q.waiters.First(); w != nil {
		w.wakeUp()
	}
}

// queue waits for a turn at q.
func (a *acquisition) queue(q *quota) error {
	w := &waiter{acquisition: *a, wake: make(chan struct{}, 1)}
	if err := q.join(w, time.Now()); err != nil {
		return err
	}
	defer q.leave(w)
	for {
		wait, err := q.poll(w, time.Now())
		switch {
		case err != nil || wait <= 0:
			return err
		case a.r.Kind == Copy:
			return ErrTooLate
		case !a.sleep(wait, w.wake):
			return ErrCanceled
		}
	}
}

func (q *quota) join(w *waiter, clock time.Time) error {
	now := q.lock(clock)
	defer q.mu.Unlock()
	if q.idle(now) {
		q.pace.rate = 0
	}
	ahead := len(q.waiters.Items)
	w.ready, w.number, w.alone = now, q.joined, w.r.Kind == Retry && ahead == 0
	if q.joined++; q.at(w.r.NotBefore) > q.heldUntil() { // a wait that the pause covers costs the call no places
		w.ready = max(q.at(w.r.NotBefore), now)
	}
	if q.pace.rate > 0 && now >= evidenceAfter {
		soonest := now + time.Duration(ahead)*seconds(1/(2*max(q.pace.rate, q.pace.throughput(), leastHope)))
		if callers, quotas := q.limits(w, clock); soonest > max(callers, w.ready) || soonest > quotas && !q.accepting(now) {
			return ErrTooLate
		}
	}
	q.waiters.Set(w, true)
	return nil
}

func (q *quota) leave(w *waiter) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiters.Set(w, false)
	q.wakeFirst()
}

// heldUntil returns the end of the pause that holds the queue.
func (q *quota) heldUntil() time.Duration {
	if !q.pausesAll {
		return 0
	}
	return q.pausedUntil
}

// limits returns the last moment for w's turn that its caller allows, and the one that the quota does.
func (q *quota) limits(w *waiter, clock time.Time) (callers, quotas time.Duration) {
	longest := min(w.r.LongestWait, never)
	callers, quotas = q.at(clock)+min(w.r.TimeLeft(w.ctx, clock), never), w.ready+longest
	if deadline, ok := w.ctx.Deadline(); ok { // leave the attempt some time to be answered
		callers = min(callers, q.at(deadline)-min((q.at(deadline)-max(w.ready, q.heldUntil()))/2, time.Second))
	}
	if q.pausesAll {
		quotas += longest / 4 // after a pause of the longest wait, the queue needs time to start again
	}
	if q.pausesAll && q.accepted {
		quotas = max(quotas, q.pace.lastAccept+lately)
	}
	return callers, quotas
}

// poll gives w its turn, or sends it away with an error, or returns how long it should wait to ask again.
func (q *quota) poll(w *waiter, clock time.Time) (wait time.Duration, _ error) {
	now := q.lock(clock)
	defer q.mu.Unlock()
	callers, quotas := q.limits(w, clock)
	limit, held := max(min(callers, quotas), w.ready), q.heldUntil()
	if held > now && (held > limit || held-now > w.r.LongestWait) {
		if !q.dueForProbe(now) || w.ready > now {
			return 0, &PauseError{held - now}
		}
		q.lastProbe, w.permit.probe = now, true
		q.giveTurn(w, now, now)
		return 0, nil
	}

	ready, paced, allowed := max(w.ready, held), q.lastTurn+q.gap(), q.allowance.due(q.lastTurn)
	// A retry with nobody ahead waits only its own wait, unless pacing has seen call after call refused.
	if w.alone && (!q.pausesAll || q.pace.refusedInARow < closedAfter) {
		paced = 0
	}
	if allowed > callers { // an announcement may be about another route, and so fails no call
		allowed = 0
	}
	switch due, isFirst := max(ready, paced, allowed), q.waiters.First() == w; {
	case isFirst && due <= now:
		q.pace.turn(paced > max(ready, allowed))
		q.giveTurn(w, max(due, now-timerLag), now)
	case isFirst && now < limit:
		return min(due, limit) - now, nil
	case now < limit:
		return limit - now, nil
	// The call can wait no longer. It goes out of turn if no refusal is what holds it back, or if
	// first attempts are being accepted.
	case q.pace.rate == 0, allowed > now, !q.pausesAll && q.accepting(now) && now < callers:
		q.giveTurn(w, q.lastTurn, now)
	default:
		return 0, ErrTooLate
	}
	return 0, nil
}

// gap returns the time from one turn to the next.
func (q *quota) gap() time.Duration {
	if q.pace.rate > 0 {
		return seconds(1 / q.pace.rate)
	}
	// With no rate, the calls that a pause held are spread out, so that they do not all come at once.
	return max(q.pausedUntil+q.spread-max(q.lastTurn, q.pausedUntil), 0) / time.Duration(max(len(q.waiters.Items), 1))
}

func (q *quota) giveTurn(w *waiter, due, now time.Duration) {
	q.waiters.Set(w, false)
	w.permit.turn, q.lastTurn = q.allowance.take(q.lastTurn, now), due
}

// outlook returns how long a call that joined now would probably wait, and whether q has lately accepted one.
func (q *quota) outlook(clock time.Time) (wait time.Duration, accepting bool) {
	now := q.lock(clock)
	defer q.mu.Unlock()
	start := max(now, q.heldUntil(), q.allowance.due(q.lastTurn))
	return start - now + time.Duration(len(q.waiters.Items))*q.gap(), q.accepting(now)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
