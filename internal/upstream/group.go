package upstream

import (
	"fmt"
	"net/url"
	"sync"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// A Group is origins that can each serve the same requests.
type Group struct {
	Origins []string
	Ordered bool // earlier ones are preferred
}

// A group is the members that a call may go to. For the breaker and for hedging, an origin that stands alone has a group of its own.
type group struct {
	health.Group[*member]
	size   int     // of a group from the Config; zero for one that stands alone
	hedger *hedger // nil without hedging

	mu      sync.Mutex
	opening chan struct{} // closed by the next failure that leaves the breaker open
}

// A member is an endpoint whose health is followed.
type member struct {
	*endpoint
	group  *group
	health *health.Member[*member]
	logged logged
}

func (f *features) newGroup(ordered bool) *group {
	g := &group{Group: health.Group[*member]{Ordered: ordered, Breaker: f.config.Breaker}, opening: make(chan struct{})}
	if f.config.Hedging {
		g.hedger = &hedger{fixed: f.config.HedgeAfter, copies: startCopies, credit: startCredit}
	}
	return g
}

// enroll makes e a member of g, unless it is one of some group already.
func (g *group) enroll(e *endpoint) {
	m := &member{endpoint: e, group: g}
	m.health = g.Add(m)
	e.member.CompareAndSwap(nil, m)
}

func (f *features) addGroup(config Group) error {
	if f.members == nil {
		f.members = map[origin.Key]*endpoint{}
	}
	g, pooled, scheme := f.newGroup(config.Ordered), new(budget), ""
	for _, text := range config.Origins {
		u, err := origin.Parse(text)
		if err != nil {
			return err
		}
		switch known := f.groupOf(u); {
		case known == g:
			continue
		case known != nil:
			return fmt.Errorf("origin %q is in two groups", origin.Redact(text))
		case g.size > 0 && u.Scheme != scheme:
			return fmt.Errorf("origin %q would mix http and https in one group, whose members all get the same credentials", origin.Redact(text))
		}
		// The members pool their budgets, so that a retry need not wait for any one of them.
		e := f.newEndpoint(u)
		pooled.Budget = Budget{pooled.Tokens + e.budget.Tokens, e.budget.PerSuccess, pooled.PerSecond + e.budget.PerSecond}
		e.budget = pooled
		g.enroll(e)
		f.members[origin.KeyOf(u)], g.size, scheme = e, g.size+1, u.Scheme
	}
	return nil
}

// groupOf returns the group from the Config that u's origin is in, or nil.
func (s *Scheduler) groupOf(u *url.URL) *group {
	if e := s.members[origin.KeyOf(u)]; e != nil {
		return e.member.Load().group
	}
	return nil
}

// SameGroup reports whether the origins of a and b are members of one group.
func (s *Scheduler) SameGroup(a, b *url.URL) bool {
	g := s.groupOf(a)
	return g != nil && g == s.groupOf(b)
}

// followedGroup returns the members that a call could go to, or nil if no option needs their health.
func (f *features) followedGroup(r *Route) *group {
	if r.visits.group != nil || !f.config.Breaker && !f.config.Hedging {
		return r.visits.group
	}
	e := f.open(r.url)
	if e.member.Load() == nil {
		f.newGroup(false).enroll(e)
	}
	return e.member.Load().group
}

// awaitMember picks the member of g, which may be nil, for an attempt. While all have only just gone down, it waits
// to see whether that is a blip.
func (f *features) awaitMember(w *wait, g *group) error {
	if g == nil || f.tryPick(w, g) {
		return nil
	}
	return w.hold("breaker", 0, func() error {
		for {
			timeLeft := time.Until(Earlier(w.GiveUp, w.latestStart()))
			if g.Open(w.route.visits.excludes) || w.Kind == Copy || w.OnlyAttempt || timeLeft < health.ShortestRest {
				return ErrDown
			}
			if err := w.sleep(health.ShortestRest, nil); err != nil {
				return err
			}
			if f.tryPick(w, g) {
				return nil
			}
		}
	})
}

// tryPick gives the permit a member, and counts the attempt as its load. It returns false if none may have the attempt.
func (f *features) tryPick(w *wait, g *group) bool {
	now, p := time.Now(), &w.permit
	longestPause := w.LongestPause
	if w.Kind == First && !f.pausesAll() { // no pause holds it
		longestPause = never
	}
	p.lease = g.Pick(now, w.Kind != First, func(m *member) health.Cost { return f.cost(w.route, m, now, longestPause) })
	if p.lease.Member == nil {
		return false
	}
	p.member = p.lease.Member.Value
	if g.size > 0 {
		p.url, p.sentTo, p.Host = p.member.url, p.member.url, p.member.url.Host
	}
	return true
}

// nextMember describes the member that a retry would go to now.
func (f *features) nextMember(r *Route, now time.Time, longestPause time.Duration) (pause time.Duration, atOnce bool) {
	m, promising := r.visits.group.Peek(now, func(m *member) health.Cost { return f.cost(r, m, now, longestPause) })
	if m == nil {
		return 0, false
	}
	cost := f.cost(r, m.Value, now, longestPause)
	return cost.Pause, promising && cost.Tried == 0 && cost.Pause == 0
}

// cost returns what a call has against m.
func (f *features) cost(r *Route, m *member, now time.Time, longestPause time.Duration) health.Cost {
	if r.visits.group == nil {
		return health.Cost{}
	}
	pause := f.findQuota(m.url, r.quotaKey).pauseLeft(now)
	return health.Cost{Excluded: r.visits.excludes(m), Tried: r.visits.recency(m), Pause: pause, TooLate: pause > longestPause}
}

// record tells m and its group of an attempt.
func (m *member) record(p *Permit, r Result, now time.Time) {
	g := m.group
	m.health.Record(r.Class, p.Sent, now)
	if g.hedger != nil {
		g.hedger.record(r, p.isCopy, p.Sent, now)
	}
	if g.Breaker && r.Class.Transient() && g.Open(func(*member) bool { return false }) {
		g.mu.Lock()
		defer g.mu.Unlock()
		close(g.opening)
		g.opening = make(chan struct{})
	}
}

// nextOpening returns a channel that is closed when a failure next leaves the breaker open.
func (g *group) nextOpening() <-chan struct{} {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.opening
}
