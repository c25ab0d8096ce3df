package upstream

import "time"

// These numbers were tuned together on jobs drawn at random, and checked on other draws.
const (
	startRate, leastRate = 16.0, 0.125 // turns a second
	leastOfThroughput    = 0.04        // so that a queue soon notices when a closed window opens
	mostOfThroughput     = 4           // so that a burst which a server allows is not taken for its rate

	searchRise = 0.065    // for each turn
	overLimit  = 0.42     // a share of throttled turns that ends a search
	shareFade  = 1.0 / 16 // that share is of about the last 16 turns
	overshoot  = 1.6      // how far a search has passed the limit by then

	leastRise, mostRise = 0.004, 0.1 // for each turn
	riseAfter           = 9          // turns with none throttled, after which the rise has doubled
	cut, cutPerRepeat   = 0.18, 0.1

	closedAfter = 7   // throttled turns in a row, which show that the server accepts nothing for now
	collapse    = 2.5 // a rate that has fallen so far from where a search ended is searched again

	// The answer to a change of rate comes only after a delay. At most so many turns count in that time.
	turnsPerDelay = 5.0
	leastDelay    = 20 * time.Millisecond
	pauseDelay    = 2 * time.Second // a pause counts as this much delay

	throughputFade = 1 - 1.0/250 // throughput is an average over about 250 accepted calls
	recovery       = 1.4         // for each of those, while the rate is below its target
)

// A pace learns how many turns a second a server accepts. It only does arithmetic: the time is passed in.
//
// It starts with a search, in which the rate rises quickly until about four turns in ten are throttled.
// Random 429s are seldom so many, and so do not slow it. From then on it follows the limit: each
// 429 cuts the rate, and each turn raises it, by more the longer no 429 has come. It searches
// again when a server that had stopped accepting starts, and when the rate has collapsed.
//
// The zero value has no rate, and sets no limit.
type pace struct {
	share     float64 // how much of the throughput goes through the queue; it never changes
	rate      float64
	searching bool
	found     float64 // the rate at which the last search ended

	throttledShare  float64
	throttledInARow float64
	cleanTurns      float64       // since the last throttled turn
	delay           time.Duration // from the last throttled turn to its answer
	pauses          bool          // that answer paused the queue
	mayBeOutage     bool          // it was a 503 or the like, and not a 429

	accepts, seconds float64 // their ratio is the throughput
	lastAccept       time.Duration
}

// throughput returns how many calls a second the server has lately accepted.
func (p *pace) throughput() float64 { return p.accepts / max(p.seconds, 1) }

// weight returns how much one turn counts, if the effect of a change takes so long to show.
func (p *pace) weight(delay time.Duration) float64 {
	return 1 / max(1, p.rate*max(delay, leastDelay).Seconds()/turnsPerDelay)
}

// turn counts a turn. Only one that the rate held back can show that the rate is too low.
func (p *pace) turn(heldBack bool) {
	weight := p.weight(p.delay)
	p.throttledShare *= 1 - shareFade*weight
	switch {
	case !heldBack, p.rate > mostOfThroughput*max(p.throughput(), startRate):
	case p.searching:
		p.rate *= 1 + searchRise*weight
	default:
		// A 429 that pauses the queue costs more than one request, so the rate passes the throughput more slowly.
		// But after an outage, the throughput says nothing of a limit.
		caution := 1.0
		if p.pauses && !p.mayBeOutage && p.rate > p.throughput() {
			caution = p.weight(p.delay+pauseDelay) / weight
		}
		p.cleanTurns += caution
		p.rate *= 1 + weight*caution*min(leastRise*(1+p.cleanTurns*p.cleanTurns/(riseAfter*riseAfter)), mostRise)
	}
}

// accepted counts a call that the server accepted.
func (p *pace) accepted(now time.Duration) {
	p.accepts, p.seconds = throughputFade*(p.accepts+1), throughputFade*(p.seconds+(now-p.lastAccept).Seconds())
	p.rate = max(p.rate, min(recovery*p.rate, p.share*p.throughput()))
	collapsed := p.rate < p.found/collapse && p.throttledShare < overLimit && !p.pauses
	if p.throttledInARow >= closedAfter || collapsed {
		p.searching = true
	}
	p.lastAccept, p.throttledInARow = now, 0
}

// start sets a first rate, if there is none.
func (p *pace) start() {
	if p.rate == 0 {
		p.rate, p.searching = startRate, true
	}
}

// throttled counts a turn that was throttled after a delay.
func (p *pace) throttled(delay time.Duration, pauses bool) {
	p.delay, p.pauses, p.cleanTurns = delay, pauses, 0
	weight := p.weight(delay)
	p.throttledShare += shareFade * weight
	p.throttledInARow++
	if p.searching {
		if p.throttledShare < overLimit && !pauses {
			return
		}
		p.searching, p.rate = false, p.rate/overshoot
		p.found = min(p.rate, overshoot*p.throughput())
	}
	if pauses && p.throttledInARow > 1 { // the server has accepted nothing since its last pause, so the rate is not the cause
		return
	}
	p.rate /= 1 + weight*(cut+cutPerRepeat*min(p.throttledInARow-1, closedAfter))
	p.rate = max(p.rate, leastRate, leastOfThroughput*p.throughput())
}
