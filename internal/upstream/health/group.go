// Package health keeps the health of endpoints, and chooses among those that can serve the same requests.
//
// An attempt goes to the member with the least load, and equals take turns. A member whose last few
// attempts were bad is left out, and gets one call after each rest until that goes well. Its breaker is
// a higher threshold on the same run of failures. The package reads no clock: the time is passed in.
package health

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// enoughToCompare is how many good members are looked at, so that a large group costs no more than a small one.
const enoughToCompare = 8

// A Group is endpoints that can serve the same requests. An endpoint that stands alone is a group of
// one. A Group is safe for concurrent use, once its exported fields are set.
type Group[T any] struct {
	Ordered bool // earlier members are preferred; otherwise they are equals
	Breaker bool // a member that keeps failing gets only probes, even if no other can serve

	mu       sync.Mutex
	members  []*Member[T]
	picks    int // so far
	next     int // where the search for a member starts, so that equals take turns
	failures int // transient ones in a row, at any member
}

// Add makes a new member for value.
func (g *Group[T]) Add(value T) *Member[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := &Member[T]{Value: value, group: g}
	g.members = append(g.members, m)
	return m
}

// Remove takes m out of the group. Its leases can still be released.
func (g *Group[T]) Remove(m *Member[T]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = slices.DeleteFunc(g.members, func(other *Member[T]) bool { return other == m })
}

// count keeps the group's run of failures. If all members were failing and one is back, so the others
// probably are, and they need not sit out their calls.
func (g *Group[T]) count(class Class) {
	if class.Transient() {
		g.failures++
		return
	}
	if g.failures >= failuresToEject*len(g.members) {
		g.picks += mostRounds * len(g.members)
	}
	g.failures = 0
}

// at returns the ith member from where the search starts.
func (g *Group[T]) at(i int) *Member[T] { return g.members[(g.next+i)%len(g.members)] }

// isSlow reports whether an answer from m took far longer than most of its equals need.
func (g *Group[T]) isSlow(m *Member[T], took time.Duration) bool {
	votes := 0
	for i := 0; i < min(len(g.members), enoughToCompare) && !g.Ordered; i++ {
		switch other := g.at(i); {
		case other == m || other.latency == 0:
		case took > slowFactor*other.latency+slowMargin:
			votes++
		default:
			votes--
		}
	}
	return votes > 0
}

// mostArePoor reports whether being Poor tells nothing, as when all get a slow path or many 404s.
func (g *Group[T]) mostArePoor() bool {
	poor, compared := 0, min(len(g.members), 2*enoughToCompare)
	for i := range compared {
		if g.at(i).state() == Poor {
			poor++
		}
	}
	return 2*poor > compared
}

// A Cost is what one call has against a member, besides its health.
type Cost struct {
	Excluded bool          // the call cannot go there
	TooLate  bool          // it would have to wait longer than it may
	Pause    time.Duration // what is left of the member's Retry-After
	Tried    int           // zero if the call has not been there; higher for a later visit
}

// A rank is how good a choice is. Less is better in each field, and earlier fields count first.
type rank struct {
	failing State // Ejected or worse, or else Up
	pause   time.Duration
	tried   int
	state   State // so a retry goes to a Poor member rather than back to one that has failed it
	load    int
	failed  int64 // when, if it is failing; so that a group which is down has all its members probed in turn
}

func (a rank) compare(b rank) int {
	return cmp.Or(int(a.failing-b.failing), cmp.Compare(a.pause, b.pause), a.tried-b.tried, int(a.state-b.state),
		a.load-b.load, cmp.Compare(a.failed, b.failed))
}

// best returns the member for an attempt, and how far the search went to find it. It is nil if none may
// have the attempt. One that is due for a probe counts as Up, but a retry is spared that risk.
func (g *Group[T]) best(now time.Time, isRetry bool, costOf func(T) Cost) (chosen *Member[T], place int) {
	var best rank
	for i, good := 0, 0; i < len(g.members) && good < enoughToCompare; i++ {
		m := g.at(i)
		cost := costOf(m.Value)
		this := rank{state: m.state(), pause: cost.Pause, tried: cost.Tried}
		switch {
		case cost.Excluded, this.state == Down && !m.hasRested(now, restAlone):
			continue
		case cost.TooLate:
			this.state = Down + 1
		case this.state == Poor && g.mostArePoor(), this.state != Up && !isRetry && m.dueForProbe(now):
			this.state = Up
		}
		if this.state > Poor {
			this.failing, this.failed = this.state, m.lastFailure.UnixNano()
		}
		if this == (rank{}) {
			good++
		}
		if !g.Ordered {
			this.load = m.load
		}
		if chosen == nil || this.compare(best) < 0 {
			chosen, place, best = m, i, this
		}
		if best == (rank{}) {
			break // none can be better
		}
	}
	return chosen, place
}

// A Lease is one attempt's share of a member's load. The zero Lease has no member.
type Lease[T any] struct {
	Member *Member[T]
	state  State // of the member, when it was picked
	isSent bool
}

// Pick chooses the member for an attempt, and counts that as its load until the Lease is released.
// It returns the zero Lease if every member is Down or excluded.
func (g *Group[T]) Pick(now time.Time, isRetry bool, costOf func(T) Cost) Lease[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, place := g.best(now, isRetry, costOf)
	if m == nil {
		return Lease[T]{}
	}
	g.picks++
	if !g.Ordered {
		g.next = (g.next + place + 1) % len(g.members)
	}
	m.load, m.restingSince, m.lastPick = m.load+1, now, g.picks
	return Lease[T]{Member: m, state: m.state()}
}

// Peek returns the member that Pick would choose for a retry, or nil, and changes nothing. promising says that the
// member's last attempt did not fail, and that there is no sign yet of a failure that all members share.
func (g *Group[T]) Peek(now time.Time, costOf func(T) Cost) (m *Member[T], promising bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	m, _ = g.best(now, true, costOf)
	return m, m != nil && m.failures == 0 && g.failures < failuresToEject
}

// Open reports whether the breaker is open for a call: every member that it does not exclude is Down,
// and has been so for more than a blip.
func (g *Group[T]) Open(excludes func(T) bool) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(g.members, func(m *Member[T]) bool { return !m.downForLong() && !excludes(m.Value) })
}

// Confirm counts l's attempt as sent, and returns true. But if its member has been ejected since it was picked,
// so that another Pick may differ, it returns false.
func (l *Lease[T]) Confirm() bool {
	m := l.Member
	if m == nil {
		return true
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	if state := m.state(); state > l.state && (state == Down || state == Ejected && len(m.group.members) > 1) {
		return false
	}
	m.inFlight++
	l.isSent = true
	return true
}

// Release takes the attempt off its member's load, and makes l the zero Lease.
func (l *Lease[T]) Release() {
	m := l.Member
	if m == nil {
		return
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.load--
	if l.isSent {
		m.inFlight--
	}
	*l = Lease[T]{}
}
