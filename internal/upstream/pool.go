// Package upstream decides where and when an attempt goes. It owns all the state that calls share.
//
// [Pool.Reserve] is the only way to get leave to send, and [Permit.Done] the only way to report what
// came of that. Whether a request may be repeated at all is not asked here.
//
//	endpoint   is it up?                      its health (package health)
//	quota      how fast may these calls go?   a rate, a pause, and the calls that wait
//	group      who could serve this?          endpoints, their budget for retries, and when to hedge
package upstream

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// room is how many origins a Pool keeps state for, and how many quotas.
const room = 8192

// Config is what a Pool does. The zero value lets every attempt go at once.
type Config struct {
	Budget    *Budget // nil for none
	Limiter   interface{ Wait(context.Context) error }
	RateLimit *RateLimit // nil for none

	Pacing    bool // first attempts queue too, and a Retry-After pauses all calls
	HostPause bool // a Retry-After pauses all calls

	Groups     []Group
	Breaker    bool
	Hedging    bool
	HedgeAfter time.Duration // zero to learn it

	Logger *slog.Logger // for the start and end of each condition of an origin; may be nil
}

// A Group is origins that can each serve the same requests.
type Group struct {
	Origins []string
	Ordered bool // earlier ones are preferred
}

// A Pool is all that one Transport knows of origins. It is safe for concurrent use.
type Pool struct {
	config    Config
	budget    Budget // the zero one if there is none
	tracksAll bool   // every origin has an endpoint, and not only those that have failed lately

	members   map[origin.Key]*endpoint // of the groups; never changed after New
	endpoints table[endpoint]          // all others
	quotas    table[quota]

	// An attempt waits for its RateLimit before the Limiter, so that one origin's backlog does not fill that.
	// The Limiter may bunch an origin's attempts up again, so the RateLimit is applied once more after it.
	rateBefore, rateAfter *rateLimiters

	logging sync.Mutex // keeps the lines about origins in order

	accepted origin.Set // the quotas that have accepted a call, for when they get an entry
}

// An endpoint is one origin that attempts go to.
type endpoint struct {
	url     *url.URL // only a scheme and a host
	group   *group
	health  *health.Member[*endpoint]
	waiting atomic.Int64 // calls that a Reservation holds back
	logged  logged
}

// A group is the endpoints that a call may go to. One that stands alone has a group of its own.
type group struct {
	health.Group[*endpoint]
	size   int     // of a group from the Config; zero for one that stands alone
	hedger *hedger // nil without hedging
	bucket bucket
	outage atomic.Pointer[outage] // nil while it serves
}

// New returns a Pool, or an error that names a bad RateLimit or origin of a group.
func New(config Config) (*Pool, error) {
	p := &Pool{config: config, members: map[origin.Key]*endpoint{}}
	p.endpoints.room, p.endpoints.worth = room, (*endpoint).worth
	p.quotas.room, p.quotas.worth = room, (*quota).worth
	if config.Budget != nil {
		p.budget = *config.Budget
	}
	p.tracksAll = config.Breaker || config.Hedging || config.Limiter != nil || config.RateLimit != nil
	if l := config.RateLimit; l != nil {
		if valid := l.Limit == rate.Inf || l.Limit > 0 && l.Burst > 0; !valid {
			return nil, fmt.Errorf("WithRateLimit(%v, %d) would let no request go: both must be above zero", l.Limit, l.Burst)
		}
		if p.rateBefore = newRateLimiters(*l); config.Limiter != nil {
			p.rateAfter = newRateLimiters(*l)
		}
	}
	for _, g := range config.Groups {
		if err := p.addGroup(g); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *Pool) addGroup(config Group) error {
	g, scheme := p.newGroup(config.Ordered), ""
	for _, text := range config.Origins {
		u, err := origin.Parse(text)
		if err != nil {
			return err
		}
		switch known := p.members[origin.KeyOf(u)]; {
		case known != nil && known.group != g:
			return fmt.Errorf("origin %q is in two groups", origin.Redact(text))
		case g.size > 0 && u.Scheme != scheme:
			return fmt.Errorf("origin %q would mix http and https in one group, whose members all get the same credentials", origin.Redact(text))
		case known == nil:
			p.members[origin.KeyOf(u)], g.size, scheme = p.newEndpoint(u, g), g.size+1, u.Scheme
		}
	}
	return nil
}

func (p *Pool) newGroup(ordered bool) *group {
	g := &group{Group: health.Group[*endpoint]{Ordered: ordered, Breaker: p.config.Breaker}}
	if p.config.Hedging {
		g.hedger = &hedger{fixed: p.config.HedgeAfter, copies: startCopies, credit: startCredit}
	}
	return g
}

func (p *Pool) newEndpoint(u *url.URL, g *group) *endpoint {
	e := &endpoint{url: originOf(u), group: g}
	e.health = g.Add(e)
	// The members of a group pool their budgets, so that a retry need not wait for any one of them.
	g.bucket.Budget = Budget{g.bucket.Tokens + p.budget.Tokens, p.budget.PerSuccess, g.bucket.PerSecond + p.budget.PerSecond}
	return e
}

// originOf returns a copy of u's scheme and host, which keeps nothing else of u in memory.
func originOf(u *url.URL) *url.URL {
	return &url.URL{Scheme: strings.Clone(u.Scheme), Host: strings.Clone(u.Host)}
}

// find returns the endpoint of u's origin, or nil if it has none. It takes no lock.
func (p *Pool) find(u *url.URL) *endpoint {
	if len(p.members) == 0 && p.endpoints.empty() {
		return nil
	}
	key := origin.KeyOf(u)
	if e := p.members[key]; e != nil {
		return e
	}
	return p.endpoints.get(key)
}

// open returns the endpoint of u's origin, and makes one if it has none.
func (p *Pool) open(u *url.URL) *endpoint {
	if e := p.find(u); e != nil {
		return e
	}
	return p.endpoints.add(origin.KeyOf(u), p.newEndpoint(u, p.newGroup(false)))
}

// worth says how much would be lost if e had to make room for another.
func (e *endpoint) worth() float64 {
	state, load := e.health.Status()
	return e.group.bucket.missing(time.Now()) + float64(e.waiting.Load()) + float64(state) + float64(load)
}

// SameGroup reports whether the origins of a and b are members of one group.
func (p *Pool) SameGroup(a, b *url.URL) bool {
	first, second := p.members[origin.KeyOf(a)], p.members[origin.KeyOf(b)]
	return first != nil && second != nil && first.group == second.group
}

// Quiet reports whether a first attempt to u needs no Reservation. It then has [Pool.QuietPermit].
// This is the way of a healthy call, so it takes no lock, reads no clock and does not allocate.
func (p *Pool) Quiet(u *url.URL) bool {
	if p.tracksAll || p.config.Pacing || !p.quotas.empty() && p.findQuota(u, 0) != nil {
		return false
	}
	e := p.find(u)
	return e == nil || e.group.size == 0 && e.group.outage.Load() == nil
}

// QuietPermit returns the Permit of an attempt that was sent to u because that was Quiet.
func (p *Pool) QuietPermit(u *url.URL) Permit { return Permit{pool: p, url: u, sentTo: u} }

// Served is short for a QuietPermit that is done with a success. Like Quiet, it costs next to nothing.
func (p *Pool) Served(u *url.URL) {
	p.credit(u, 0)
	p.accepted.Put(u, 0, true)
}

// credit counts a success for u's budget, and forgets an endpoint that has recovered.
func (p *Pool) credit(u *url.URL, quotaKey origin.Key) {
	e := p.find(u)
	if e == nil {
		return
	}
	e.health.Succeeded()
	isFull := e.group.bucket.succeeded(quotaKey)
	if isFull && e.group.outage.Load() == nil && !p.tracksAll && e.group.size == 0 && e.waiting.Load() == 0 {
		p.endpoints.remove(origin.KeyOf(u), e)
	}
}
