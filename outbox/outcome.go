package outbox

import (
	"cmp"
	"net/http"
	"time"

	"github.com/retry/retry/internal/neterr"
)

const (
	minWait           = 10 * time.Millisecond // keeps a zero backoff, or a server that says "now", from spinning
	longestRetryAfter = time.Hour             // after this the server is asked again
	redirectSpacing   = time.Minute           // between sends that may each have done the work
)

// An outcomeKind is what a try showed. Every kind from rejected to offline is a miss.
type outcomeKind int

const (
	delivered  outcomeKind = iota
	rejected               // the server will never take this message
	failed                 // transiently
	denied                 // as by a 401, which may be about the whole origin or about this message
	redirected             // denied by a redirect to the same host, so that the work may have been done
	throttled              // a 429, or the client declined to send
	offline                // there was no connection
	stopped                // delivery ended during the try
	untried                // it is a dead letter for a reason that needs no try
)

// An outcome is what came of one job.
type outcome struct {
	kind       outcomeKind
	reason     Reason // only if it is untried
	at         time.Time
	took       time.Duration
	unanswered bool // the request may have reached the server, which has not said what it did
	timedOut   bool

	status    int
	asked     time.Duration // by a Retry-After
	err, body string
}

// rules are the options that decide what becomes of messages, and when they go.
type rules struct {
	maxAttempts int
	ttl         time.Duration
	delay       func(n int) time.Duration // the nth of the backoff
	timeout     time.Duration             // of a usual try

	concurrency, maxInFlight int // at one origin, and at all
}

// deniedTooLong reports whether a message that has been denied since a time may no longer hold up its key.
func (r *rules) deniedTooLong(since, now time.Time) bool {
	return !since.IsZero() && now.Sub(since) >= r.longestDenial()
}

func (r *rules) longestDenial() time.Duration { return min(3*time.Minute, r.ttl/4) }

// apply returns a message's state after the outcome of its job.
func (r *rules) apply(st state, o outcome, j job) state {
	st.unanswered = st.unanswered || o.unanswered
	if o.kind == rejected && o.status == http.StatusConflict && st.unanswered {
		o.kind = failed // an earlier send may still be running
	}
	// A gateway's answer says nothing of the message. So it uses no attempt of one that was tried out of turn.
	usesAttempt := o.kind == rejected || o.kind == redirected || o.kind == failed && (!j.outOfTurn || !isReceiverDown(o.status))
	// If it ends a message's attempts, the message is from then on like one that has long been denied.
	// It holds up no other, and dies only if another is accepted.
	spared := usesAttempt && o.kind == failed && r.isSpared(st, o)
	if spared {
		o.kind, usesAttempt = denied, false
		st.attempts, st.deniedSince = max(st.attempts, r.maxAttempts), o.at.Add(-r.longestDenial())
	}
	switch o.kind {
	case stopped, untried:
		st.reason = o.reason
		return st
	case delivered:
		st.attempts++
		return st
	case denied, redirected:
		st.deniedSince = cmp.Or(st.deniedSince, o.at)
	case rejected, failed, throttled:
		st.deniedSince = time.Time{}
	case offline: // which says nothing of a denial
	}
	st.lastStatus, st.lastError, st.lastBody = o.status, o.err, o.body

	if usesAttempt {
		st.attempts, st.freeTries = st.attempts+1, 0
	} else {
		st.freeTries++
	}
	switch singledOut := o.kind != offline && j.othersAccepted && r.deniedTooLong(st.deniedSince, o.at); {
	case o.kind == rejected, singledOut && !spared:
		st.reason = Rejected
	case singledOut, usesAttempt && st.attempts >= r.maxAttempts:
		st.reason = AttemptsUsed
	}
	st.wait, st.firm = r.nextWait(st, o, j.outOfTurn)
	return st
}

// isReceiverDown reports whether status is what a gateway answers while its receiver is down.
func isReceiverDown(status int) bool {
	return status == http.StatusServiceUnavailable || neterr.IsLostByGateway(status)
}

// isSpared reports whether a message outlives o, a transient failure, though that leaves it no attempt.
// It does if its receiver seems to be down. One other failure amid a gateway's answers does not show otherwise.
func (r *rules) isSpared(st state, o outcome) bool {
	sparedBefore := st.attempts >= r.maxAttempts && st.freeTries > 0
	return sparedBefore || st.attempts+1 >= r.maxAttempts && (isReceiverDown(o.status) || isReceiverDown(st.lastStatus))
}

// nextWait returns a message's wait after a miss, and whether that is firm.
func (r *rules) nextWait(st state, o outcome, outOfTurn bool) (_ wait, firm bool) {
	// As the TTL nears the waits shrink, so that a receiver which is back in time gets the message.
	timeLeft := r.ttl - o.at.Sub(st.enqueued)
	length := min(r.delay(cmp.Or(st.freeTries, st.attempts)), max(timeLeft/2, time.Second))
	if outOfTurn {
		length = 0 // it waits for those before it
	}
	if o.asked >= minWait {
		length, firm = min(o.asked, longestRetryAfter), true
	}
	if o.kind == redirected {
		length, firm = max(length, redirectSpacing), true
	}
	return wait{o.at, length}, firm
}
