package upstream

import (
	"hash/maphash"
	"net/url"
	"time"

	"github.com/retry/retry/internal/origin"
)

// A Route is where one call is going, and where it has been. Make one with [Scheduler.NewRoute].
// One goroutine uses it at a time, but a copy can go to another.
type Route struct {
	scheduler *Scheduler
	url       *url.URL   // where the call is addressed
	sentTo    *url.URL   // where its last attempt went, which is whose budget a retry pays
	quotaKey  origin.Key // a hash; zero for none

	throttled throttling
	visits    visits // the picker's; empty unless the call is addressed to a group

	wait wait // the one under way; it is here so that it need not be allocated
}

// A throttling is how a call has been told to slow down.
type throttling struct {
	by    *quota // nil unless its last attempt was throttled, and it must queue for that
	times int
	first time.Time
}

var seed = maphash.MakeSeed()

// NewRoute returns the Route of a call to u. Calls with different keys have different quotas.
// Only a hash of the key is kept.
func (s *Scheduler) NewRoute(u *url.URL, quotaKey string) Route {
	r := Route{scheduler: s, url: u, sentTo: u}
	if quotaKey != "" {
		r.quotaKey = origin.Key(maphash.String(seed, quotaKey))
	}
	if len(s.members) > 0 {
		r.visits.group = s.groupOf(u)
	}
	return r
}

// QuietPermit returns the Permit of a first attempt that was sent because its origin was [Scheduler.Quiet].
func (r *Route) QuietPermit() Permit {
	return Permit{scheduler: r.scheduler, url: r.url, sentTo: r.sentTo, quotaKey: r.quotaKey, throttled: r.throttled}
}

// Failed notes a transient failure of the attempt that had permit, which must be done.
// If the failure is permanent, the call never goes back to that member of its group.
func (r *Route) Failed(permit *Permit, permanent bool) {
	r.sentTo, r.throttled = permit.sentTo, permit.throttled
	if r.visits.group != nil {
		r.visits.add(permit.member, permanent)
	}
}

// A View is what a call's next attempt can expect.
type View struct {
	AnswerTime time.Duration // nearly all answers of the origin take less; zero if that is not known

	// These are zero unless the call has just been throttled.
	QueueWait       time.Duration // how long it would probably wait for its turn
	HasAccepted     bool          // its quota has accepted a call at some time
	OthersThrottled bool          // other throttled calls are waiting there
	LastGotThrough  time.Time     // when a throttled call was last accepted there, or else when the throttling began

	// These come from the picker.
	Pause   time.Duration // what is left of a Retry-After that holds all calls
	Down    bool          // the breaker is open
	InGroup bool          // it goes to a member of a group, whose Pause counts in place of its own Retry-After
	AtOnce  bool          // it needs no backoff, since that is another member and seems well
}

// View changes nothing. longestPause is the most that a server may ask the call to wait.
func (r *Route) View(now time.Time, longestPause time.Duration) (v View) {
	v.AnswerTime = r.scheduler.answerTime(r.sentTo)
	if q := r.throttled.by; q != nil {
		q.describe(&v, now)
	}
	if picker := r.scheduler.picker; picker != nil {
		v = picker.view(r, v, now, longestPause)
	}
	return v
}
