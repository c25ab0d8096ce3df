package line

import (
	"math"
	"time"
)

const (
	startRate, minRate = 50.0, 0.1 // turns a second

	// A review takes place after so many turns, or sooner if so many of them were refused.
	reviewTurns, reviewRefusals = 25, 4

	overLimit = 0.35 // a share this high means that the rate is far too high

	shutAfter = 8 // so many refusals in a row mean that the origin accepts nothing for now

	crawlRate, crawlTestTurns = 5.0, 250 // after so many turns below that rate, the line starts over

	memory = time.Minute // throughput is an average over about this long
)

// A pace learns how many turns a second an origin accepts. It only does arithmetic: time is passed in.
//
// It reviews the rate every few turns. The rate rises if fewer than a few in a hundred were refused,
// and falls if more were. So it stays just above the origin's limit, and follows that as it changes.
type pace struct {
	begun      bool // the origin has refused an attempt
	rate       float64
	leastShare float64 // of the throughput, below which the rate never falls

	period          period  // since the last review
	cleanTurns      float64 // since the last review with a refusal
	crawlTurns      float64
	refusedInARow   int
	lastRefusedTurn time.Time
	doubleUpTo      float64 // below this, the rate doubles at each good review
	starting        bool    // the rate has doubled at every review so far; a few refusals, which may be noise, do not stop it
	high, falling   bool    // the last review found the rate too high; far too high

	noise noise
	holds holds

	throughput               float64 // accepted attempts a second
	throughputAt             time.Time
	acceptTakes, refuseTakes time.Duration // from a turn to its answer
}

// A period is a count of turns since a time.
type period struct {
	since          time.Time
	turns, refused float64
}

func (p *period) add(q period) { p.turns, p.refused = p.turns+q.turns, p.refused+q.refused }

func (p *period) share() float64 { return p.refused / max(p.turns, 1) }

func (p *pace) start(now time.Time) {
	*p = pace{rate: startRate, doubleUpTo: math.Inf(1), starting: true, throughputAt: now}
	p.resumeAt(now)
}

// resumeAt starts the counts afresh, as at the end of a hold.
func (p *pace) resumeAt(at time.Time) { p.period, p.holds.run = period{since: at}, period{since: at} }

func (p *pace) gaveTurn() {
	p.period.turns++
	p.holds.run.turns++
}

// accepted counts n attempts that the origin served, in turn or not.
func (p *pace) accepted(n int64, now time.Time) {
	if d := now.Sub(p.throughputAt); d > 0 {
		p.throughput *= math.Exp(-d.Seconds() / memory.Seconds())
		p.throughputAt = now
	}
	p.throughput += float64(n) / memory.Seconds()
}

// turnAccepted counts the success of an attempt that got its turn at the time given.
func (p *pace) turnAccepted(turn, now time.Time) {
	p.acceptTakes += (now.Sub(turn) - p.acceptTakes) / 4
	if turn.Before(p.lastRefusedTurn) {
		return // old news
	}
	if p.refusedInARow >= shutAfter { // the origin has opened again
		p.rate, p.period = max(p.rate, min(p.doubleUpTo/2, startRate)), period{since: now}
	}
	p.refusedInARow = 0
}

// turnRefused counts the refusal of an attempt that got its turn at the time given.
func (p *pace) turnRefused(turn, now time.Time) {
	p.refuseTakes += (now.Sub(turn) - p.refuseTakes) / 4
	p.refusedInARow++
	p.lastRefusedTurn = turn
	if !p.falling || !turn.Before(p.period.since) { // or else it was sent at a rate that has been cut since
		p.period.refused++
	}
}

// held slows down after a turn was refused with a Retry-After, which holds the line for so long.
func (p *pace) held(now time.Time, length time.Duration) {
	p.rate, p.doubleUpTo, p.starting = max(p.holds.rateAfter(p.rate, now, length), minRate), 0, false
}

// review changes the rate, if enough has happened since the last time.
func (p *pace) review(now time.Time) {
	seen, elapsed := p.period, now.Sub(p.period.since)
	surplus := seen.refused - p.noise.share*seen.turns // the refusals that noise does not explain
	enough := seen.turns >= reviewTurns || surplus >= reviewRefusals || seen.turns >= 2 && elapsed >= time.Second
	if !enough || elapsed < p.feedbackTime() {
		return
	}
	p.period = period{since: now}
	seen.turns = max(seen.turns, seen.refused)
	if p.cleanTurns += seen.turns; seen.refused > 0 {
		p.cleanTurns = 0
	}
	excess := surplus / seen.turns
	used := seen.turns / elapsed.Seconds() // less than the rate, if the line ran empty

	wasFalling := p.falling
	if p.falling = excess > overLimit+2/seen.turns || p.refusedInARow >= reviewRefusals && seen.refused == seen.turns; p.falling {
		p.fall(excess, used, wasFalling)
	} else {
		p.adjust(seen, excess, used, elapsed, now)
	}
	p.rate = max(p.rate, minRate, p.throughput*p.leastShare)
}

// feedbackTime returns how long a rate has to be tried before its refusals have come back.
func (p *pace) feedbackTime() time.Duration {
	if p.refuseTakes == 0 { // no turn has been refused yet
		return min(max(p.acceptTakes, 50*time.Millisecond), time.Second)
	}
	return 3 * p.refuseTakes
}

// fall cuts the rate, after a review that found it far too high.
func (p *pace) fall(excess, used float64, again bool) {
	if p.starting = false; again || excess > 2*overLimit { // once may be chance
		p.noise = noise{}
	}
	if p.rate = min(p.rate, used); !again {
		p.doubleUpTo = p.rate / 2 // if it has to fall much further, as until a window ends, it can come back fast
	}
	p.rate *= max(1-excess, 0.5)
	if p.refusedInARow >= shutAfter && excess > 2*overLimit {
		p.rate /= 4
	}
}

// tolerance returns the share of refusals at which a rate settles. It is higher for a slow line, so
// that clients with one quota tend to equal shares.
func tolerance(rate float64) float64 { return min(0.047+0.15/math.Sqrt(rate), 0.3) }

// adjust moves the rate, after any other review.
func (p *pace) adjust(seen period, excess, used float64, elapsed time.Duration, now time.Time) {
	tolerance := tolerance(p.rate)
	wasHigh := p.high
	p.starting = p.starting && p.rate < 2*used
	if p.high = excess > 2*tolerance+p.noise.share/2 && !p.starting; p.high && wasHigh { // once may be chance
		p.doubleUpTo, p.noise.share = 0, 0
	}
	ceiling := p.doubleUpTo
	if seen.refused == 0 && p.leastShare == 0 {
		// First attempts that go past the line have shown what the origin can take, and may have stopped.
		p.rate, ceiling = max(p.rate, used), max(ceiling, p.throughput/2)
	}

	var factor float64
	switch {
	case p.rate < ceiling && !p.high:
		factor = 1.1 * ceiling / p.rate
	case p.holds.length > 0 && seen.refused == 0:
		factor = p.holds.step(elapsed, now)
	default:
		weight := min(seen.turns*tolerance, 1) // a few turns say little
		factor = 1 + weight*(tolerance*p.haste(tolerance)-excess)
	}
	p.rate = min(p.rate*min(factor, 2), max(p.rate, 4*used)) // a rate that is not being used is not being tested

	p.suspectNoise(seen, used)
}

// haste returns how many times faster than usual the rate should rise. The more refusals were due and
// did not come, the likelier it is that the limit has risen. A slow line has fewer turns to go by.
func (p *pace) haste(tolerance float64) float64 {
	slowness := math.Pow(11.3*tolerance, 2.2) // 1 at about 13 turns a second
	return max(p.cleanTurns*tolerance*slowness-0.5, 1)
}

// suspectNoise makes the rate double again, if it may have been brought down by random refusals.
func (p *pace) suspectNoise(seen period, used float64) {
	if p.noise.check(min(p.rate, used), seen) {
		p.rate, p.doubleUpTo, p.high = p.noise.peak, math.Inf(1), false
	}
	// That check can miss, so a crawl is also put to the test now and then.
	if p.crawlTurns += seen.turns; p.rate > crawlRate {
		p.crawlTurns = 0
	} else if p.crawlTurns >= crawlTestTurns {
		p.crawlTurns, p.doubleUpTo, p.starting = 0, math.Inf(1), true
	}
}
