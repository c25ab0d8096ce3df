package health

import (
	"sync/atomic"
	"time"
)

// A Class is what one attempt showed of its endpoint.
type Class int

// The classes of an attempt.
const (
	NotSent     Class = iota // it never reached the endpoint, and so shows nothing
	Canceled                 // its caller left, or it failed for a reason of its own
	Served                   // a status under 400
	Rejected                 // any other status that needs no retry
	Refused                  // a status that means "slower"
	Failed                   // 408 or 5xx
	Dropped                  // any other transient failure
	Unreachable              // a failure to connect
	TimedOut                 // no response within its deadline or timeout
	Outrun                   // a hedged copy that was sent later has won
	Cut                      // it was served, and then its body broke off
)

// A State is how far a member is trusted. Each is worse than the one before.
type State int

// The states of a member.
const (
	Up      State = iota
	Poor          // it is slow, or its answers are errors that need no retry
	Ejected       // it keeps failing
	Down          // it has failed for so long that its breaker is open
)

const (
	// Runs of bad attempts. A failure to connect and a cut count as enough to eject.
	failuresToReconnect, failuresToEject, failuresToOpen = 2, 3, 20
	strikesToPoor                                        = 3

	// An answer is slow if it takes so many times as long as is usual in the group, and this much more.
	slowFactor, slowMargin = 4, 10 * time.Millisecond

	// An outage that is shorter than this is a blip, which calls wait out.
	blip = time.Second

	// A member that is not Up gets a probe after a twentieth of the time that it has been so.
	probesPerOutage, trialsPerOutage = 20, 6
	mostRounds                       = 20
	maxProbeGap                      = 10 * time.Second
)

// ProbeGap is the least time between two probes of a member.
const ProbeGap = 100 * time.Millisecond

// A Member is one endpoint of a Group, and its health. The group's mutex guards its fields.
type Member[T comparable] struct {
	Value T // what the member stands for; it never changes
	group *Group[T]

	load     int          // attempts that wait for it, or are in flight
	failures atomic.Int64 // attempts in a row that failed
	suspects int          // those of them that left their connection open
	severe   bool         // the last of them was Unreachable or Cut
	strikes  int          // attempts in a row that did not serve their call well, for any reason

	badSince, lastFailure time.Time // when the first strike and the last failure were sent
	lastAnswer            time.Time
	latency               time.Duration // a moving average, of the attempts that it served

	restingSince  time.Time // when it was last picked, or last failed
	lastReconnect time.Time
	lastCall      int // the group's count of calls when it was last picked
}

func (m *Member[T]) state() State {
	switch failures := m.failures.Load(); {
	case failures >= failuresToOpen && m.group.Breaker:
		return Down
	case failures >= failuresToEject, failures > 0 && m.severe:
		return Ejected
	case m.strikes >= strikesToPoor:
		return Poor
	}
	return Up
}

// State returns how far m is trusted.
func (m *Member[T]) State() State {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	return m.state()
}

// Failing reports whether m's last few attempts have all failed. It takes no lock.
func (m *Member[T]) Failing() bool { return m.failures.Load() >= failuresToReconnect }

// Succeeded ends a run of failures, for an attempt that had no Lease. It takes no lock.
func (m *Member[T]) Succeeded() {
	if m.failures.Load() != 0 {
		m.failures.Store(0)
	}
}

// dueForProbe reports whether m, which is Down, may be given one call since no other member can have that.
func (m *Member[T]) dueForProbe(now time.Time) bool { return m.hasRested(now, probesPerOutage) }

// dueForTrial reports whether m, which is not Up, should be given one call that another could have.
// Its rest is measured in calls too, or a client that makes few would send them all there.
func (m *Member[T]) dueForTrial(now time.Time) bool {
	calls := min(1<<min(m.strikes/2, 10), mostRounds*len(m.group.members))
	return m.group.calls-m.lastCall >= calls && m.hasRested(now, trialsPerOutage) && (m.load == 0 || now.Sub(m.restingSince) >= maxProbeGap)
}

// hasRested reports whether m has had no call for a share of the time that it has been bad.
func (m *Member[T]) hasRested(now time.Time, shares time.Duration) bool {
	return now.Sub(m.restingSince) >= min(max(now.Sub(m.badSince)/shares, ProbeGap), maxProbeGap)
}

// downForLong reports whether m is Down, and that is more than a blip. Failures often come back sooner
// than successes, so they must also outnumber the attempts that are still under way.
func (m *Member[T]) downForLong() bool {
	return m.state() == Down && m.lastFailure.Sub(m.badSince) >= blip && int(m.failures.Load()) >= m.load
}

// Record takes in the class of an attempt that was sent at the time given.
func (m *Member[T]) Record(class Class, sent, now time.Time) {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	// An attempt that got no answer may just have asked for something slow. It counts only if the
	// member has answered nobody meanwhile, though it had the time.
	took := now.Sub(sent)
	silent := !m.lastAnswer.After(sent) && took >= m.latency

	switch class {
	case Served:
		m.failures.Store(0)
		if m.lastAnswer = now; m.isSlow(took) {
			m.strike(sent)
		} else {
			m.strikes = 0
		}
		m.learnLatency(took)
	case Rejected, Refused:
		m.failures.Store(0)
		m.lastAnswer = now
		m.strike(sent)
	case Failed:
		m.lastAnswer = now
		m.fail(class, sent, now)
	case Dropped, Unreachable, Cut:
		m.fail(class, sent, now)
	case TimedOut:
		if silent {
			m.fail(class, sent, now)
		}
	case Outrun:
		m.strike(sent)
	case NotSent, Canceled:
	}
}

func (m *Member[T]) strike(sent time.Time) {
	if m.strikes++; m.strikes == 1 {
		m.badSince = sent
	}
}

func (m *Member[T]) fail(class Class, sent, now time.Time) {
	if m.strike(sent); m.failures.Add(1) == 1 {
		m.badSince, m.suspects = sent, 0
	}
	if class == Failed || class == TimedOut {
		m.suspects++
	}
	m.lastFailure, m.restingSince, m.severe = sent, now, class == Unreachable || class == Cut
}

func (m *Member[T]) learnLatency(took time.Duration) {
	if m.latency == 0 {
		m.latency = took
	}
	m.latency += (took - m.latency) / 8
}

// isSlow compares an answer's time with that of the fastest other member.
func (m *Member[T]) isSlow(took time.Duration) bool {
	for _, other := range m.group.members {
		if !m.group.Ordered && other != m && other.latency > 0 && other.state() == Up && took > slowFactor*other.latency+slowMargin {
			return true
		}
	}
	return false
}

// Load returns how many attempts wait for m, or are in flight there.
func (m *Member[T]) Load() int {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	return m.load
}
