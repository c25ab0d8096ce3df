// Package budget rations retries with a token bucket for each origin that failed lately.
//
// The bucket is not a rate.Limiter, since that cannot be credited without a lock, nor by a fraction.
package budget

import (
	"math"
	"net/url"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/origin"
)

// healthyStreak is how many successes in a row make retries free.
const healthyStreak = 20

// A Budget is safe for concurrent use. A nil Budget allows every retry.
type Budget struct {
	size, perSuccess, perSecond float64

	recovered int64 // a streak this long has filled any bucket, which can then be forgotten
	buckets   origin.Table[bucket]
}

// The zero bucket is full.
type bucket struct {
	streak atomic.Int64 // successes since the last failure

	mu       sync.Mutex
	spent    float64   // tokens missing
	credited int64     // the part of streak that spent already reflects
	settled  time.Time // the time that spent reflects
}

// New returns a Budget whose buckets hold size tokens, and gain some from each success and each
// second. The arguments must be finite and not negative.
func New(size, perSuccess, perSecond float64) *Budget {
	recovered := float64(1 << 62)
	if perSuccess > 0 {
		recovered = min(math.Ceil(size/perSuccess), recovered)
	}
	return &Budget{size: size, perSuccess: perSuccess, perSecond: perSecond, recovered: max(int64(recovered), healthyStreak)}
}

// Idle reports whether no origin has failed lately, so that a success need not be recorded.
func (b *Budget) Idle() bool { return b == nil || b.buckets.Empty() }

// Success records a success. It takes no lock, reads no clock and does not allocate.
func (b *Budget) Success(u *url.URL) {
	if b == nil {
		return
	}
	if e := b.buckets.Get(u); e != nil && e.Value.streak.Add(1) == b.recovered {
		b.buckets.Delete(e)
	}
}

// Failure records a failure.
func (b *Budget) Failure(u *url.URL, now time.Time) {
	if b == nil {
		return
	}
	k := &b.buckets.Add(u, func(k *bucket) float64 {
		k.mu.Lock()
		defer k.mu.Unlock()
		b.settle(k, now)
		return k.spent
	}).Value
	k.mu.Lock()
	defer k.mu.Unlock()
	b.settle(k, now)
	k.credited -= k.streak.Swap(0) // negative if successes came in since settle: they are still owed
}

// A Token is what a retry has paid. The zero Token is that of a retry that was free.
type Token struct{ from *bucket }

// Take reports whether a retry may go, and what it paid for that.
func (b *Budget) Take(u *url.URL, now time.Time) (_ Token, allowed bool) {
	if b == nil {
		return Token{}, true
	}
	e := b.buckets.Get(u)
	if e == nil || e.Value.streak.Load() >= healthyStreak {
		return Token{}, true
	}
	k := &e.Value
	k.mu.Lock()
	defer k.mu.Unlock()
	b.settle(k, now)
	if k.spent+1 > b.size+1e-9 { // the margin is for rounding: ten times 0.1 must make a token
		return Token{}, false
	}
	k.spent++
	return Token{from: k}, true
}

// Refund puts the token back in its bucket, and makes it the zero Token.
func (t *Token) Refund() {
	if k := t.from; k != nil {
		t.from = nil
		k.mu.Lock()
		defer k.mu.Unlock()
		k.spent = max(k.spent-1, 0)
	}
}

// settle credits k, which is locked, with the successes and the time since it was last settled.
func (b *Budget) settle(k *bucket, now time.Time) {
	streak := k.streak.Load()
	earned := float64(streak-k.credited) * b.perSuccess
	if now.After(k.settled) {
		earned += now.Sub(k.settled).Seconds() * b.perSecond
		k.settled = now
	}
	k.spent, k.credited = max(k.spent-earned, 0), streak
}
