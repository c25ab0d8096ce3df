// Package breaker finds out which origins are down, so that calls to them can fail at once.
package breaker

import (
	"net/url"
	"sync"
	"time"

	"github.com/retry/retry/internal/origin"
)

const (
	failuresToOpen = 20 // in a row

	// Failures often come back sooner than successes. So while many attempts are unanswered, a run of
	// quick failures must outnumber them so many times, or else last this long.
	outnumber, longRun = 4, 5 * time.Second

	// An open circuit lets an attempt through after a twentieth of the time that it has been open.
	probesPerOutage          = 20
	minProbeGap, maxProbeGap = 100 * time.Millisecond, 10 * time.Second
)

// A Breaker has a circuit for each origin. It is safe for concurrent use. A nil Breaker never opens.
type Breaker struct{ circuits origin.Table[circuit] }

type circuit struct {
	mu       sync.Mutex
	inFlight int
	answers  int64 // responses so far

	failures     int // in a row
	firstFailure time.Time

	openedAt, nextProbe time.Time // zero while it is closed
}

func (c *circuit) open() bool { return !c.openedAt.IsZero() }

func (c *circuit) worth() float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return float64(c.failures + c.inFlight)
}

// lock returns the circuit of u's origin, locked, or nil if it has none.
func (b *Breaker) lock(u *url.URL) *circuit {
	if b == nil {
		return nil
	}
	e := b.circuits.Get(u)
	if e == nil {
		return nil
	}
	e.Value.mu.Lock()
	return &e.Value
}

// IsOpen reports whether u's origin is down.
func (b *Breaker) IsOpen(u *url.URL) bool {
	c := b.lock(u)
	if c == nil {
		return false
	}
	defer c.mu.Unlock()
	return c.open()
}

// Admit reports whether an attempt may go to u's origin. While that is down, it says so now and then.
func (b *Breaker) Admit(u *url.URL) bool {
	c := b.lock(u)
	if c == nil {
		return true
	}
	defer c.mu.Unlock()
	if !c.open() {
		return true
	}
	now := time.Now()
	if now.Before(c.nextProbe) {
		return false
	}
	c.nextProbe = now.Add(min(max(now.Sub(c.openedAt)/probesPerOutage, minProbeGap), maxProbeGap))
	return true
}

// A Trip is one attempt, as its circuit sees it. The zero Trip counts for nothing.
type Trip struct {
	circuit       *circuit
	answersBefore int64
}

// Begin counts an attempt that is being sent to u's origin.
func (b *Breaker) Begin(u *url.URL) Trip {
	if b == nil {
		return Trip{}
	}
	c := &b.circuits.Add(u, (*circuit).worth).Value
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight++
	return Trip{circuit: c, answersBefore: c.answers}
}

// End records the attempt's result, and makes t the zero Trip.
func (t *Trip) End(result origin.Result, now time.Time) {
	c := t.circuit
	if t.circuit = nil; c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inFlight--
	silent := result == origin.TimedOut && c.answers == t.answersBefore
	if result.Answered() {
		c.answers++
	}
	switch {
	case result == origin.Served, result == origin.Throttled:
		c.failures, c.openedAt = 0, time.Time{}
	case result == origin.Failed, result == origin.Dropped, result == origin.Unreachable, silent:
		c.failed(now, silent)
	}
}

func (c *circuit) failed(now time.Time, silent bool) {
	if c.failures++; c.failures == 1 {
		c.firstFailure = now
	}
	certain := silent || c.failures >= outnumber*c.inFlight || now.Sub(c.firstFailure) >= longRun
	if !c.open() && c.failures >= failuresToOpen && certain {
		c.openedAt, c.nextProbe = now, now.Add(minProbeGap)
	}
}
