package upstream

import (
	"cmp"
	"log/slog"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// A Status is the state of one origin. It has the fields of retry.OriginStatus, which describes them.
type Status struct {
	Origin      string
	Waiting     int
	Rate        float64
	PausedUntil time.Time
	Down        bool
	CircuitOpen bool
	BudgetLeft  float64
}

// Status returns that of every member of a group, and of every other origin that is not at rest, sorted.
func (s *Scheduler) Status(now time.Time) []Status {
	all := map[origin.Key]Status{}
	endpoints := maps.Collect(s.endpoints.all())
	maps.Copy(endpoints, s.members)
	for key, e := range endpoints {
		status := e.status(now)
		status.Origin = nameOf(e.url)
		all[key] = status
	}
	for _, q := range s.quotas.all() {
		key := origin.KeyOf(q.url)
		all[key] = q.addTo(cmp.Or(all[key], Status{Origin: nameOf(q.url), BudgetLeft: 1}), s.config.Pacing, now)
	}
	maps.DeleteFunc(all, func(key origin.Key, status Status) bool {
		return s.members[key] == nil && status == Status{Origin: status.Origin, BudgetLeft: 1}
	})
	return slices.SortedFunc(maps.Values(all), func(a, b Status) int { return strings.Compare(a.Origin, b.Origin) })
}

func nameOf(u *url.URL) string { return strings.ToLower(u.Scheme + "://" + u.Host) }

func (e *endpoint) status(now time.Time) Status {
	s := Status{Waiting: int(e.waiting.Load()), BudgetLeft: 1}
	if m := e.member.Load(); m != nil {
		state, _ := m.health.Status()
		s.CircuitOpen = state == health.Down
		s.Down = s.CircuitOpen || m.health.LeftOut()
	}
	if missing := e.budget.missing(now); missing > 0 {
		s.BudgetLeft = max(1-missing/e.budget.Tokens, 0)
	}
	return s
}

// addTo returns s with q's rate and pause. Without pacing, the rate is only for retries, and does not count.
func (q *quota) addTo(s Status, pacing bool, clock time.Time) Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	now := q.at(clock)
	if until := q.created.Add(q.pausedUntil).Round(0); q.pausedUntil > now && until.After(s.PausedUntil) {
		s.PausedUntil = until
	}
	switch {
	case !pacing || q.isIdle(now):
	case q.pace.rate > 0:
		s.Rate += q.pace.rate
	case q.allowance.period > 0:
		s.Rate += float64(q.allowance.gain) / q.allowance.period.Seconds()
	}
	return s
}

// logged is which states of an origin the log has as begun. The picker's logging mutex guards it.
type logged struct{ paused, paced, ejected, open bool }

// logChanges logs how the state of an attempt's member and quota differs from what the log has.
// If another call is doing that, it leaves the change for a later one to find.
func (f *features) logChanges(p *Permit) {
	m, q := p.member, p.quota
	if m == nil && q == nil || !f.logging.TryLock() {
		return
	}
	defer f.logging.Unlock()
	logChange := func(held *bool, holds bool, began, ended string, detail slog.Attr) {
		if holds && !*held {
			f.config.Logger.Warn(began, "origin", nameOf(p.url), detail)
		} else if *held && !holds {
			f.config.Logger.Info(ended, "origin", nameOf(p.url))
		}
		*held = holds
	}
	if q != nil {
		s := q.addTo(Status{}, f.config.Pacing, time.Now())
		logChange(&q.logged.paused, !s.PausedUntil.IsZero(), "retry: origin paused", "retry: pause ended", slog.Time("until", s.PausedUntil))
		logChange(&q.logged.paced, s.Rate > 0, "retry: origin paced", "retry: pacing ended", slog.Float64("rate", s.Rate))
	}
	if m != nil {
		s := m.status(time.Now())
		logChange(&m.logged.ejected, s.Down && !s.CircuitOpen, "retry: origin ejected", "retry: ejection ended", slog.Attr{})
		logChange(&m.logged.open, s.CircuitOpen, "retry: breaker open", "retry: breaker closed", slog.Attr{})
	}
}
