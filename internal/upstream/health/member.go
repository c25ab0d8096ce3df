package health

import (
	"time"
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
	// Runs of bad attempts. One failure to connect, or one cut, also ejects a member.
	failuresToEject, failuresToOpen = 3, 20
	strikesToPoor                   = 3

	// An attempt has counted as served before its body is cut, so cuts form no run. One counts as a long one.
	strikesPerCut = 6

	// An answer is slow if it takes so many times as long as most other members need, and this much more.
	slowFactor, slowMargin = 4, 10 * time.Millisecond

	blip = time.Second // calls wait out an outage that is shorter than this

	// A member that is not Up rests between probes, for a share of the time that it has been so.
	// It rests longer if other members can serve meanwhile.
	restAlone, restAmongOthers = 20, 6
	longestRest                = 10 * time.Second
	mostRounds                 = 16 // of calls to the other members, that it sits out; they double with each bad probe
)

// ShortestRest is the least time between two probes of a member.
const ShortestRest = 100 * time.Millisecond

// A Member is one endpoint of a Group, and its health. The group's mutex guards its fields.
type Member[T any] struct {
	Value T // what the member stands for; it never changes
	group *Group[T]

	load     int  // attempts that wait for it, or are in flight
	inFlight int  // those of them that have been sent
	strikes  int  // attempts in a row that did not serve their call well, for any reason
	failures int  // attempts in a row that failed
	severe   bool // the last of them was Unreachable or Cut

	badSince    time.Time // when the first bad attempt of the run was sent
	lastFailure time.Time // when the last attempt that failed was sent
	lastAnswer  time.Time
	latency     time.Duration // of its quicker answers

	restingSince time.Time // when it was last picked, or last failed
	lastPick     int       // the group's count of picks, when it was last picked
}

func (m *Member[T]) state() State {
	switch {
	case m.failures >= failuresToOpen && m.group.Breaker:
		return Down
	case m.failures >= failuresToEject, m.failures > 0 && m.severe:
		return Ejected
	case m.strikes >= strikesToPoor:
		return Poor
	}
	return Up
}

// Status returns how far m is trusted, and how many attempts wait for it or are in flight there.
func (m *Member[T]) Status() (_ State, load int) {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	return m.state(), m.load
}

// LeftOut reports whether m gets only probes, as others can serve. A Poor one must have been so for a while,
// since a few 404s in a row are common.
func (m *Member[T]) LeftOut() bool {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.members) > 1 && (m.state() > Poor || m.strikes >= 2*strikesToPoor && !g.mostArePoor())
}

// hasRested reports whether m has had no call for a share of the time that it has been bad.
func (m *Member[T]) hasRested(now time.Time, shares time.Duration) bool {
	return now.Sub(m.restingSince) >= min(max(now.Sub(m.badSince)/shares, ShortestRest), longestRest)
}

// dueForProbe reports whether m, which is not Up, should be given a call that another member could have.
// Its rest is measured in calls too, or a client that makes few would send them all there.
func (m *Member[T]) dueForProbe(now time.Time) bool {
	rounds := min(1<<min(max(m.strikes-2, 0), 10), mostRounds)
	answered := m.load == 0 || now.Sub(m.restingSince) >= longestRest
	return m.group.picks-m.lastPick >= rounds*len(m.group.members) && answered && m.hasRested(now, restAmongOthers)
}

// downForLong reports whether m is Down, and for more than a blip. Failures often come back sooner than
// successes, so they must also outnumber the attempts that are still under way.
func (m *Member[T]) downForLong() bool {
	return m.state() == Down && m.lastFailure.Sub(m.badSince) >= blip && m.failures >= m.inFlight
}

// Record takes in the class of an attempt that was sent at the time given.
func (m *Member[T]) Record(class Class, sent, now time.Time) {
	g, took := m.group, now.Sub(sent)
	g.mu.Lock()
	defer g.mu.Unlock()
	// An attempt that got no answer may just have asked for something slow. It counts only if the
	// member has answered nobody meanwhile, though it had the time.
	if class <= Canceled || class == TimedOut && (m.lastAnswer.After(sent) || took < m.latency) {
		return
	}
	if class >= Served && class <= Failed {
		m.lastAnswer = now
	}
	g.count(class)
	switch {
	case class != Served || g.isSlow(m, took):
		m.strikes++
		if m.strikes == 1 {
			m.badSince = sent
		}
	case !sent.Before(m.badSince): // or else it is older news than the strikes
		m.strikes = 0
	}
	switch {
	case class >= Failed:
		m.fail(class, sent, now)
	case class != Outrun:
		m.failures = 0
	}
	if class == Served {
		m.learnLatency(took)
	}
}

func (m *Member[T]) fail(class Class, sent, now time.Time) {
	// A failure of a request that was sent long ago, such as a long poll, does not show when this trouble began.
	m.failures++
	if m.failures == 1 || m.failures <= failuresToOpen && sent.Sub(m.lastFailure) > longestRest {
		m.badSince = sent
	}
	if class == Cut {
		m.strikes = max(m.strikes, strikesPerCut)
	}
	m.lastFailure, m.restingSince, m.severe = sent, now, class == Unreachable || class == Cut
}

// learnLatency follows a quick answer at once and a slow one by little, so that a slow path hardly shows.
func (m *Member[T]) learnLatency(took time.Duration) {
	switch {
	case m.latency == 0:
		m.latency = max(took, 1)
	case took < m.latency:
		m.latency -= (m.latency - took) / 2
	default:
		m.latency += min(took-m.latency, m.latency+time.Millisecond) / 4
	}
}
