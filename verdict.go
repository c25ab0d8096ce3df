package retry

import (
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
	switch v.class = health.ClassOf(a.resp, a.err, failed, ended); {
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
