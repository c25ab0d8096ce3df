package upstream

import (
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// forgetAfterSuccesses is how many successes with no retry among them make a Scheduler forget an origin.
const forgetAfterSuccesses = 1000

// An endpoint is what is known of one origin.
type endpoint struct {
	url        *url.URL // only a scheme and a host
	budget     *budget  // the members of a group share one
	connection health.Connection
	waiting    atomic.Int64 // calls that are held back

	member atomic.Pointer[member] // the picker's; nil until that follows its health
}

func (s *Scheduler) newEndpoint(u *url.URL) *endpoint {
	e := &endpoint{url: originOf(u), budget: new(budget)}
	if s.config.Budget != nil {
		e.budget.Budget = *s.config.Budget
	}
	return e
}

// originOf returns a copy of u's scheme and host, which keeps nothing else of u in memory.
func originOf(u *url.URL) *url.URL {
	return &url.URL{Scheme: strings.Clone(u.Scheme), Host: strings.Clone(u.Host)}
}

// find returns the endpoint of u's origin, or nil if it has none. It takes no lock.
func (s *Scheduler) find(u *url.URL) *endpoint {
	if len(s.members) == 0 && s.endpoints.empty() {
		return nil
	}
	key := origin.KeyOf(u)
	if e := s.members[key]; e != nil {
		return e
	}
	return s.endpoints.get(key)
}

// open returns the endpoint of u's origin, and makes one if it has none.
func (s *Scheduler) open(u *url.URL) *endpoint {
	if e := s.find(u); e != nil {
		return e
	}
	return s.endpoints.add(origin.KeyOf(u), s.newEndpoint(u))
}

// answerTime returns the time within which nearly all answers of u's origin come, or zero if that is not known.
func (s *Scheduler) answerTime(u *url.URL) time.Duration {
	if e := s.find(u); e != nil {
		return e.budget.latency.answerTime()
	}
	return 0
}

// credit counts a success for e's budget. It forgets an endpoint that has long been well, so that calls need not look it up.
func (s *Scheduler) credit(e *endpoint, quotaKey origin.Key) {
	successes := e.budget.earn(quotaKey)
	isFull := float64(successes)*e.budget.PerSuccess >= e.budget.Tokens
	if successes >= forgetAfterSuccesses && isFull && s.picker == nil && e.waiting.Load() == 0 {
		s.endpoints.remove(origin.KeyOf(e.url), e)
	}
}

// worth says how much would be lost if e had to make room for another.
func (e *endpoint) worth() float64 {
	worth := e.budget.missing(time.Now()) + float64(e.waiting.Load())
	if m := e.member.Load(); m != nil {
		state, load := m.health.Status()
		worth += float64(state) + float64(load)
	}
	return worth
}
