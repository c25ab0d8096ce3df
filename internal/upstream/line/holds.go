package line

import (
	"math"
	"time"
)

// holds learns the rate of an origin whose refusals have a Retry-After. Each of those stops the whole
// line, so that the line must stay under the limit, and probe it only now and then.
type holds struct {
	run    period        // since the last hold ended
	length time.Duration // of the last hold; zero if there was none

	// Accepted turns a second, over the last few runs and their holds; the best of that; and its rate.
	yield, bestYield, bestRate float64
}

// rateAfter returns the rate to go on with, after a run at rate has ended in a hold.
func (h *holds) rateAfter(rate float64, now time.Time, length time.Duration) float64 {
	h.length = length
	running := max(now.Sub(h.run.since), 0).Seconds()
	cycle := running + length.Seconds()
	yield := max(h.run.turns-1, 1) / cycle

	if h.yield == 0 {
		h.yield = yield
	}
	switch h.yield += (yield - h.yield) / 4; {
	case h.yield > h.bestYield:
		h.bestYield, h.bestRate = h.yield, max(rate, h.bestRate)
	case h.yield < 0.6*h.bestYield: // going slower has not helped, so the refusals may be random
		rate, h.bestYield, h.bestRate = max(rate, h.bestRate), h.yield, 0
		return rate
	}

	// The limit lies between the yield and the rate. The longer the run, the nearer it is to the yield.
	trust := (1 + running/cycle) / 2
	rate = min(math.Pow(yield, trust)*math.Pow(rate, 1-trust), 0.9*rate)
	if length > evidenceAfter {
		return max(rate, 2*yield) // a quota for a long window is best used early in it
	}
	return rate
}

// step returns the factor for the rate after a time with no refusal. Growth starts slowly and gathers
// speed, so that the next hold comes after about ten times the length of the last.
func (h *holds) step(elapsed time.Duration, now time.Time) float64 {
	inHolds := func(d time.Duration) float64 { return d.Seconds() / h.length.Seconds() }
	return min(1+0.004*inHolds(now.Sub(h.run.since))*inHolds(elapsed), 2)
}
