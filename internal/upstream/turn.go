package upstream

import (
	"errors"
	"fmt"
	"time"
)

const (
	// Patience is how long calls wait at a quota that has accepted some, once none of them gets through.
	Patience = 5 * time.Minute

	// TimeToDrain is how long a call gives a queue, at least, after a delay or a pause.
	TimeToDrain = 15 * time.Second
)

var errNoTurn = errors.New("the server is limiting requests, and this one's turn would come too late")

// A turn is an attempt's passage through the queue of a quota.
type turn struct {
	number int64 // among the turns of that quota, from one
	paced  bool  // it keeps to the quota's rate, and does not only wait for a pause
	joined time.Time
}

// awaitTurn waits in the queue of q. Those that have waited longest go first.
func (w *wait) awaitTurn(q *quota) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	clock := time.Now()
	now := q.at(clock)
	w.permit.turn = turn{paced: w.route.throttled.by != nil || w.route.scheduler.config.Pacing, joined: clock}
	if q.isIdle(now) && w.route.throttled.by == nil {
		q.startAfresh(now)
	}
	if q.admitAtOnce(w, q, clock) {
		return nil
	}
	rank, cause := int64(q.at(w.Made)), "queue"
	if q.pausedUntil > now {
		w.GiveUp, cause = Later(w.GiveUp, q.created.Add(q.pausedUntil+TimeToDrain)), "Retry-After"
	}
	if !w.permit.turn.paced { // it does not wait behind those that are
		rank -= int64(never)
		q.wakeFirst() // the gap depends on how many wait
	}
	return q.await(w, q, rank, cause, q.expectedWait(now))
}

// due returns when w may go if it is first, and whether the rate is what holds it until then.
func (q *quota) due(w *wait) (at time.Duration, byRate bool) {
	ready := max(q.at(w.permit.turn.joined), q.pausedUntil, q.announcedDue(w))
	spaced := q.lastTurn + q.gap(w)
	return max(ready, spaced), spaced > ready
}

// gap returns the time from the last turn to that of w.
func (q *quota) gap(w *wait) time.Duration {
	isAlone := w.route.throttled.by != nil && q.throttledCalls.Load() == 1 && q.len() <= 1
	switch {
	case isAlone && q.pace.throttledInARow < closedAfter: // it has waited its own delay, and holds up nobody
		return 0
	case w.permit.turn.paced && q.pace.rate > 0:
		return seconds(1 / q.pace.rate)
	}
	// The calls that a pause held are spread out, so that they do not all come at once.
	spreadUntil := min(q.pausedUntil+q.spread, q.at(w.LatestStart(0))-timerLag)
	return max(spreadUntil-max(q.lastTurn, q.pausedUntil), 0) / time.Duration(max(q.len(), 1))
}

// announcedDue returns when the announced quota lets w go. An announcement may be wrong, so it takes at most half of a call's time.
func (q *quota) announcedDue(w *wait) time.Duration {
	joined := q.at(w.permit.turn.joined)
	limit := min(joined+(q.at(w.LatestStart(0))-joined)/2, q.at(q.keepsUntil(w)))
	return q.allowance.dueBy(limit, q.lastTurn)
}

func (q *quota) untilDue(w *wait, now time.Time) time.Duration {
	at, _ := q.due(w)
	return at - q.at(now)
}

func (q *quota) admit(w *wait, clock time.Time, _ bool) {
	now := q.at(clock)
	at, byRate := q.due(w)
	if w.permit.turn.paced {
		q.pace.turn(byRate)
	}
	w.permit.turn.number = q.allowance.take(q.lastTurn, now)
	w.permit.Sent, w.GiveUp = clock, q.keepsUntil(w)
	q.lastTurn = max(at, now-timerLag)
}

// keepsUntil lets a call whose time is up keep its place while the queue's calls are being accepted.
func (q *quota) keepsUntil(w *wait) time.Time {
	if !q.hasAccepted {
		return w.GiveUp
	}
	return Later(w.GiveUp, q.created.Add(q.moved+Patience))
}

// giveUp sends a call away at once if it cannot outlast a pause.
func (q *quota) giveUp(w *wait, now time.Time, isFirst bool) (time.Time, error) {
	giveUp, pause := q.keepsUntil(w), q.pausedUntil-q.at(now)
	switch {
	case w.Kind == Copy:
		return now, errNoTurn
	case pause > w.LongestPause, pause > 0 && pause > Earlier(giveUp, w.LatestStart(0)).Sub(now):
		return now, fmt.Errorf("the server asked for no requests for another %v", pause.Round(time.Millisecond))
	case !isFirst && !now.Before(w.GiveUp) && now.Before(giveUp):
		// It stays as long as the queue moves. If that stops, the first call leaves and wakes the next, so a long queue need not keep looking.
		return Never, errNoTurn
	}
	return giveUp, errNoTurn
}

// expectedWait returns how long a call that joined now would probably wait. q must be locked.
func (q *quota) expectedWait(now time.Duration) time.Duration {
	wait := max(now, q.pausedUntil, q.allowance.due(q.lastTurn)) - now
	if q.pace.rate > 0 {
		wait += seconds(float64(q.len()) / q.pace.rate)
	}
	return wait
}
