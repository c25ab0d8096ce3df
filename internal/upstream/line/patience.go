package line

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A line's rate is taken as evidence of who will wait too long only after so long at work.
	// Even then it is doubled, since sending a call away cannot be undone.
	evidenceAfter = 5 * time.Second
	optimism      = 2

	// An origin that refuses everything may soon accept again, as when its quota is for each minute.
	// So for hopeFor after its last success, a line may always give gentleRate turns a second.
	hopeFor    = 75 * time.Second
	gentleRate = 8.0

	sweepEvery = time.Second            // how often all tickets are looked at, at most
	holdStep   = 100 * time.Millisecond // or at once, if a hold has grown by this much
)

// patience is what a line knows about how long its members can and will have to wait.
type patience struct {
	began        time.Time
	lastAccept   time.Time // zero if the origin has accepted nothing since the line began
	firstHoldEnd time.Time // of the first hold since then
	busySince    time.Time // the first turn since the line was last empty

	soonestLimit         time.Time // no member's firmLimit is before this
	lastSweep, sweptHold time.Time
}

func (p *patience) noteLimit(limit time.Time) {
	if p.soonestLimit.IsZero() || limit.Before(p.soonestLimit) {
		p.soonestLimit = limit
	}
}

// waitsWhileAccepted reports whether Patience counts from the origin's last accepted attempt.
func (l *line) waitsWhileAccepted() bool { return l.rules.Paces && !l.patience.lastAccept.IsZero() }

// rate returns the turns to give each second. That is the learned rate, unless members would run out
// of patience at that rate. They then get their turns in time, as far as the origin can bear it.
func (l *line) rate(now time.Time) float64 {
	if l.waitsWhileAccepted() || l.ready.Len() == 0 {
		return l.pace.rate
	}
	timeLeft := l.patienceLimit(l.ready.first()).Sub(l.lastTurn).Seconds()
	needed := float64(l.ready.Len()+1) / max(0.9*timeLeft, 0.001)
	return max(l.pace.rate, min(needed, l.bearableRate(now)))
}

func (l *line) bearableRate(now time.Time) float64 {
	if now.Sub(Later(l.patience.lastAccept, l.patience.began)) > hopeFor {
		return 0
	}
	return max(gentleRate, l.pace.throughput)
}

// limit returns the last moment for t's turn, if nothing changes.
func (l *line) limit(t *Ticket) time.Time {
	if !l.pace.begun {
		return l.callersLimit(t) // only a hold counts against Patience; see prospects
	}
	return Earlier(l.callersLimit(t), l.patienceLimit(t))
}

// patienceLimit returns when the line will have added t's Patience to its wait.
func (l *line) patienceLimit(t *Ticket) time.Time {
	from := t.NotBefore
	if l.rules.Paces {
		from = Later(from, l.patience.firstHoldEnd)
	}
	if l.waitsWhileAccepted() {
		// A quota for each minute accepts nothing for almost that long, and then the line has to find that out.
		from = Later(from, l.patience.lastAccept.Add(t.Patience/4))
	}
	return from.Add(t.Patience)
}

// firmLimit is like limit, but leaves out what the origin's next success would put off.
func (l *line) firmLimit(t *Ticket) time.Time {
	if l.waitsWhileAccepted() {
		return l.callersLimit(t)
	}
	return l.limit(t)
}

// callersLimit returns the last moment for a turn that leaves the attempt time to be answered.
func (l *line) callersLimit(t *Ticket) time.Time {
	if t.Deadline.IsZero() {
		return t.Latest
	}
	half := t.Deadline.Sub(Later(t.NotBefore, l.heldUntil)) / 2
	return Earlier(t.Latest, t.Deadline.Add(-min(half, max(time.Second, 2*l.pace.acceptTakes))))
}

// prospects returns waiting if t, with so many ahead of it, may yet get its turn in time.
func (l *line) prospects(t *Ticket, ahead int, now time.Time) Verdict {
	heldFrom := t.joined
	if l.rules.Paces {
		heldFrom = now
	}
	if l.heldUntil.After(Later(now, t.NotBefore)) && (l.heldUntil.After(l.limit(t)) || l.heldUntil.Sub(heldFrom) > t.Patience) {
		return TooSlow
	}
	if ahead > 0 && l.soonestTurn(ahead, now).After(l.firmLimit(t)) {
		return l.whySlow()
	}
	return waiting
}

// soonestTurn returns a hopeful guess at the turn of a ticket with so many ahead of it.
// It is zero if the line has not been at work for long enough to tell.
func (l *line) soonestTurn(ahead int, now time.Time) time.Time {
	if since := l.patience.busySince; !l.pace.begun || since.IsZero() || now.Sub(since) < evidenceAfter {
		return time.Time{}
	}
	rate := l.pace.rate
	if !l.rules.Paces || l.acceptsInARow == 0 {
		rate = max(rate, gentleRate, l.pace.throughput)
	}
	return Later(now, l.heldUntil).Add(time.Duration(float64(ahead) / (optimism * rate) * float64(time.Second)))
}

func (l *line) whySlow() Verdict {
	if l.shortOfToll {
		return NoToll
	}
	return TooSlow
}

// lastChance decides a ticket that has reached its limit. A line with no rate only spreads its
// members out after a hold, which is no reason to fail one.
func (l *line) lastChance(t *Ticket, now time.Time) Verdict {
	if !l.pace.begun && !l.heldUntil.After(now) && t.Toll == nil {
		return Go
	}
	return l.whySlow()
}

// sendAwayHopeless decides the tickets whose turn cannot come in time. It looks at them only if
// there may be one, so that a turn costs no more in a long line.
func (l *line) sendAwayHopeless(now time.Time) {
	p := &l.patience
	holdGrew := l.heldUntil.Sub(p.sweptHold) > holdStep
	tooLong := now.Sub(p.lastSweep) >= sweepEvery && l.soonestTurn(l.members(), now).After(p.soonestLimit)
	if !holdGrew && !tooLong {
		return
	}
	p.lastSweep, p.sweptHold, p.soonestLimit = now, l.heldUntil, time.Time{}
	tickets := slices.Concat(l.ready.tickets, l.resting.tickets)
	slices.SortFunc(tickets, func(a, b *Ticket) int { return cmp.Compare(a.number, b.number) })
	ahead := 0
	for _, t := range tickets {
		if verdict := l.prospects(t, ahead, now); verdict != waiting {
			l.decide(t, verdict, now)
			continue
		}
		p.noteLimit(l.firmLimit(t))
		if t.queue == &l.ready {
			ahead++
		}
	}
}
