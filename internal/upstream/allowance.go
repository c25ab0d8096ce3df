package upstream

import (
	"time"

	"github.com/retry/retry/internal/limitheader"
)

// Announcements may be wrong. So once they have held calls back for this long, with no refusal to bear
// them out, calls start to go past. If one is refused, they are trusted ten times as long.
const firstTrust, longestTrust = time.Minute, time.Hour

// An allowance is how many requests a server has announced that it will accept. Requests are numbered
// from one. The zero value allows any number.
type allowance struct {
	sent, last int64         // the numbers of the last request, and of the last that may go before reset
	reset      time.Duration // when there will be more
	period     time.Duration // from one reset to the next
	size, gain int64         // the most that was ever announced, and what each reset brings

	spent       bool          // the last request left none
	held, trust time.Duration // how long it has held calls since the last refusal, and how long it may
	overdrafts  int           // requests that have gone past it since then
}

// announce takes in q, from the response to request n. Its reset counts from the time given.
func (a *allowance) announce(q limitheader.Quota, n int64, from, now time.Duration) {
	length := min(q.Reset, never)
	a.size, a.trust = max(a.size, int64(q.Remaining)+1), max(a.trust, firstTrust)
	if a.gain, a.period = a.size, max(a.period, length); q.Refills {
		a.gain, a.period = 1, length
	}
	if from+length > now || q.Refills { // or else the window is over already
		a.last, a.reset = n+int64(q.Remaining), from+length
		a.spent = a.spent || a.sent >= a.last
	}
}

// due returns when the next request may go, if the one before went at lastTurn.
func (a *allowance) due(lastTurn time.Duration) time.Duration {
	if a.period == 0 || a.sent < a.last {
		return 0
	}
	// Requests that go past come ever closer together, until one is refused.
	return min(a.reset, lastTurn+max(a.trust-a.held, oneWay/time.Duration(a.overdrafts+1)))
}

// take counts a request, and returns its number.
func (a *allowance) take(lastTurn, now time.Duration) int64 {
	if a.spent {
		a.held += now - lastTurn
	}
	if a.held >= a.trust && a.sent >= a.last && now < a.reset {
		a.overdrafts++
	}
	if a.period > 0 && now >= a.reset {
		periods := int64((now-a.reset)/a.period) + 1
		a.last = min(a.last+a.gain*min(periods, a.size/a.gain), a.sent+a.size)
		a.reset += time.Duration(periods) * a.period
	}
	a.sent++
	a.spent = a.period > 0 && a.sent >= a.last
	return a.sent
}

// refused notes that the limit is real.
func (a *allowance) refused() {
	if a.overdrafts > 0 {
		a.trust = min(10*a.trust, longestTrust)
	}
	a.held, a.overdrafts = 0, 0
}
