// Package hedge learns when an attempt is slow, and rations the copies that are sent of such attempts.
package hedge

import (
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/retry/retry/internal/moment"
	"github.com/retry/retry/internal/origin"
)

const (
	// An attempt is slow once it has taken 1.5 times as long as nine in ten of the latest did.
	samples, samplesPerUpdate = 128, 16
	slowShare, slowFactor     = 0.9, 1.5
	leastSlow                 = 5 * time.Millisecond // below this, the scheduler's delays would be hedged

	// Each attempt earns a share of a copy.
	copiesPerAttempt        = 0.05
	startCopies, mostCopies = 10, 100

	throttledFor = 10 * time.Second // at least, after the origin has asked for fewer requests
)

// A Hedger has a Ledger for each origin. It is safe for concurrent use.
type Hedger struct {
	After   time.Duration // a fixed time after which an attempt is slow; zero to learn it
	ledgers origin.Table[Ledger]
}

// A Ledger is what is known of one origin.
type Ledger struct {
	mu             sync.Mutex
	earned         float64 // copies, less those that were sent
	throttledUntil time.Time

	latest [samples]time.Duration
	count  int
	slow   time.Duration // zero until it is learned
}

// Ledger returns that of u's origin.
func (h *Hedger) Ledger(u *url.URL) *Ledger { return &h.ledgers.Add(u, (*Ledger).worth).Value }

func (l *Ledger) worth() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return float64(min(l.count, samples))
}

// Slow returns the time after which an attempt at l's origin is slow, or zero if that is not known yet.
func (h *Hedger) Slow(l *Ledger) time.Duration {
	if h.After > 0 {
		return h.After
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.slow
}

// Earn counts an attempt that is not a copy.
func (l *Ledger) Earn() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.earned = min(l.earned+copiesPerAttempt, mostCopies-startCopies)
}

// Served records how long an attempt took, from its first copy to the response that won.
func (l *Ledger) Served(took time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.latest[l.count%samples] = took
	if l.count++; l.count%samplesPerUpdate != 0 {
		return
	}
	all := l.latest
	sorted := all[:min(l.count, samples)]
	slices.Sort(sorted)
	l.slow = max(time.Duration(slowFactor*float64(sorted[int(slowShare*float64(len(sorted)))])), leastSlow)
}

// Throttled records that the origin has asked for fewer requests, and perhaps for a wait.
func (l *Ledger) Throttled(now time.Time, wait time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.throttledUntil = moment.Later(l.throttledUntil, now.Add(max(wait, throttledFor)))
}

// TakeCopy reports whether a copy may be sent, and counts it if so.
func (l *Ledger) TakeCopy(now time.Time) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.earned+startCopies < 1 || now.Before(l.throttledUntil) {
		return false
	}
	l.earned--
	return true
}
