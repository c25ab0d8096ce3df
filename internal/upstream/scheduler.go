// Package upstream decides where and when an attempt goes. It owns all the state that calls share.
//
// A call has a [Route]. [Route.Wait] carries out a [Plan], and is the only way to get a [Permit] to send.
// [Permit.Done] is the only way to report what came of that. Whether a request may be repeated at all is not asked here.
//
// With no options, a call meets two things: its origin's budget (budget.go), and after a 429 the queue of
// its quota (quota.go). All that options add stands behind one interface, the picker (picker.go).
package upstream

import (
	"context"
	"log/slog"
	"net/url"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// mostOrigins is how many origins a Scheduler keeps state for, and how many quotas.
const mostOrigins = 8192

// Config is what a Scheduler does. The zero value lets every attempt go at once.
type Config struct {
	Budget *Budget      // nil for none
	Logger *slog.Logger // for long waits, and for the start and end of an origin's troubles; may be nil

	// Any of these needs a picker.
	Limiter    interface{ Wait(context.Context) error }
	RateLimit  *RateLimit
	Pacing     bool // first attempts queue too, and a Retry-After pauses all calls
	HostPause  bool // a Retry-After pauses all calls
	Groups     []Group
	Breaker    bool
	Hedging    bool
	HedgeAfter time.Duration // zero to learn it
}

// A Scheduler is all that one Transport knows of origins. It is safe for concurrent use.
type Scheduler struct {
	config Config
	picker picker // nil unless an option needs it

	endpoints table[endpoint] // the origins that have failed lately, or that the picker follows
	quotas    table[quota]    // those that have throttled a call lately, or that the picker follows
	accepted  origin.Set      // the quotas that have ever accepted a call

	members map[origin.Key]*endpoint // of the groups, which are never forgotten; it does not change after New
}

// New returns a Scheduler, or an error that names a bad RateLimit or origin of a group.
func New(config Config) (_ *Scheduler, err error) {
	s := &Scheduler{config: config}
	s.endpoints.capacity, s.endpoints.worth = mostOrigins, (*endpoint).worth
	s.quotas.capacity, s.quotas.worth = mostOrigins, (*quota).worth
	if config.Limiter != nil || config.RateLimit != nil || config.Pacing || config.HostPause || config.Groups != nil || config.Breaker || config.Hedging {
		s.picker, err = newFeatures(s)
	}
	if err != nil {
		return nil, err
	}
	return s, nil
}

// HoldsFirstAttempts reports whether a first attempt may have to wait, and so needs a Plan.
func (s *Scheduler) HoldsFirstAttempts() bool { return s.picker != nil }

// Quiet reports whether a first attempt to u can go with no Permit, since nothing there is to be held back, timed or counted.
// This is the way of a healthy call, so it takes no lock, reads no clock and does not allocate.
func (s *Scheduler) Quiet(u *url.URL) bool {
	if s.picker != nil || s.findQuota(u, 0) != nil {
		return false
	}
	e := s.find(u)
	return e == nil || !e.budget.contended.Load() && !e.connection.IsSuspect()
}

// Served reports the success of an attempt that was sent because u was Quiet. Like Quiet, it costs next to nothing.
func (s *Scheduler) Served(u *url.URL) {
	s.accepted.Put(u, 0, true)
	if e := s.find(u); e != nil {
		e.connection.Record(health.Served)
		s.credit(e, 0)
	}
}
