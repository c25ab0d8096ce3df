package retry

import (
	"cmp"
	"errors"
	"time"

	"github.com/retry/retry/internal/readahead"
	"github.com/retry/retry/internal/upstream"
)

// A reporter owns what a call tells its observers and its log.
type reporter struct {
	observer func(Event)
	log      callLog

	nextKind   AttemptKind
	afterCall  bool  // RoundTrip has returned, so no Event ends the call
	limiterErr error // why the Limiter refused a retry

	// These have happened since the last Event.
	slept   time.Duration
	sent    SentAttempt
	earlier *[]SentAttempt
}

func newReporter(t *Transport, observer func(Event)) reporter {
	return reporter{observer: observer, log: newCallLog(t), nextKind: FirstAttempt}
}

// An account is what is to be reported of an attempt that was sent.
type account struct {
	SentAttempt
	at time.Time
}

// expect says why the next attempt is sent, if it is no retry.
func (r *reporter) expect(kind AttemptKind) {
	r.nextKind, r.afterCall = kind, r.afterCall || kind == ResumeAttempt
}

// waited notes a wait for a permit, whether or not that came.
func (r *reporter) waited(delay upstream.Delay) {
	r.slept += delay.Total
	r.log.waited, r.log.cause = delay.Total, delay.Cause
}

// planned announces the retry after a, the last of so many attempts. If its wait is too long, it keeps that for the log.
func (r *reporter) planned(a *attempt, attempts int, end Decision, plan upstream.Plan, view upstream.View) {
	wait := plan.NotBefore.Sub(plan.Made)
	switch {
	case end == goOn:
		r.tell(a, attempts, Retrying, max(wait, view.QueueWait))
	case end == WaitTooLong && plan.Cause == causeRetryAfter && wait > plan.LongestPause:
		r.log.waitAsked, r.log.waitLimit = wait, plan.LongestPause
	case end == WaitTooLong:
		r.log.waitAsked, r.log.waitLimit = wait, plan.LatestStart(view.AnswerTime).Sub(plan.Made)
	}
}

// departed opens the account of a, if it is about to be sent.
func (r *reporter) departed(a *attempt, number int) {
	if a.sent != nil {
		a.account = account{SentAttempt{Kind: r.nextKind, Number: number, Host: a.req.URL.Host}, time.Now()}
		r.log.departed(a.req, r.nextKind)
	}
	r.nextKind = RetryAttempt
}

// arrived notes that a has come back, or was canceled.
func (r *reporter) arrived(a *attempt) {
	if a.account.Kind == 0 {
		return
	}
	a.account.Took = time.Since(a.account.at)
	if a.resp != nil {
		a.account.Status = a.resp.StatusCode
	}
}

// settled keeps the account of a for the next Event.
func (r *reporter) settled(a *attempt) {
	if a.account.Kind == 0 {
		return
	}
	if r.sent.Kind != 0 {
		r.earlier = new(append(*cmp.Or(r.earlier, new([]SentAttempt)), r.sent))
	}
	r.sent, r.sent.Err = a.account.SentAttempt, a.err
	r.log.took = a.account.Took
}

// tell reports the decision that follows a, the last of so many attempts. wait is that of a planned retry.
func (r *reporter) tell(a *attempt, attempts int, decision Decision, wait time.Duration) {
	if decision == Retrying && r.nextKind == ResumeAttempt {
		decision = Resuming
	}
	e := Event{
		Request: a.req, Response: a.resp, Err: a.err, Attempt: attempts, Wait: wait, Decision: decision,
		EndsCall: !r.afterCall && decision != Retrying, Waited: r.slept, sent: r.sent, earlier: r.earlier,
	}
	r.slept, r.sent, r.earlier = 0, SentAttempt{}, nil
	if r.limiterErr != nil {
		e.Err = errors.Join(a.err, r.limiterErr)
	}
	if r.observer != nil {
		r.observe(&e, a.watch.Deadline())
	}
	if r.log.enabled() && decision != Done {
		r.log.decided(&e, a.err, r.limiterErr)
	}
}

// observe calls the observer. The attempt has its verdict by now, so its timeout can no longer cut
// the body. But a Peek at a body that stalls must still end, and so it gives up at the deadline.
func (r *reporter) observe(e *Event, deadline time.Time) {
	if !deadline.IsZero() && hasContent(e.Response) {
		body := readahead.Of(e.Response)
		body.SetPeekDeadline(deadline)
		defer body.SetPeekDeadline(time.Time{})
	}
	r.observer(*e)
}
