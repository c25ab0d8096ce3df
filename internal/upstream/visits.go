package upstream

import (
	"net/url"
	"slices"

	"github.com/retry/retry/internal/origin"
)

// visits is where in its group a call has been, and where it may go.
type visits struct {
	group           *group  // nil if the call is addressed to no group
	only, preferred *member // a redirect may set one of these
	tried           []visit // oldest first
}

// A visit is an attempt at one member.
type visit struct {
	member    *member
	permanent bool // another attempt there would fail in the same way
}

// add notes a visit, so that the next attempt prefers another member.
func (v *visits) add(m *member, permanent bool) {
	// The slice is copied, since the Route of a hedged copy may still be reading it.
	v.tried = slices.DeleteFunc(slices.Clone(v.tried), func(earlier visit) bool { return earlier.member == m })
	v.tried = append(v.tried, visit{m, permanent})
}

// recency is zero if the call has nothing against m, and higher the later it has been there.
func (v *visits) recency(m *member) int {
	if len(v.tried) == 0 && v.preferred != nil && m != v.preferred {
		return 1
	}
	return 1 + slices.IndexFunc(v.tried, func(earlier visit) bool { return earlier.member == m })
}

// excludes reports whether the call cannot go to m.
func (v *visits) excludes(m *member) bool {
	return v.only != nil && m != v.only || slices.Contains(v.tried, visit{m, true})
}

// InGroup reports whether the call is addressed to a group.
func (r *Route) InGroup() bool { return r.visits.group != nil }

// Exhausted reports whether every member that the call may go to has failed it permanently. The call must be InGroup.
func (r *Route) Exhausted() bool {
	v := &r.visits
	triedAll := len(v.tried) == v.group.size || v.only != nil && len(v.tried) > 0
	return triedAll && !slices.ContainsFunc(v.tried, func(earlier visit) bool { return !earlier.permanent })
}

// Redirected notes that from has redirected the call. If that is a member of the same group, the
// call goes to the member that the redirect names. If it names none, the call starts at from.
func (r *Route) Redirected(from *url.URL, namesMember bool) {
	s := r.scheduler
	switch {
	case !s.SameGroup(from, r.url):
	case namesMember:
		r.visits.only = s.members[origin.KeyOf(r.url)].member.Load()
	default:
		r.visits.preferred = s.members[origin.KeyOf(from)].member.Load()
	}
}

// ForCopy notes that the attempt which has permit is slow, and returns the Route for a copy of it.
func (r *Route) ForCopy(permit *Permit) Route {
	if r.InGroup() {
		r.visits.add(permit.member, false)
	}
	forCopy := *r
	forCopy.throttled = throttling{}
	return forCopy
}
