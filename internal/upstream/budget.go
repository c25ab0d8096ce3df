package upstream

import (
	"cmp"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/origin"
)

// The budget looks this often at whether its queue is getting shorter. If so, every call keeps its place for twice as long.
const trendInterval = 2 * time.Second

// A Budget is the size of each origin's bucket of tokens for retries, and what refills that.
// Its numbers must be finite and not negative.
type Budget struct{ Tokens, PerSuccess, PerSecond float64 }

// A budget is one origin's tokens, and the retries that wait for one. With only its Budget set, it is full.
//
// It is not a rate.Limiter, since that cannot be credited without a lock, nor by a fraction.
type budget struct {
	Budget
	latency   latency
	successes atomic.Int64 // that spent does not reflect yet
	growth    atomic.Int64 // failures less tokens taken, since trendFrom
	contended atomic.Bool  // retries are waiting

	queue               // its mutex guards the rest
	spent     float64   // tokens missing
	settled   time.Time // the time that spent reflects
	trendFrom time.Time
	shrankAt  time.Time               // when the queue was last found to be getting shorter
	backlogs  map[origin.Key]*backlog // of each quota key in the queue
}

// A backlog counts one key's retries in the queue.
type backlog struct {
	waiting  int
	unserved int64 // those that have joined since the key's last success
}

// awaitToken pays for a retry.
func (w *wait) awaitToken() error {
	s := w.route.scheduler
	if w.Kind != Retry || s.config.Budget == nil || w.permit.paid != nil {
		return nil
	}
	b := s.open(w.permit.sentTo).budget
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.admitAtOnce(w, b, time.Now()) {
		return nil
	}
	return b.queueUp(w)
}

// queueUp waits for a token. A retry goes behind those of keys that have failed less since their last
// success, so that one key's failures cannot use up another's retries. b must be locked.
func (b *budget) queueUp(w *wait) error {
	if b.backlogs == nil {
		b.backlogs = map[origin.Key]*backlog{}
	}
	key := w.route.quotaKey
	ofKey := cmp.Or(b.backlogs[key], &backlog{})
	b.backlogs[key] = ofKey
	ofKey.waiting++
	ofKey.unserved++
	if !b.contended.Swap(true) {
		b.latency.forgetLoad()
	}

	err := b.await(w, b, ofKey.unserved, "budget", 0)

	ofKey.waiting--
	if ofKey.waiting == 0 {
		delete(b.backlogs, key)
	}
	b.contended.Store(b.len() > 0)
	return err
}

// spentAt returns how many tokens are missing, after so many successes. b must be locked.
func (b *budget) spentAt(now time.Time, successes int64) float64 {
	earned := float64(successes)*b.PerSuccess + max(now.Sub(b.settled), 0).Seconds()*b.PerSecond
	return max(b.spent-earned, 0)
}

func (b *budget) untilDue(_ *wait, now time.Time) time.Duration {
	short := b.spentAt(now, b.successes.Load()) + 1 - b.Tokens
	switch {
	case short <= 1e-9: // the margin is for rounding: ten times 0.1 must make a token
		return 0
	case b.Tokens < 1:
		return never
	}
	return seconds(short/b.PerSecond) + 1
}

func (b *budget) admit(w *wait, now time.Time, _ bool) {
	b.spent, b.settled = b.spentAt(now, b.successes.Swap(0))+1, Later(now, b.settled)
	w.permit.paid = b
	if now.Sub(b.trendFrom) >= trendInterval {
		b.trendFrom = now
		if b.growth.Swap(0) < 0 {
			b.shrankAt = now
		}
	}
	b.growth.Add(-1)
}

// giveUp lets a call whose time is up keep its place while the queue is getting shorter.
func (b *budget) giveUp(w *wait, _ time.Time, _ bool) (time.Time, error) {
	return Later(w.GiveUp, Earlier(b.shrankAt.Add(2*trendInterval), w.GiveUpAtLast)), ErrOverBudget
}

// earn counts a success, and returns how many there have been since a token was last taken.
// It takes no lock unless retries are waiting.
func (b *budget) earn(key origin.Key) (successes int64) {
	successes = b.successes.Add(1)
	if b.contended.Load() {
		b.wakeForSuccess(key)
	}
	return successes
}

func (b *budget) wakeForSuccess(key origin.Key) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if ofKey := b.backlogs[key]; ofKey != nil && len(b.backlogs) > 1 { // with one key, the order of joining stands
		ofKey.unserved = 0
	}
	b.wakeFirst()
}

// refund gives a token back.
func (b *budget) refund() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spent--
	b.wakeFirst()
}

// missing returns how many tokens the bucket lacks.
func (b *budget) missing(now time.Time) float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.spentAt(now, b.successes.Load())
}
