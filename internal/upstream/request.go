package upstream

import (
	"context"
	"hash/maphash"
	"math"
	"net/url"
	"slices"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
	"github.com/retry/retry/internal/watchdog"
)

// A Kind says why an attempt is wanted.
type Kind uint8

// The kinds of attempt.
const (
	First Kind = iota
	Retry      // after a failure; it pays the budget
	Copy       // of an attempt that is slow; it goes only if it need not queue
)

// A Request is what a call asks of the Pool for its next attempt. Make one with [Pool.NewRequest].
type Request struct {
	Kind        Kind
	SingleShot  bool            // the call may make one attempt only, and so would not outlast a blip
	Latest      time.Time       // no attempt may start after this; zero if only the deadline limits that
	LongestWait time.Duration   // the most that a server may make the call wait
	Cancel      <-chan struct{} // ends a wait, as the context does; may be nil

	afterRefusal bool  // the last attempt was told "slower"
	suspects     int32 // failures that may come from a bad connection, which would be used again

	url    *url.URL // where the call is addressed
	sentTo *url.URL // where its last attempt went, which is whose budget a retry pays

	quotaKey origin.Key // a hash; zero for none

	group           *group    // nil if it is addressed to no group
	only, preferred *endpoint // a redirect may set one of these
	tried           []tried   // oldest first
}

// A tried is a member of its group that a call has been to.
type tried struct {
	endpoint  *endpoint
	permanent bool // another attempt there would fail in the same way
}

var seed = maphash.MakeSeed()

// NewRequest returns the Request for the first attempt of a call to u. Calls with
// different keys have different quotas. Only a hash of the key is kept.
func (p *Pool) NewRequest(u *url.URL, quotaKey string) Request {
	r := Request{url: u, sentTo: u}
	if quotaKey != "" {
		r.quotaKey = origin.Key(maphash.String(seed, quotaKey))
	}
	if e := p.find(u); e != nil && e.group.size > 0 {
		r.group = e.group
	}
	return r
}

// Redirected notes that from has redirected the call. If that is a member of the same group, the
// call goes to the member that the redirect names. If it names none, the call starts at from.
func (p *Pool) Redirected(r *Request, from *url.URL, namesMember bool) {
	switch {
	case !p.SameGroup(from, r.url):
	case namesMember:
		r.only = p.members[origin.KeyOf(r.url)]
	default:
		r.preferred = p.members[origin.KeyOf(from)]
	}
}

// TimeLeft returns the longest that the attempt can be put off, from the time given. It is negative
// if that time is already too late.
func (r *Request) TimeLeft(ctx context.Context, from time.Time) time.Duration {
	left := time.Duration(math.MaxInt64)
	if deadline, ok := ctx.Deadline(); ok {
		left = max(deadline.Sub(from), 0) - time.Nanosecond // an attempt at the deadline itself is too late
	}
	if !r.Latest.IsZero() {
		left = min(left, r.Latest.Sub(from))
	}
	return left
}

// InGroup reports whether the call is addressed to a group.
func (r *Request) InGroup() bool { return r.group != nil }

// Ended returns why the caller has ended the call, or nil.
func (r *Request) Ended(ctx context.Context) error { return watchdog.Ended(ctx, r.Cancel) }

// Failed notes the class of the attempt that had permit, so that the next prefers another member.
// If the failure there is permanent, the call never goes back.
func (r *Request) Failed(permit *Permit, class health.Class, permanent bool) {
	if r.afterRefusal = class == health.Refused; !r.InGroup() {
		r.sentTo = permit.sentTo
		if class.LeavesConnection() { // in a group, each member's health counts these
			r.suspects++
		}
		return
	}
	// The slice is copied, since a Reservation for a hedged copy may still be reading it.
	r.tried = slices.DeleteFunc(slices.Clone(r.tried), func(t tried) bool { return t.endpoint == permit.endpoint })
	r.tried = append(r.tried, tried{permit.endpoint, permanent})
}

// ForCopy notes that the attempt which has permit is slow, and returns the Request for a copy of it.
func (r *Request) ForCopy(permit *Permit) Request {
	r.Failed(permit, health.Outrun, false)
	forCopy := *r
	forCopy.Kind = Copy
	return forCopy
}

// excludes reports whether the call cannot go to e.
func (r *Request) excludes(e *endpoint) bool {
	return r.only != nil && e != r.only || slices.Contains(r.tried, tried{e, true})
}

// Exhausted reports whether every member that the call may go to has failed it permanently.
func (r *Request) Exhausted() bool {
	return r.InGroup() && (len(r.tried) == r.group.size || r.only != nil && len(r.tried) > 0) &&
		!slices.ContainsFunc(r.tried, func(t tried) bool { return !t.permanent })
}

// cost returns what r has against e.
func (p *Pool) cost(r *Request, e *endpoint, now time.Time) health.Cost {
	if !r.InGroup() {
		return health.Cost{}
	}
	visit := slices.IndexFunc(r.tried, func(t tried) bool { return t.endpoint == e })
	cost := health.Cost{Excluded: r.excludes(e), Tried: visit + 1, Pause: p.findQuota(e.url, r.quotaKey).pauseLeft(now)}
	cost.TooLate = (r.Kind != First || p.holdsAll()) && cost.Pause > r.LongestWait
	if r.Kind == First && r.preferred != nil && e != r.preferred {
		cost.Tried = 1
	}
	return cost
}

// groupOf returns the endpoints that r could go to, or nil if nothing is known of its origin.
func (p *Pool) groupOf(r *Request) *group {
	if r.InGroup() {
		return r.group
	}
	if e := p.find(r.url); e != nil {
		return e.group
	}
	return nil
}
