package upstream

import (
	"fmt"
	"time"
)

const (
	// A call is sent away at once if its turn would come too late even at twice the rate, or twice
	// leastHope. A quota that is younger than evidenceAfter has no rate to go by.
	leastHope     = 8
	evidenceAfter = 5 * time.Second

	timerLag = 2 * time.Millisecond // turns that a late timer missed are made up for, this far back
)

// quota returns the quota whose queue the attempt must join, or nil. This alone decides who waits for a turn.
func (res *Reservation) quota() *quota {
	p, r := res.pool, res.r
	refused := r.afterRefusal && p.config.Budget != nil
	retriesAMember := r.Kind == Retry && r.InGroup() // it must keep to that member's Retry-After
	if p.holdsAll() || refused || retriesAMember {
		return p.findQuota(res.permit.url, r.quotaKey)
	}
	return nil
}

// paused reports whether a pause has begun since the attempt had its turn.
func (res *Reservation) paused() bool {
	q := res.quota()
	return q != nil && !res.permit.probe && q.pauseLeft(time.Now()) > 0
}

// A turn is a call's wait in the queue of a quota.
type turn struct {
	*waiter
	ready time.Duration // when its own wait is over; whoever has been ready for longest is first
	alone bool          // it is a retry that found the queue empty
}

// awaitDelay waits out the call's own delay, in its quota's queue if it has to join that.
func (res *Reservation) awaitDelay() error {
	notBefore := res.Delay.From.Add(res.Delay.Least)
	if q := res.quota(); q != nil {
		return res.awaitTurn(q, notBefore)
	}
	if res.Delay.Least == 0 { // a healthy call reads no clock
		return nil
	}
	return res.sleep(time.Until(notBefore), nil)
}

func (res *Reservation) awaitTurn(q *quota, notBefore time.Time) error {
	t, err := q.join(res, notBefore, time.Now())
	if err != nil {
		return err
	}
	defer q.leave(t)
	for err == nil {
		var wait time.Duration
		if wait, err = q.poll(res, t, time.Now()); err != nil || wait <= 0 {
			return err
		}
		if res.r.Kind == Copy {
			return ErrTooLate
		}
		err = res.sleep(wait, t.wake)
	}
	return err
}

func (q *quota) join(res *Reservation, notBefore, clock time.Time) (turn, error) {
	now := q.lock(clock)
	defer q.mu.Unlock()
	if q.idle(now) {
		q.pace.rate = 0
	}
	t := turn{ready: now, alone: res.r.Kind == Retry && q.queue.len() == 0}
	if q.at(notBefore) > q.pausedUntil { // a wait that the pause covers costs the call no places
		t.ready = max(q.at(notBefore), now)
	}
	if q.pace.refusedInARow > 0 && now >= evidenceAfter {
		soonest := now + time.Duration(q.queue.len())*seconds(1/(2*max(q.pace.rate, q.pace.throughput(), leastHope)))
		if callers, quotas := q.limits(res, t, now); soonest > max(callers, t.ready) || soonest > quotas && !q.accepting(now) {
			return t, ErrTooLate
		}
	}
	t.waiter = q.queue.join(int64(t.ready))
	return t, nil
}

func (q *quota) leave(t turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.queue.leave(t.waiter)
}

// limits returns the last moment for a turn that its caller allows, and the one that the quota does.
// This alone decides how long a call may wait for it.
func (q *quota) limits(res *Reservation, t turn, now time.Duration) (callers, quotas time.Duration) {
	callers = now + res.lastChance(q.created.Add(max(t.ready, q.pausedUntil)), q.created.Add(now))
	longest := min(res.r.LongestWait, never)
	if quotas = t.ready + longest; q.pausedUntil > t.ready {
		quotas += longest / 4 // after a pause of the longest wait, the queue needs time to start again
	}
	if q.accepted {
		quotas = max(quotas, q.pace.lastAccept+lately)
	}
	return callers, quotas
}

// poll gives t its turn, or sends it away with an error, or returns how long it should wait to ask again.
func (q *quota) poll(res *Reservation, t turn, clock time.Time) (wait time.Duration, _ error) {
	now := q.lock(clock)
	defer q.mu.Unlock()
	callers, quotas := q.limits(res, t, now)
	limit := max(min(callers, quotas), t.ready)
	if q.pausedUntil > now && (q.pausedUntil > limit || q.pausedUntil-now > res.r.LongestWait) {
		if !q.dueForProbe(now) || t.ready > now {
			return 0, fmt.Errorf("the server asked for no requests for another %v", (q.pausedUntil - now).Round(time.Millisecond))
		}
		q.lastProbe, res.permit.probe = now, true
		q.giveTurn(res.permit, now, now)
		return 0, nil
	}

	ready, paced, allowed := max(t.ready, q.pausedUntil), q.lastTurn+q.gap(), q.allowance.due(q.lastTurn)
	// A retry with nobody ahead waits only its own wait, unless call after call has been refused.
	if t.alone && q.pace.refusedInARow < closedAfter {
		paced = 0
	}
	half := t.ready + (callers-t.ready)/2 // an announcement may be wrong, so it leaves a call half of its time
	if allowed > half {
		allowed = q.allowance.dueIfRefilling(q.lastTurn)
	}
	if allowed > half {
		allowed = 0
	}
	switch due, isFirst := max(ready, paced, allowed), q.queue.isFirst(t.waiter); {
	case isFirst && due <= now:
		q.pace.turn(paced > max(ready, allowed))
		q.giveTurn(res.permit, max(due, now-timerLag), now)
	case isFirst && now < limit:
		return min(due, limit) - now, nil
	case now < callers && q.accepting(now): // if that ends, those ahead will leave and wake it
		return callers - now, nil
	case now < limit:
		return limit - now, nil
	case q.pace.rate == 0, allowed > now, q.spare > 0: // it can wait no longer, and may well be accepted
		q.spare--
		q.giveTurn(res.permit, q.lastTurn, now)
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
	return max(q.pausedUntil+q.spread-max(q.lastTurn, q.pausedUntil), 0) / time.Duration(max(q.queue.len(), 1))
}

func (q *quota) giveTurn(p *Permit, due, now time.Duration) {
	p.turn, q.lastTurn = q.allowance.take(q.lastTurn, now), due
}

// outlook returns how long a call that joined now would probably wait, and whether q has lately accepted one.
func (q *quota) outlook(clock time.Time) (wait time.Duration, accepting bool) {
	now := q.lock(clock)
	defer q.mu.Unlock()
	start := max(now, q.pausedUntil, q.allowance.due(q.lastTurn))
	return start - now + time.Duration(q.queue.len())*q.gap(), q.accepting(now)
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
