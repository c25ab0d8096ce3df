package backoff

import (
	"math"
	"math/rand/v2"
	"time"
)

// Stop is what [Schedule.Next] returns once [Config.MaxRetries] delays are used.
const Stop time.Duration = -1

// safetyCap is exact as a float64, and leaves a Duration room for as much again.
const safetyCap time.Duration = 1 << 62

// A Schedule yields the delays of one retry sequence. It is not safe for concurrent use.
// The zero value is the schedule of the zero [Config].
type Schedule struct {
	cfg  Config
	used int
	last float64 // in nanoseconds; a float, so that slow growth is not rounded away
}

// New returns a Schedule at its first delay.
func New(cfg Config) *Schedule { return &Schedule{cfg: cfg} }

// Reset goes back to the first delay.
func (s *Schedule) Reset() { s.used, s.last = 0, 0 }

// Next returns the next delay, or [Stop]. It reads no clock, does not sleep and does not allocate.
func (s *Schedule) Next() time.Duration {
	if s.cfg.MaxRetries > 0 && s.used >= s.cfg.MaxRetries {
		return Stop
	}
	s.used = min(s.used, math.MaxInt-1) + 1

	limit := safetyCap
	if s.cfg.MaxDelay > 0 {
		limit = min(s.cfg.MaxDelay, limit)
	}
	base := max(s.cfg.Base, 0)
	if base == 0 && s.used > 1 && s.factor() > 1 {
		base = time.Millisecond
	}
	base = min(base, limit)

	switch s.cfg.Strategy {
	case JitterAdditive:
		return AddJitter(s.exponential(base, limit), s.cfg.Jitter)
	case JitterEqual:
		d := s.exponential(base, limit)
		return AddJitter(d/2, d-d/2)
	case JitterDecorrelated:
		top := 3 * max(s.last, float64(base))
		d := capped(float64(base)+rand.Float64()*(top-float64(base)), base, limit)
		s.last = float64(d)
		return d
	case JitterSlotted:
		slots := min(1<<min(s.used, 62), int64(limit/max(base, 1))+1)
		return time.Duration(rand.N(slots)) * base
	default:
		return AddJitter(0, s.exponential(base, limit))
	}
}

// factor is the growth per delay. The strategies that ignore Config.Factor always grow.
func (s *Schedule) factor() float64 {
	switch f := s.cfg.Factor; {
	case f == 0, s.cfg.Strategy == JitterDecorrelated, s.cfg.Strategy == JitterSlotted:
		return 2
	case f > 1:
		return f
	default:
		return 1
	}
}

func (s *Schedule) exponential(base, limit time.Duration) time.Duration {
	if s.last == 0 || s.factor() == 1 {
		s.last = float64(base)
		return base
	}
	s.last = min(s.last*s.factor(), float64(limit))
	return capped(s.last, base, limit)
}

// capped converts ns to a Duration in [base, limit], which rounding alone would not ensure.
func capped(ns float64, base, limit time.Duration) time.Duration {
	return min(max(time.Duration(math.Round(min(ns, float64(safetyCap)))), base), limit)
}

// AddJitter returns base plus a random duration in [0, ceil), or the largest Duration if that
// overflows. A negative base counts as 0, and a ceil of zero or less adds nothing.
func AddJitter(base, ceil time.Duration) time.Duration {
	base = max(base, 0)
	if ceil <= 0 {
		return base
	}
	return base + min(rand.N(ceil), math.MaxInt64-base)
}
