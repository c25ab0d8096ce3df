package upstream

import (
	"cmp"
	"sync"
	"time"

	"github.com/retry/retry/internal/ranking"
)

// timerLag is how late a timer may be. A queue that keeps a rate makes up for so much, or it would fall behind.
const timerLag = 2 * time.Millisecond

// A queue is calls that wait in order. Each sleeps on its own goroutine. Only the first looks out for
// what they all wait for, and it wakes the next as it leaves. So a queue needs no goroutine or timer of
// its own, and a call costs the same however many wait.
type queue struct {
	mu      sync.Mutex // it also guards the queue's owner
	waiters ranking.Ranking[waiter]
	joined  int64 // so far
}

// A gate is the rule of one queue. Its methods run with the queue locked, and only admit changes anything.
type gate interface {
	// untilDue returns how long w must still wait, if it is first.
	untilDue(w *wait, now time.Time) time.Duration
	// admit takes what w has waited for.
	admit(w *wait, now time.Time, hasWaited bool)
	// giveUp returns when w must leave, and the error for that. It may be later than the plan says, but only
	// while the queue makes progress.
	giveUp(w *wait, now time.Time, isFirst bool) (time.Time, error)
}

// A waiter is one call's place in a queue.
type waiter struct {
	rank   int64 // the lowest is first
	number int64 // in the order of joining, which decides between equals
	place  int
	wake   chan struct{}
}

// admitAtOnce lets w pass if nobody waits and it is due. q must be locked.
func (q *queue) admitAtOnce(w *wait, g gate, now time.Time) bool {
	if q.len() > 0 || g.untilDue(w, now) > 0 {
		return false
	}
	g.admit(w, now, false)
	return true
}

// await waits in q until w is first and due, or must give up. q must be locked, and is so again on return.
func (q *queue) await(w *wait, g gate, rank int64, cause string, expected time.Duration) error {
	place := q.join(rank)
	defer q.leave(place)
	q.mu.Unlock()
	defer q.mu.Lock()
	left, err := q.look(w, g, place, false)
	if left == 0 {
		return err
	}
	return w.hold(cause, expected, func() error {
		for left > 0 {
			if err := w.sleep(left, place.wake); err != nil {
				return err
			}
			left, err = q.look(w, g, place, true)
		}
		return err
	})
}

// look admits w and returns zero, or returns why it must leave, or else how long it should sleep.
func (q *queue) look(w *wait, g gate, place *waiter, hasWaited bool) (time.Duration, error) {
	latest := w.latestStart()
	q.mu.Lock()
	defer q.mu.Unlock()
	now, untilDue := time.Now(), never
	isFirst := q.waiters.First() == place
	if isFirst && !now.After(latest) {
		untilDue = g.untilDue(w, now)
	}
	if untilDue <= 0 {
		g.admit(w, now, hasWaited)
		return 0, nil
	}
	giveUp, reason := g.giveUp(w, now, isFirst)
	left := Earlier(giveUp, latest).Sub(now)
	if left <= 0 {
		return 0, reason
	}
	return min(untilDue, left), nil
}

func (q *queue) len() int { return len(q.waiters.Items) }

func (q *queue) join(rank int64) *waiter {
	q.waiters.Before = func(a, b *waiter) bool {
		return cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.number, b.number)) < 0
	}
	q.waiters.Place = func(w *waiter) *int { return &w.place }
	w := &waiter{rank: rank, number: q.joined, wake: make(chan struct{}, 1)}
	q.joined++
	q.waiters.Set(w, true)
	return w
}

func (q *queue) leave(w *waiter) {
	q.waiters.Set(w, false)
	q.wakeFirst()
}

// wakeFirst has the first call look again. q must be locked.
func (q *queue) wakeFirst() {
	if w := q.waiters.First(); w != nil {
		select {
		case w.wake <- struct{}{}:
		default: // it has been woken already
		}
	}
}

func seconds(s float64) time.Duration {
	return time.Duration(min(s, never.Seconds()) * float64(time.Second))
}
