package upstream

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/retry/retry/internal/upstream/health"
)

const (
	// An attempt is slow once it has taken 1.5 times as long as nine in ten of the latest did.
	samples, samplesPerUpdate = 128, 16
	slowShare, slowFactor     = 0.9, 1.5
	leastSlow                 = 5 * time.Millisecond // below this, the scheduler's delays would be hedged

	// Each attempt earns a share of a copy.
	copiesPerAttempt        = 0.05
	startCopies, mostCopies = 10, 100

	// Copies that keep losing stop, as on a path that is always slow. Each copy costs one credit. A copy
	// that is itself quick earns some, and so by a little does each request for one, to find out if that has changed.
	creditPerWin, creditPerAsk = 3, 0.02
	startCredit, mostCredit    = 2, 10

	quietAfterThrottle = 10 * time.Second // no copy goes for so long after a request for fewer requests
)

// A hedger learns when an attempt at one group is slow, and rations the copies of such attempts.
type hedger struct {
	fixed time.Duration // zero if it is to learn what is slow

	mu         sync.Mutex
	copies     float64 // that may be sent
	credit     float64 // how well copies have done lately; none goes while it is under 1
	quietUntil time.Time

	latencies [samples]time.Duration
	count     int
	learned   time.Duration // zero until there are enough latencies
}

// earn counts an attempt that is not a copy. It returns the time after which that is slow, or zero if that is not known yet.
func (h *hedger) earn() (slowAfter time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.copies = min(h.copies+copiesPerAttempt, mostCopies)
	return cmp.Or(h.fixed, h.learned)
}

// takeCopy reports whether a copy may be sent, and counts it if so.
func (h *hedger) takeCopy(now time.Time) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.credit = min(h.credit+creditPerAsk, mostCredit)
	if h.credit < 1 || h.copies < 1 || now.Before(h.quietUntil) {
		return false
	}
	h.copies--
	h.credit--
	return true
}

// record takes in what came of an attempt that was sent at the time given.
func (h *hedger) record(r Result, isCopy bool, sent, now time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch took, slow := now.Sub(sent), max(h.fixed, h.learned); {
	case r.Class == health.Served:
		if isCopy && took <= slow {
			h.credit += creditPerWin
		}
		h.learn(took)
	case r.Class == health.Canceled && isCopy && took <= slow/2: // it hardly had a chance, so it is not held against others
		h.credit++
	case r.Class == health.Throttled, !r.RetryAt.IsZero():
		h.quietUntil = now.Add(quietAfterThrottle)
	}
}

// learn takes in how long a good answer took.
func (h *hedger) learn(took time.Duration) {
	h.latencies[h.count%samples] = took
	h.count++
	if h.count%samplesPerUpdate != 0 {
		return
	}
	all := h.latencies
	sorted := all[:min(h.count, samples)]
	slices.Sort(sorted)
	h.learned = max(time.Duration(slowFactor*float64(sorted[int(slowShare*float64(len(sorted)))])), leastSlow)
}
