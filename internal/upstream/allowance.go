package upstream

import (
	"cmp"
	"time"

	"github.com/retry/retry/internal/limitheader"
)

// An announcement is only advice. It may be wrong, or its reset may be when a bucket is full, and not when
// that has room. So once announcements have held calls back for firstTrust, one call goes halfway to the reset as a
// test. If it is throttled, they are trusted ten times as long. If a few in a row are accepted, they are ignored.
const (
	firstTrust, longestTrust = 30 * time.Second, time.Hour
	testsToDisprove          = 3
)

// An allowance is how many requests a server has announced that it will accept. Requests are numbered
// from one. The zero value allows any number.
type allowance struct {
	sent, last int64         // the numbers of the last request, and of the last that may go before reset
	reset      time.Duration // when there will be more
	period     time.Duration // from one reset to the next
	size, gain int64         // the most that was ever announced, and what each reset brings

	wasSpent    bool          // at some time since the last request
	held, trust time.Duration // how long it has held calls since a test was last throttled, and how long it may
	longestHold time.Duration // of one call; answers that announce more can end a hold long before the reset
	test        int64         // the number of the request that is testing it; zero if none is
	passed      int           // tests that were accepted in a row
}

// announce takes in q, from the response to request n. Its reset counts from the time given.
func (a *allowance) announce(q limitheader.Quota, n int64, from, now time.Duration) {
	length := min(q.Reset, never)
	a.size, a.trust = max(a.size, int64(q.Remaining)+1), max(a.trust, firstTrust)
	a.gain, a.period = a.size, max(a.period, length)
	if q.Refills {
		a.gain, a.period = 1, length
	}
	if from+length > now || q.Refills { // or else the window is over already
		a.last, a.reset = n+int64(q.Remaining), from+length
		a.wasSpent = a.wasSpent || a.isSpent()
	}
}

// forget lifts the limit until the next announcement.
func (a *allowance) forget() { a.period = 0 }

func (a *allowance) isSpent() bool {
	return a.period > 0 && a.sent >= a.last && a.passed < testsToDisprove
}

// due returns when the next request may go, if the one before went at lastTurn.
func (a *allowance) due(lastTurn time.Duration) time.Duration {
	switch wait := a.reset - lastTurn; {
	case !a.isSpent():
		return 0
	case a.held+wait <= a.trust, wait <= 2*oneWay: // a test of so short a wait would show nothing
		return a.reset
	case a.test == 0:
		return lastTurn + min(wait/2, cmp.Or(a.longestHold/2, a.trust))
	default:
		return lastTurn + min(wait, a.trust)
	}
}

// dueBy is like due for a call that can wait only until limit. If the reset is later, that may be when a bucket is
// full again, so the call waits for one request's share of it. If even that is later, it does not wait.
func (a *allowance) dueBy(limit, lastTurn time.Duration) time.Duration {
	due := a.due(lastTurn)
	if due > max(limit, 0) {
		due = lastTurn + a.period/time.Duration(a.gain)
	}
	if due > limit {
		return 0
	}
	return due
}

// take counts a request, and returns its number.
func (a *allowance) take(lastTurn, now time.Duration) int64 {
	switch {
	case a.isSpent() && a.due(lastTurn) <= now && now < a.reset:
		a.test = a.sent + 1
	case a.wasSpent:
		hold := min(now-lastTurn, a.trust)
		a.held, a.longestHold = a.held+hold, max(a.longestHold, hold)
	}
	if a.period > 0 && now >= a.reset {
		periods := int64((now-a.reset)/a.period) + 1
		a.last = min(a.last+a.gain*min(periods, a.size/a.gain), a.sent+a.size)
		a.reset += time.Duration(periods) * a.period
	}
	a.sent++
	a.wasSpent = a.isSpent()
	return a.sent
}

// answered takes in whether request n was accepted or throttled.
func (a *allowance) answered(n int64, accepted bool) {
	switch {
	case a.test == 0 || n != a.test:
	case accepted:
		a.test, a.passed = 0, a.passed+1
	default:
		a.test, a.passed, a.held, a.trust = 0, 0, 0, min(10*a.trust, longestTrust)
	}
}
