// Package backoff computes the delays between tries, and retries any function with them.
// It knows nothing of HTTP.
//
// [Retry] is the whole loop. A [Schedule] gives only the delays, for a loop of your own.
package backoff

import (
	"strconv"
	"time"
)

// Config describes a sequence of delays. Every value is valid: none panics, overflows or gives a
// negative delay other than [Stop]. The zero value gives 0, 1 ms, 2 ms, 4 ms and so on for ever.
type Config struct {
	// Base is the first delay, before jitter. Negative means 0. So that a growing delay cannot
	// stay at zero, a zero Base counts as 1 ms from the second delay on.
	Base time.Duration
	// Factor is the growth from one delay to the next. 0 means 2. Any other value below 1, or
	// NaN, means 1.
	Factor float64
	// Jitter is the ceiling of what [JitterAdditive] adds.
	Jitter time.Duration
	// MaxDelay caps the delay before jitter, Base included. Zero or less leaves a safety cap
	// near 146 years.
	MaxDelay time.Duration
	// Strategy says how a delay is randomized. An invalid one acts as [JitterFull].
	Strategy JitterStrategy
	// MaxRetries is the number of delays before [Stop]. Zero or less never stops.
	MaxRetries int
}

// Default returns a Config that starts at 250 ms and doubles up to 30 s, with full jitter.
// It never stops by itself.
func Default() Config {
	return Config{Base: 250 * time.Millisecond, Factor: 2, MaxDelay: 30 * time.Second, Strategy: JitterFull}
}

// A JitterStrategy randomizes delays, so that clients that failed together do not return together.
type JitterStrategy int

// Below, d is the capped exponential delay. The last two strategies ignore [Config.Factor].
const (
	// JitterAdditive gives d + [0, Jitter). With no Jitter that is exactly d.
	JitterAdditive JitterStrategy = iota
	// JitterFull gives [0, d).
	JitterFull
	// JitterEqual gives [d/2, d).
	JitterEqual
	// JitterDecorrelated gives [Base, 3 × the previous delay], capped. The first "previous" is Base.
	JitterDecorrelated
	// JitterSlotted gives k × Base as its c-th delay, with k uniform in [0, 2^c − 1] and within
	// the cap, as in Ethernet.
	JitterSlotted
)

var strategyNames = [...]string{"additive", "full", "equal", "decorrelated", "slotted"}

// Valid reports whether s is one of the declared strategies.
func (s JitterStrategy) Valid() bool { return s >= 0 && int(s) < len(strategyNames) }

// String returns the strategy's name, such as "full".
func (s JitterStrategy) String() string {
	if !s.Valid() {
		return "JitterStrategy(" + strconv.Itoa(int(s)) + ")"
	}
	return strategyNames[s]
}
