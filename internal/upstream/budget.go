package upstream

import (
	"math"
	"sync"
	"sync/atomic"
	"time"
)

const (
	healthyStreak = 20   // so many successes in a row make retries free
	deadStreak    = 20   // so many failures in a row mean that the endpoint accepts nothing
	shareWindow   = 300  // the share of successes is an average over about this many attempts
	lossyShare    = 0.45 // above this share an endpoint is lossy, and not down or overloaded
)

// A Budget is the size of each endpoint's bucket of tokens for retries, and what refills that.
// Its numbers must be finite and not negative.
type Budget struct {
	Tokens, PerSuccess, PerSecond float64

	// Lenient lets a retry go with no token while its endpoint is only lossy, and otherwise lets it
	// wait for the tokens that other retries may bring back.
	Lenient bool
}

// recoveredAfter returns how many successes in a row fill any bucket, which can then be forgotten.
func (b Budget) recoveredAfter() int64 {
	return max(int64(min(math.Ceil(b.Tokens/max(b.PerSuccess, 1e-18)), 1<<62)), healthyStreak)
}

// A bucket is one endpoint's tokens. With only its Budget set, it is full.
//
// It is not a rate.Limiter, since that cannot be credited without a lock, nor by a fraction.
type bucket struct {
	Budget
	streak atomic.Int64 // successes since the last failure; a success only adds to this

	mu       sync.Mutex
	spent    float64   // tokens missing
	credited int64     // the part of streak that the other fields reflect
	settled  time.Time // the time that spent reflects

	successShare, weight float64 // a moving average is successShare ÷ weight
	failuresInARow       int
	paid, answered       int64 // retries that took a token, and those of them that are over
}

// lock locks b, and credits it with the successes and the time since it was last locked.
func (b *bucket) lock(now time.Time) {
	b.mu.Lock()
	if successes := b.streak.Load() - b.credited; successes > 0 {
		b.credited, b.failuresInARow = b.credited+successes, 0
		b.spent -= float64(successes) * b.PerSuccess
		b.average(1, successes)
	}
	if now.After(b.settled) {
		b.spent, b.settled = b.spent-now.Sub(b.settled).Seconds()*b.PerSecond, now
	}
	b.spent = max(b.spent, 0)
}

// average takes n attempts into the share of successes. Their value is 1 for successes, and 0 for failures.
func (b *bucket) average(value float64, n int64) {
	kept := math.Pow(1-1.0/shareWindow, float64(n))
	b.successShare, b.weight = b.successShare*kept+value*(1-kept), b.weight*kept+1-kept
}

func (b *bucket) failed(now time.Time) {
	b.lock(now)
	defer b.mu.Unlock()
	b.average(0, 1)
	b.failuresInARow++
	b.credited -= b.streak.Swap(0) // negative if successes have come in since lock: they are still owed
}

// take reports whether a retry may go, and whether it paid a token for that. If so, settle must follow.
// A retry after a refusal is paced by its queue, and so pays only while the endpoint accepts nothing.
func (b *bucket) take(now time.Time, afterRefusal bool) (allowed, paid bool) {
	if b.streak.Load() >= healthyStreak {
		return true, false
	}
	b.lock(now)
	defer b.mu.Unlock()
	alive := b.Lenient && b.failuresInARow < deadStreak
	if alive && afterRefusal {
		return true, false
	}
	if b.spent+1 > b.Tokens+1e-9 { // the margin is for rounding: ten times 0.1 must make a token
		return alive && b.successShare > lossyShare*b.weight, false
	}
	b.spent++
	b.paid++
	return true, true
}

// settle notes that a retry which paid is over, and gives its token back if it should have that.
func (b *bucket) settle(refund bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.answered++; refund {
		b.spent = max(b.spent-1, 0)
	}
}

// counts returns how many retries have paid a token, and how many of those are over.
func (b *bucket) counts() (paid, answered int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.paid, b.answered
}

// missing returns how many tokens the bucket lacks.
func (b *bucket) missing(now time.Time) float64 {
	b.lock(now)
	defer b.mu.Unlock()
	return b.spent
}
