package budget

import "math"

const (
	healthWindow = 300  // the share of successes is an average over about this many attempts
	lossyShare   = 0.45 // above this share an origin is lossy, and not down or overloaded
	deadStreak   = 20   // so many failures in a row mean that it is down, whatever the average says
)

// health is a moving average of how many of an origin's attempts succeed.
type health struct {
	successes, attempts float64 // each counts for less as it gets older
	failuresInARow      int
}

const fade = 1 - 1.0/healthWindow

func (h *health) succeeded(n int64) {
	if n <= 0 {
		return
	}
	kept := math.Pow(fade, float64(n))
	added := (1 - kept) * healthWindow
	*h = health{successes: h.successes*kept + added, attempts: h.attempts*kept + added}
}

func (h *health) failed() {
	*h = health{successes: h.successes * fade, attempts: h.attempts*fade + 1, failuresInARow: h.failuresInARow + 1}
}

// lossy reports whether so many attempts succeed that retries are worth their load.
func (h *health) lossy() bool {
	return h.failuresInARow < deadStreak && h.successes > lossyShare*h.attempts
}
