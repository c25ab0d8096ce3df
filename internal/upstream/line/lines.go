// Package line makes calls take turns at an origin that has refused some with "too many requests".
//
// Each such origin has a line. A call joins it, gets a Ticket, and waits until the line gives it a
// turn or sends it away. pace.go decides how fast turns are given, and patience.go who cannot wait.
// A line has one timer while anyone is in it, and no goroutine.
package line

import (
	"net/url"
	"time"
)

// Rules say what the lines of one Transport do. With neither Paces nor Pauses, only calls that were
// refused wait in line.
type Rules struct {
	Paces       bool          // every attempt waits in line, and a server's wait holds the whole line
	Pauses      bool          // the same, but a server's wait also starts a line, and no rate is learned unless Paces
	LongestHold time.Duration // the longest that a server's wait may hold a line
}

// TakesAll reports whether every attempt waits in line, and not only those that follow a refusal.
func (r *Rules) TakesAll() bool { return r.Paces || r.Pauses }

// Learns reports whether lines give turns at a rate that they learn from refusals.
func (r *Rules) Learns() bool { return r.Paces || !r.Pauses }

// Lines holds the line of each origin. It is safe for concurrent use, once Rules has been set.
type Lines struct {
	Rules
	table Table[line]
}

// Idle reports whether no origin has a line.
func (ls *Lines) Idle() bool { return ls.table.Empty() }

// Has reports whether u's origin has a line. It takes no lock.
func (ls *Lines) Has(u *url.URL) bool { return ls.table.Get(u) != nil }

// A Turn is leave to send one attempt. The zero Turn is that of an attempt that did not wait in line.
type Turn struct{ at time.Time }

// Accepted records that u's origin served an attempt. If the attempt did not wait in line, this
// reads no clock, and takes a lock only now and then to see whether the line can be forgotten.
func (ls *Lines) Accepted(u *url.URL, turn Turn) {
	e := ls.table.Get(u)
	if e == nil {
		return
	}
	l := &e.Value
	if turn.at.IsZero() && l.acceptedOutOfTurn.Add(1)%forgetAfterAccepts != 0 {
		return
	}
	if ls.lock(e) {
		defer l.mu.Unlock()
		now := time.Now()
		if !turn.at.IsZero() {
			l.accepted(1, now)
			l.pace.turnAccepted(turn.at, now)
		}
		l.serve(now)
	}
}

// Failed records a transient failure at u's origin. A refusal is one that means "slower". wait is
// what the server asked for, or zero.
func (ls *Lines) Failed(u *url.URL, turn Turn, now time.Time, refusal bool, wait time.Duration) {
	refusal = refusal && ls.Learns()
	holds := ls.TakesAll() && min(wait, ls.LongestHold) > 0
	var l *line
	switch {
	case refusal, holds && ls.Pauses:
		l = ls.open(u, now)
	case holds:
		l = ls.find(u, now)
	}
	if l == nil {
		return
	}
	defer l.mu.Unlock()
	if refusal {
		l.refused(turn, now)
	}
	if holds {
		l.hold(now, wait, refusal && !turn.at.IsZero())
	}
	l.serve(time.Now())
}

// Held reports whether a server's wait is holding the line of u's origin.
func (ls *Lines) Held(u *url.URL) bool {
	if !ls.TakesAll() || !ls.Has(u) {
		return false
	}
	now := time.Now()
	l := ls.find(u, now)
	if l == nil {
		return false
	}
	defer l.mu.Unlock()
	return l.heldUntil.After(now)
}

// Join puts a call in the line of u's origin, and returns its Ticket, which it must Wait on.
// It returns nil if that origin has no line.
func (ls *Lines) Join(u *url.URL, terms Terms) *Ticket {
	now := time.Now()
	l := ls.find(u, now)
	if l == nil {
		return nil
	}
	defer l.mu.Unlock()
	return l.join(terms, now)
}

// find returns the line of u's origin, locked, or nil if there is none or it is no longer needed.
func (ls *Lines) find(u *url.URL, now time.Time) *line {
	e := ls.table.Get(u)
	if e == nil || !ls.lock(e) {
		return nil
	}
	if l := &e.Value; !l.forgetIfUnneeded(now) {
		return l
	}
	e.Value.mu.Unlock()
	return nil
}

// open returns the line of u's origin, locked. It starts one if there is none.
func (ls *Lines) open(u *url.URL, now time.Time) *line {
	for {
		e := ls.table.Add(u, func(l *line) float64 { return l.worth(now) })
		l := &e.Value
		l.mu.Lock()
		if l.rules == nil {
			l.start(&ls.Rules, func() { ls.table.Delete(e) }, now)
			return l
		}
		if !l.forgetIfUnneeded(now) {
			return l
		}
		l.mu.Unlock()
	}
}

// lock locks e's line and reports true, unless open has yet to start that line.
func (ls *Lines) lock(e *Entry[line]) bool {
	e.Value.mu.Lock()
	if e.Value.rules == nil {
		e.Value.mu.Unlock()
		return false
	}
	return true
}
