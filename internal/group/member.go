package group

import (
	"net/url"
	"time"

	"github.com/retry/retry/internal/moment"
	"github.com/retry/retry/internal/origin"
)

const (
	strikesToLeaveOut = 3 // bad attempts in a row

	// An answer is slow if it takes so many times as long as the fastest other member's, and this much more.
	slowFactor, slowMargin = 4, 10 * time.Millisecond

	// A member that is left out gets a probe after an eighth of the time that it has been out.
	probesPerOutage          = 8
	minProbeGap, maxProbeGap = time.Second, 10 * time.Second
)

// A Member is one origin of a group.
type Member struct {
	URL   *url.URL // only a scheme and a host
	group *group

	inFlight int
	answers  int64         // responses so far
	typical  time.Duration // a moving average of the time that it takes to serve an attempt
	strikes  int

	outSince             time.Time // zero unless it is left out
	lastProbe, nextProbe time.Time
	heldUntil            time.Time // by a Retry-After
}

// GroupURL returns a URL that stands for m's whole group.
func (m *Member) GroupURL() *url.URL { return m.group.members[0].URL }

// SharesGroupWith reports whether other, which may be nil, is in m's group.
func (m *Member) SharesGroupWith(other *Member) bool { return other != nil && other.group == m.group }

// Hold steers calls away from m until the time given.
func (m *Member) Hold(until time.Time) {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.heldUntil = moment.Later(m.heldUntil, until)
}

func (m *Member) out() bool { return !m.outSince.IsZero() }

// takeProbe reports whether m is left out and has been due for a call for at least so long.
// If so, the next is put off.
func (m *Member) takeProbe(now time.Time, overdue time.Duration) bool {
	unanswered := m.inFlight > 0 && now.Sub(m.lastProbe) < maxProbeGap
	if !m.out() || now.Before(m.nextProbe.Add(overdue)) || now.Before(m.heldUntil) || unanswered {
		return false
	}
	m.scheduleProbe(now)
	return true
}

func (m *Member) scheduleProbe(now time.Time) {
	m.lastProbe, m.nextProbe = now, now.Add(min(max(now.Sub(m.outSince)/probesPerOutage, minProbeGap), maxProbeGap))
}

// A Trip is one attempt, as its member sees it. The zero Trip counts for nothing.
type Trip struct {
	member        *Member
	answersBefore int64
}

// Begin counts an attempt that is being sent to m, which may be nil.
func (m *Member) Begin() Trip {
	if m == nil {
		return Trip{}
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.inFlight++
	return Trip{member: m, answersBefore: m.answers}
}

// End records the attempt's result, and makes t the zero Trip.
func (t *Trip) End(result origin.Result, took time.Duration, now time.Time) {
	m := t.member
	if t.member = nil; m == nil {
		return
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.inFlight--
	silent := m.answers == t.answersBefore
	if result.Answered() {
		m.answers++
	}
	switch result {
	case origin.Served:
		m.served(took, now)
	case origin.Unreachable:
		m.strike(strikesToLeaveOut, now)
	case origin.Failed, origin.Dropped, origin.Throttled:
		m.strike(1, now)
	case origin.TimedOut:
		if silent {
			m.strike(1, now)
		}
	case origin.Abandoned:
		// With hedging, every attempt at a silent member is canceled. That has to show somehow.
		if others := m.fastestOther(); silent && others > 0 && took > 3*others/2 {
			m.strike(1, now)
		}
	}
}

func (m *Member) served(took time.Duration, now time.Time) {
	if m.typical == 0 || m.out() { // what was known of it is stale
		m.typical = took
	}
	m.typical += (took - m.typical) / 8
	if others := m.fastestOther(); others > 0 && took > slowFactor*others+slowMargin {
		m.strike(1, now)
		return
	}
	m.strikes, m.outSince = 0, time.Time{}
}

// fastestOther returns the least typical time of m's equals that are not left out, or zero.
func (m *Member) fastestOther() (fastest time.Duration) {
	for _, other := range m.group.members {
		if !m.group.ordered && other != m && !other.out() && other.answers > 0 && (fastest == 0 || other.typical < fastest) {
			fastest = max(other.typical, 1)
		}
	}
	return fastest
}

func (m *Member) strike(n int, now time.Time) {
	if m.strikes += n; m.strikes >= strikesToLeaveOut && !m.out() {
		m.outSince = now
		m.scheduleProbe(now)
	}
}
