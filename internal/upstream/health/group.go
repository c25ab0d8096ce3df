// Package health keeps the health of endpoints, and chooses among those that can serve the same requests.
//
// An endpoint has one health, which is its run of bad attempts. Leaving it out of its group and opening
// its breaker are two thresholds on that. The package reads no clock: the time is passed in.
package health

import (
	"cmp"
	"slices"
	"sync"
	"time"
)

// A Group is endpoints that can serve the same requests. An endpoint that stands alone is a group of
// one. A Group is safe for concurrent use, once its exported fields are set.
type Group[T comparable] struct {
	Ordered bool // earlier members are preferred; otherwise they are equals
	Breaker bool // a member that keeps failing gets only probes, even if no other can serve

	mu      sync.Mutex
	members []*Member[T]
	calls   int // picks so far
	next    int // where the search for a member starts, so that equals take turns
}

// Add makes a new member for value.
func (g *Group[T]) Add(value T) *Member[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	m := &Member[T]{Value: value, group: g}
	g.members = append(g.members, m)
	return m
}

// Remove takes m out of the group. Its leases can still be ended.
func (g *Group[T]) Remove(m *Member[T]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = slices.DeleteFunc(g.members, func(other *Member[T]) bool { return other == m })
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
	tooLate int
	state   State
	pause   time.Duration
	tried   int
	load    int
}

func (a rank) compare(b rank) int {
	return cmp.Or(a.tooLate-b.tooLate, int(a.state-b.state), cmp.Compare(a.pause, b.pause), a.tried-b.tried, a.load-b.load)
}

// best returns the place of the member for an attempt, or -1 if none may have it.
// A member that is due for a probe counts as Up for a first attempt, and a retry is spared that risk.
func (g *Group[T]) best(now time.Time, isRetry bool, costOf func(T) Cost) (place int) {
	place = -1
	var best rank
	for i := range g.members {
		at := (g.next + i) % len(g.members)
		m := g.members[at]
		cost, state := costOf(m.Value), m.state()
		if cost.Excluded || state == Down && !m.dueForProbe(now) {
			continue
		}
		if state != Up && !isRetry && m.dueForTrial(now) {
			state = Up
		}
		this := rank{state: state, pause: cost.Pause, tried: cost.Tried}
		if cost.TooLate {
			this.tooLate = 1
		}
		if !g.Ordered {
			this.load = m.load
		}
		if place < 0 || this.compare(best) < 0 {
			place, best = at, this
		}
		if best == (rank{}) {
			break // none can be better
		}
	}
	return place
}

// Best returns what Pick would choose, and false if that is no member. It changes nothing.
func (g *Group[T]) Best(now time.Time, isRetry bool, costOf func(T) Cost) (value T, ok bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if place := g.best(now, isRetry, costOf); place >= 0 {
		return g.members[place].Value, true
	}
	return value, false
}

// A Lease is one attempt's share of a member's load. The zero Lease has no member.
type Lease[T comparable] struct {
	Member *Member[T]

	// Reconnect asks that the attempt's connection is not used again. It may lead to one bad server
	// of several behind a name, and nothing else would make net/http leave it.
	Reconnect bool

	state State // of the member, when it was picked
}

// Pick chooses the member for an attempt, and counts that as its load until the Lease is released.
// It returns the zero Lease if every member is Down or excluded.
func (g *Group[T]) Pick(now time.Time, isRetry bool, costOf func(T) Cost) Lease[T] {
	g.mu.Lock()
	defer g.mu.Unlock()
	place := g.best(now, isRetry, costOf)
	if place < 0 {
		return Lease[T]{}
	}
	if g.calls++; !g.Ordered {
		g.next = place + 1
	}
	m := g.members[place]
	m.load, m.restingSince, m.lastCall = m.load+1, now, g.calls
	lease := Lease[T]{Member: m, state: m.state(), Reconnect: m.Failing() && m.suspects >= failuresToReconnect && now.Sub(m.lastReconnect) >= ProbeGap}
	if lease.Reconnect {
		m.lastReconnect = now
	}
	return lease
}

// DownForLong reports whether every member that is Down has been so for more than a blip.
func (g *Group[T]) DownForLong() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return !slices.ContainsFunc(g.members, func(m *Member[T]) bool { return m.state() == Down && !m.downForLong() })
}

// Stale reports whether l's member has been ejected since it was picked, so that another Pick may differ.
func (l *Lease[T]) Stale() bool {
	m := l.Member
	if m == nil {
		return false
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	state := m.state()
	return state > l.state && (state == Down || state == Ejected && len(m.group.members) > 1)
}

// Release takes the attempt off its member's load, and makes l the zero Lease.
func (l *Lease[T]) Release() {
	if m := l.Member; m != nil {
		*l = Lease[T]{}
		m.group.mu.Lock()
		defer m.group.mu.Unlock()
		m.load--
	}
}
