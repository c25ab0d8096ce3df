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
	// Lenient makes retries free while an origin is only lossy (see health), and lets a call
	// wait for the answers to paid retries (see Unanswered). Set it before the Budget is used.
	Lenient bool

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

	health         health
	paid, answered int64 // retries that took a token, and those of them that are over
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
	k.health.failed()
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
	short := k.spent+1 > b.size+1e-9 // the margin is for rounding: ten times 0.1 must make a token
	switch {
	case short && b.Lenient && k.health.lossy():
		return Token{}, true
	case short:
		return Token{}, false
	}
	k.spent++
	k.paid++
	return Token{from: k}, true
}

// Refund puts the token back in its bucket, and makes it the zero Token.
func (t *Token) Refund() { t.end(1) }

// Forfeit says that the token's retry is over and did not succeed, and makes it the zero Token.
func (t *Token) Forfeit() { t.end(0) }

func (t *Token) end(refund float64) {
	if k := t.from; k != nil {
		t.from = nil
		k.mu.Lock()
		defer k.mu.Unlock()
		k.spent = max(k.spent-refund, 0)
		k.answered++
	}
}

// Refills reports whether time alone brings tokens, so that it is worth waiting for one.
func (b *Budget) Refills() bool { return b != nil && b.perSecond > 0 && b.size >= 1 }

// Probes are the paid retries that were under way at one moment. Their answers may show that the
// origin is back. The zero value has none.
type Probes struct {
	of   *bucket
	paid int64
}

// Unanswered returns the paid retries now under way to u's origin. It gives none unless b is Lenient.
func (b *Budget) Unanswered(u *url.URL) Probes {
	e := b.buckets.Get(u)
	if e == nil || !b.Lenient {
		return Probes{}
	}
	k := &e.Value
	k.mu.Lock()
	defer k.mu.Unlock()
	return Probes{of: k, paid: k.paid}
}

// Pending reports whether fewer retries have been answered than had been paid for at that moment.
func (p Probes) Pending() bool {
	if p.of == nil {
		return false
	}
	p.of.mu.Lock()
	defer p.of.mu.Unlock()
	return p.of.answered < p.paid
}

// settle credits k, which is locked, with the successes and the time since it was last settled.
func (b *Budget) settle(k *bucket, now time.Time) {
	streak := k.streak.Load()
	k.health.succeeded(streak - k.credited)
	earned := float64(streak-k.credited) * b.perSuccess
	if now.After(k.settled) {
		earned += now.Sub(k.settled).Seconds() * b.perSecond
		k.settled = now
	}
	k.spent, k.credited = max(k.spent-earned, 0), streak
}
