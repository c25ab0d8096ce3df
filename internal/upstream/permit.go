package upstream

import (
	"net/http"
	"net/url"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// A Permit is leave to send one attempt.
type Permit struct {
	Host      string        // of the member that the attempt must go to; empty outside a group
	Reconnect bool          // the attempt's connection should not be used again
	SlowAfter time.Duration // after so long the attempt is worth a hedged copy; zero if it never is
	Sent      time.Time     // zero if the attempt is not timed, as a healthy one is not

	scheduler *Scheduler // nil for the zero Permit
	url       *url.URL   // the origin that it is for
	sentTo    *url.URL   // the one whose budget it counts for
	quotaKey  origin.Key
	throttled throttling // of its call
	quota     *quota     // the one that was told of its result; nil if none was
	turn      turn       // zero if it passed no quota's queue
	paid      *budget    // nil if it cost no token
	done      bool

	// These are the picker's.
	isCopy bool
	member *member
	lease  health.Lease[*member]
}

// A Result is what came of an attempt.
type Result struct {
	Class   health.Class
	RetryAt time.Time   // the end of the wait that the server asked for; zero if it asked for none
	Status  int         // of the response; zero if there is none
	Header  http.Header // of the response; may be nil
	SentTo  *url.URL    // where the attempt went, if the caller's hook changed that; may be nil
}

// depart runs just before the attempt is sent. It is timed if it has waited, or others are waiting.
func (p *Permit) depart(hasWaited bool) {
	e := p.scheduler.find(p.sentTo)
	if e == nil {
		return
	}
	p.Reconnect = e.connection.TakeReplacement()
	if p.Sent.IsZero() && (hasWaited || e.budget.contended.Load()) {
		p.Sent = time.Now()
	}
}

// Done reports what came of the attempt, and gives back what the permit held. Only the first report
// counts, but for a Cut, which follows that of the response whose body was cut.
func (p *Permit) Done(r Result) {
	if p.scheduler == nil || p.done && r.Class != health.Cut {
		return
	}
	p.done = true
	if r.SentTo != nil && p.Host == "" {
		p.sentTo = r.SentTo
	}
	s := p.scheduler
	switch {
	case r.Class.Succeeded():
		p.succeeded()
	case r.Class.Transient():
		e := s.open(p.sentTo)
		e.connection.Record(r.Class)
		e.budget.growth.Add(1)
		p.throttled.by = nil
		if r.Class == health.Throttled {
			p.wasThrottled(r)
		}
	case r.Class == health.NotSent && p.paid != nil:
		p.paid.refund()
	}
	if s.picker != nil {
		s.picker.done(p, r)
	}
}

// GiveBack is Done for an attempt that was not sent.
func (p Permit) GiveBack() { p.Done(Result{Class: health.NotSent}) }

// succeeded tells the quota and the budget. A success lets more retries go only if the server keeps up.
func (p *Permit) succeeded() {
	s := p.scheduler
	s.accepted.Put(p.url, p.quotaKey, true)
	if q := s.findQuota(p.url, p.quotaKey); q != nil {
		p.wasAccepted(q)
	}
	e := s.find(p.sentTo)
	if e == nil {
		return
	}
	e.connection.Record(health.Served)
	if !p.Sent.IsZero() {
		now := time.Now()
		e.budget.latency.record(now.Sub(p.Sent))
		if e.budget.contended.Load() && !e.budget.latency.judgeLoad(p.Sent, now) {
			return
		}
	}
	if p.paid != nil {
		p.paid.refund()
	}
	s.credit(e, p.quotaKey)
}
