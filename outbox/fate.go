package outbox

import (
	"net/http"
	"time"
)

const (
	minWait         = 10 * time.Millisecond // keeps a zero backoff, or a server that says "now", from spinning
	redirectSpacing = time.Minute           // between sends that may each have done the work
)

// An outcomeKind is what an attempt showed.
type outcomeKind int

const (
	delivered  outcomeKind = iota
	rejected               // the server will never take this message
	failed                 // transiently
	refused                // for a reason that may be about the whole origin or about this message, as a 401
	redirected             // the same, but to the same host, so that the work may have been done
	offline                // there was no connection
	stopped                // delivery ended during the attempt

	// These two need no attempt.
	expired
	unreadable
)

// An outcome is what came of one job.
type outcome struct {
	kind       outcomeKind
	began, at  time.Time
	unanswered bool // the request may have reached the server, which has not said what it did

	status    int
	asked     time.Duration // by a Retry-After
	err, body string
}

// A background is what the schedule knew when a job began, about the refusals that came before it.
type background struct {
	heldSince    time.Time // of the first refusal among the messages with this key; zero if there is none
	othersArrive bool      // the origin has accepted a message since it refused this one
}

// A fate is what becomes of a message and of its origin.
type fate struct {
	kind   outcomeKind // as it counted
	state  state
	hold   hold
	obeyed time.Duration // the Retry-After that this attempt has put on the origin
}

// rules are the options that decide a fate.
type rules struct {
	maxAttempts int
	ttl         time.Duration
	delay       func(n int) time.Duration // the nth of the backoff
}

// patience is how long a refused message holds up those behind it.
func (r rules) patience() time.Duration { return min(3*time.Minute, r.ttl/4) }

// decide returns the fate of a message with state st, at an origin with hold h. It changes nothing.
func (r rules) decide(st state, h hold, o outcome, b background) fate {
	f := fate{kind: o.kind, state: st, hold: h}
	if o.kind == expired {
		f.state.reason = Expired
		return f
	}
	if o.kind == unreadable {
		f.state.reason = Unreadable
		return f
	}
	f.state.unanswered = st.unanswered || o.unanswered
	if o.kind == stopped {
		return f
	}
	f.state.wait, f.state.firm = wait{}, false
	if o.kind != delivered {
		f.state.lastStatus, f.state.lastError, f.state.lastBody = o.status, o.err, o.body
	}
	if o.kind == offline {
		if !h.offline.start.After(o.began) { // or another attempt has found that out meanwhile
			f.hold.tries++
			f.hold.offline = wait{o.at, r.delay(f.hold.tries)}
		}
		return f
	}
	f.hold.offline, f.hold.tries = wait{}, 0

	veryLong := o.asked > longestHold && (o.kind == failed || o.kind == refused || o.kind == redirected)
	askedAgain := veryLong && (h.remembersLongWait(o.at) || !b.heldSince.IsZero())
	switch {
	case o.kind == rejected && o.status == http.StatusConflict && st.unanswered: // the earlier attempt may still be running
		f.kind = failed
	case o.kind == failed && askedAgain:
		f.kind = refused
	}
	r.count(&f, o, b)
	if veryLong && f.state.refusedSince.IsZero() {
		f.state.refusedSince = o.at
	}
	if o.asked >= minWait && f.kind != delivered && f.kind != rejected && !askedAgain {
		obey(&f, wait{o.at, o.asked})
	} else if f.kind == delivered && !h.askedEnd().After(o.at) && !h.remembersLongWait(o.at) {
		f.hold.asked = wait{}
	}
	return f
}

// count sets the message's counts and its own wait, or makes it a dead letter.
func (r rules) count(f *fate, o outcome, b background) {
	st := &f.state
	if f.kind != refused {
		st.attempts++
	}
	if f.kind == refused || f.kind == redirected {
		if st.refusals++; st.refusedSince.IsZero() {
			st.refusedSince = o.at
		}
	} else {
		st.refusals, st.refusedSince = 0, time.Time{}
	}
	switch {
	case f.kind == delivered:
	case f.kind == rejected, st.refusals > 0 && b.othersArrive && o.at.Sub(b.heldSince) >= r.patience():
		f.kind, st.reason = rejected, Rejected
	case f.kind == refused:
		st.wait = wait{o.at, r.delay(st.refusals)}
		if o.asked > longestHold {
			st.wait.length = max(st.wait.length, time.Minute)
		}
	case st.attempts >= r.maxAttempts:
		st.reason = AttemptsUsed
	case f.kind == redirected:
		st.wait, st.firm = wait{o.at, max(r.delay(st.refusals), redirectSpacing)}, true
	default:
		st.wait = wait{o.at, r.delay(st.attempts)}
	}
}

// obey holds the origin for a Retry-After, which takes the place of the message's backoff.
func obey(f *fate, asked wait) {
	if next := (hold{asked: asked}); next.askedEnd().After(f.hold.askedEnd()) {
		f.hold.asked = asked
	}
	if f.obeyed = min(asked.length, longestHold); f.state.reason == 0 && (!f.state.firm || f.obeyed > f.state.wait.length) {
		f.state.wait, f.state.firm = wait{asked.start, f.obeyed}, true
	}
}
