package line

// noise finds the share of attempts that an origin refuses at any rate. Without it, random refusals
// that are more common than the tolerance would bring the rate down to a crawl.
//
// What it finds is a guess. If that is wrong, the next reviews find the rate too high, and drop it.
type noise struct {
	share       float64
	peak        float64 // the highest rate lately
	near, below period  // the turns given since, at over half of that rate and under
	looks       int     // how often below has looked like noise
}

// check takes a review of turns that were given at rate. It reports whether the rate has fallen a long
// way from the peak, with refusals no rarer for it. Clients that share a quota see the same while they
// all slow down from startRate, so the peak must be well above that, and it looks twice.
func (n *noise) check(rate float64, seen period) (found bool) {
	n.share *= 1 - seen.turns/20_000
	switch {
	case rate >= n.peak:
		*n = noise{share: n.share, peak: rate}
		return false
	case rate > n.peak/2:
		n.near.add(seen)
		n.below = period{}
		return false
	}
	if n.below.add(seen); n.below.turns < 3*reviewTurns {
		return false
	}
	share := n.below.share()
	n.below = period{}
	switch n.looks++; {
	case share < n.share+tolerance(n.peak) || n.peak < 2*startRate:
		*n = noise{share: n.share, peak: rate}
	case n.looks == 2:
		if found = n.near.share() < 2*share; found {
			*n = noise{share: min(share, overLimit), peak: n.peak}
		} else {
			*n = noise{share: n.share, peak: rate}
		}
	}
	return found
}
