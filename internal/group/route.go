package group

import (
	"cmp"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/retry/retry/internal/moment"
)

// A Route is one call's way through a group. The zero Route is that of a call to no group.
type Route struct {
	members   []*Member // those that the call may go to
	preferred *Member   // for the first attempt; may be nil
	visits    []visit   // oldest first, and one for each member at most
}

// A visit is an attempt that the call has made.
type visit struct {
	member    *Member
	notBefore time.Time // the end of the wait that the member asked for
	hopeless  bool      // another attempt there would fail in the same way
}

// Anywhere returns a Route to any member of m's group.
func Anywhere(m *Member) Route { return Route{members: m.group.members} }

// StartingAt returns a Route to any member of m's group, whose first attempt goes to m.
func StartingAt(m *Member) Route { return Route{members: m.group.members, preferred: m} }

// Only returns a Route to m alone.
func Only(m *Member) Route { return Route{members: []*Member{m}} }

// InGroup reports whether r is not the zero Route.
func (r *Route) InGroup() bool { return r.members != nil }

// Visit notes an attempt at m. notBefore is zero unless m asked for a wait.
func (r *Route) Visit(m *Member, notBefore time.Time, hopeless bool) {
	if i := r.visitTo(m); i >= 0 {
		notBefore = moment.Later(notBefore, r.visits[i].notBefore)
		r.visits = slices.Delete(r.visits, i, i+1)
	}
	r.visits = append(r.visits, visit{m, notBefore, hopeless})
}

// Forget makes every member untried again.
func (r *Route) Forget() { r.visits = nil }

// Hopeless reports whether the visit to every member was.
func (r *Route) Hopeless() bool {
	return r.InGroup() && len(r.visits) == len(r.members) && !slices.ContainsFunc(r.visits, func(v visit) bool { return !v.hopeless })
}

func (r *Route) visitTo(m *Member) int {
	return slices.IndexFunc(r.visits, func(v visit) bool { return v.member == m })
}

// A Choice is where an attempt should go. Member is nil if it can go nowhere.
type Choice struct {
	Member  *Member
	Untried bool
	Wait    time.Duration // what is left of the member's Retry-After
}

// A Breaker knows which origins are down.
type Breaker interface{ IsOpen(*url.URL) bool }

// First returns the member for a call's first attempt, or nil if all are down. Now and then it is
// one that was left out, as a probe. A call that cannot be repeated is a probe only if no other comes.
func (r *Route) First(now time.Time, repeatable bool, breaker Breaker) *Member {
	g := r.members[0].group
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.preferred != nil && !r.preferred.out() {
		return r.preferred
	}
	overdue := minProbeGap
	if repeatable {
		overdue = 0
	}
	for _, m := range r.members {
		if m.takeProbe(now, overdue) {
			return m
		}
		if g.ordered && !m.out() && !m.heldUntil.After(now) {
			break // the later members are not needed
		}
	}
	return r.best(now, math.MaxInt64, breaker).Member
}

// Next chooses for a later attempt. It avoids a member that asks for more than longestWait.
func (r *Route) Next(now time.Time, longestWait time.Duration, breaker Breaker) Choice {
	g := r.members[0].group
	g.mu.Lock()
	defer g.mu.Unlock()
	return r.best(now, longestWait, breaker)
}

// A rank is how good a choice is. Less is better in each field, and earlier fields count first.
type rank struct {
	waitsTooLong, out int
	wait              time.Duration
	lastVisit         int // -1 if untried
	inFlight          int
}

func (a rank) compare(b rank) int {
	return cmp.Or(a.waitsTooLong-b.waitsTooLong, a.out-b.out, cmp.Compare(a.wait, b.wait), a.lastVisit-b.lastVisit, a.inFlight-b.inFlight)
}

func (r *Route) best(now time.Time, longestWait time.Duration, breaker Breaker) (choice Choice) {
	g := r.members[0].group
	var best rank
	start := g.turn
	for i := range r.members {
		place := (start + i) % len(r.members)
		m := r.members[place]
		this := rank{lastVisit: r.visitTo(m)}
		if m.heldUntil.After(now) {
			this.wait = m.heldUntil.Sub(now)
		}
		if this.lastVisit >= 0 {
			if r.visits[this.lastVisit].hopeless {
				continue
			}
			this.wait = max(this.wait, r.visits[this.lastVisit].notBefore.Sub(now))
		}
		if m.out() {
			if breaker.IsOpen(m.URL) {
				continue
			}
			this.out = 1
		}
		if this.wait > longestWait {
			this.waitsTooLong = 1
		}
		if !g.ordered {
			this.inFlight = m.inFlight
		}
		if choice.Member == nil || this.compare(best) < 0 {
			best, choice = this, Choice{Member: m, Untried: this.lastVisit < 0, Wait: this.wait}
			if !g.ordered && len(r.members) > 1 {
				g.turn = place + 1
			}
		}
	}
	return choice
}
