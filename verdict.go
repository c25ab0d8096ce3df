package retry

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/upstream/health"
)

// goOn stands for no reason to end a call. Users never see it.
const goOn Decision = 0

// A verdict is what an attempt's outcome means. It is a value, which verdictOn makes.
type verdict struct {
	end        Decision     // why the call must end; goOn for a transient failure
	class      health.Class // what it shows of its endpoint
	permanent  bool         // another attempt at the same endpoint would fail in the same way
	serverWait serverWait
	at         time.Time     // only of a transient failure, since a healthy call reads no clock
	took       time.Duration // until its response, if it is such a failure and was timed
}

// isThrottled reports whether the attempt was told to slow down, as by a 429.
func (v verdict) isThrottled() bool { return v.class == health.Throttled }

// review returns the verdict on a. First it replaces a's outcome with the true cause of that, if there is another.
func (c *call) review(a *attempt) verdict {
	if c.reporter != nil {
		c.reporter.arrived(a)
	}
	c.tally.sent += max(a.inner.attempts-1, 0) // the first was counted when it left
	if a.err != nil {
		c.findCause(a)
	}
	if c.sender.isWrite {
		c.doubt.markKeyInUse(a, &c.sender)
	}

	// The timeout keeps running while the policies do, since they may Peek at a body that stalls.
	v := c.judge(a)
	var cut error
	if v.end == Done && c.settings.responseBuffer > 0 && c.sender.idempotent && !a.inner.resumes {
		cut = buffer(a.resp, c.settings.responseBuffer)
	}
	timedOut := a.stopTimeout()
	switch {
	case timedOut:
		return c.judge(a)
	case v.end == goOn && c.sender.bodyErr() != nil:
		c.sender.blameBody(a)
		return c.judge(a)
	case cut != nil && (c.ended() != nil || c.settings.isTransient(a.req, nil, cut)):
		a.fail(cut) // any other error is left for the caller to meet in the body
		return c.judge(a)
	}
	return v
}

// findCause replaces a's error, if that came of a timeout or of the caller's own body.
func (c *call) findCause(a *attempt) {
	a.stopTimeout() // so that the policy sees a timeout, and not the cancellation that it caused
	c.sender.blameBody(a)
	// The base's error need not name the deadline that caused it, as with http.Client.Timeout.
	if ended := c.ended(); errors.Is(ended, context.DeadlineExceeded) && !neterr.IsTimeout(a.err) {
		a.err = withBoth(ended, a.err)
	}
}

func (c *call) judge(a *attempt) verdict { return c.t.verdictOn(a, &c.settings, c.ended()) }

// verdictOn judges a, and changes nothing. ended is why the caller has ended the call, or nil.
// Its cases are in order of rank.
func (t *Transport) verdictOn(a *attempt, s *settings, ended error) (v verdict) {
	if s.retryable != nil || s.retryAfter != nil {
		v.at = time.Now() // the user's policies may take their time, and a wait counts from now
	}
	switch {
	case a.err != nil && ended != nil:
		v.end = Canceled
	case a.callersFault:
		v.end = Final
	case a.inner.gaveUp != 0:
		v.end = a.inner.gaveUp
	case s.isTransient(a.req, a.resp, a.err):
		v.permanent, v.serverWait = a.err != nil && neterr.IsResentInVain(a.err), s.serverWait(a.resp)
	case a.host != "" && !a.neverSent && neterr.IsConnect(a.err): // another member may well connect
		v.permanent = true
	case a.err != nil:
		v.end = Final
	default:
		v.end = Done
	}
	if v.end == goOn && v.at.IsZero() {
		v.at = time.Now()
	}
	if v.end == goOn && a.resp != nil && !a.permit.Sent.IsZero() {
		v.took = v.at.Sub(a.permit.Sent)
	}

	failed := v.end == goOn || a.inner.gaveUp != 0 && v.end != Canceled
	v.class = health.ClassOf(a.resp, a.err, failed, ended)
	switch {
	case a.neverSent:
		v.class = health.NotSent
	case failed && a.resp != nil && t.meansSlower(a.resp, v.serverWait):
		v.class = health.Throttled
	}
	return v
}

func (s *settings) isTransient(req *http.Request, resp *http.Response, err error) bool {
	if s.retryable != nil {
		return s.retryable(req, resp, err)
	}
	return Retryable(nil, resp, err) || isKeyInUse(req, resp) // the caller's cancellation has been dealt with
}

// meansSlower reports whether resp, a transient failure, means "slower" as a 429 does.
func (t *Transport) meansSlower(resp *http.Response, asked serverWait) bool {
	return resp.StatusCode/100 == 4 && asked.given ||
		t.config.Pacing && (resp.StatusCode == http.StatusServiceUnavailable && asked.given || t.rules.saysNothingWasDone(resp))
}
