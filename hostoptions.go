package retry

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/retry/retry/internal/breaker"
	"github.com/retry/retry/internal/hedge"
)

// WithReplicas makes a group of origins that are equals, and spreads attempts over them. An origin is
// "scheme://host[:port]". The group serves every request that is addressed to one of its members,
// but a redirect from one member to another goes where it points. Each use adds a group.
//
// After a transient failure or a failure to connect, the next attempt goes at once to a member that
// the call has not tried. A member that fails or is slow is left out, and tried now and then.
// What may be repeated does not change, so the members must share their idempotency keys.
//
// Only the URL's host changes, before [WithPrepare], and the Host header with it unless the caller
// set another. Every member gets the request's credentials. A bad origin, one in two groups, or a mix
// of http and https makes every call fail. Put groups on the innermost Transport.
func WithReplicas(origins ...string) Option { return withGroup(origins, false) }

// WithFailover is like [WithReplicas], but prefers the origins in the order given. It returns to an
// earlier one when that is back.
func WithFailover(origins ...string) Option { return withGroup(origins, true) }

func withGroup(origins []string, ordered bool) Option {
	origins = slices.Clone(origins)
	return option(func(t *Transport) {
		if err := t.gate.groups.Add(origins, ordered); err != nil {
			t.badOption = errors.Join(t.badOption, fmt.Errorf("retry: %w", err))
		}
	})
}

// WithHedging sends a second copy of an attempt that is slow, to another member of its group if there
// is one, and a third at most. The first good response wins, and the other copies are canceled.
// It learns what is slow from the origin's recent latencies.
//
// It copies only GET, HEAD, OPTIONS, QUERY, and a POST that is idempotent without sending a key, and
// only if they have no body or have GetBody. A copy counts as an attempt. Copies add at most about 5%
// to an origin's load, and none while it is throttling. Put it on the innermost Transport.
func WithHedging() Option {
	return option(func(t *Transport) { t.gate.hedger = new(hedge.Hedger) })
}

// WithHedgeAfter is like [WithHedging], but an attempt is slow after d. Zero or less turns hedging off.
func WithHedgeAfter(d time.Duration) Option {
	return option(func(t *Transport) {
		if t.gate.hedger = nil; d > 0 {
			t.gate.hedger = &hedge.Hedger{After: d}
		}
	})
}

// WithBreaker ends calls at once, as [CircuitOpen], while their origin is down. In a group, that is
// when every member is. An origin is down when nearly all its attempts fail, or pass their deadline
// while it answers nobody. Single calls still go through, less often as the outage lasts, and the
// first that succeeds ends it.
func WithBreaker() Option {
	return option(func(t *Transport) { t.gate.breaker = new(breaker.Breaker) })
}
