package retry

import (
	"errors"
	"fmt"
	"net/http"

	"github.com/retry/retry/internal/resume"
)

// conclude reports why the call has ended, and returns that. In two cases the last attempt's outcome
// would mislead the caller, and is replaced.
func (c *call) conclude(end Decision) Decision {
	switch a := &c.last; {
	case end == Canceled && a.inner.gaveUp != Canceled:
		a.fail(cancellation(c.ctx, c.ended(), a.err, c.lastFailure))
	case c.doubt.mayBeApplied && isOwnConflict(a):
		a.fail(fmt.Errorf("%w, but the conflict may be with this very write: an earlier send of it may have been applied", failureOf(a)))
		end = NotIdempotent
	}
	if c.reporter != nil {
		c.reporter.tell(&c.last, c.tally.sent, end, 0)
	}
	c.finished = true
	return end
}

// finish turns the last attempt into what RoundTrip returns.
func (c *call) finish(end Decision) (*http.Response, error) {
	a := &c.last
	if a.err != nil {
		return nil, c.finalError(end)
	}
	resumes := a.inner.resumes
	if end == Done && (a.host != "" || resume.HasValidator(a.resp)) {
		resumes = watchBody(c) || resumes
	}
	c.label(end, resumes)
	return a.resp, nil
}

// finalError returns the error of a call that has no response.
func (c *call) finalError(end Decision) error {
	a := &c.last
	// A first error that is final goes back as it is. But if it holds another call's Error, Outcome
	// would take that for this call's.
	_, holdsAnother := errors.AsType[*Error](a.err)
	isFirstAndFinal := end == Final && c.tally.troubleBegan.IsZero() && !holdsAnother
	isWrappedBelow := a.inner.gaveUp != 0
	if isFirstAndFinal || isWrappedBelow {
		return a.err
	}
	return &Error{Attempts: c.tally.sent, Decision: end, Err: a.err}
}

// label puts the call's outcome in the context of its response's Request, where Outcome and Attempt find it.
// A response with no label counts as done at the first attempt, which saves a healthy call a copy.
func (c *call) label(end Decision, resumes bool) {
	a, resp := &c.last, c.last.resp
	needsLabel := end != Done || c.tally.sent > 1 || c.given.attempt != 0 || resumes || isRedirect(resp)
	switch {
	case !needsLabel && resp.Request == a.sent && c.sender.sendsUnedited(a):
		resp.Request = c.sender.req
		return
	case !needsLabel && !a.hasOwnContext():
		return
	case resp.Request == nil:
		resp.Request = a.req
	}
	outcome := callContext{overrides: c.given.overrides, attempt: c.tally.sent, decision: end, resumable: resumes, original: c.sender.req}
	if a.host != "" {
		outcome.staysAtMember = keepRedirectHome(resp, c.sender.req.URL, a.host)
	}
	// It goes in the caller's context, since the attempt's may end when the body is closed.
	resp.Request = resp.Request.WithContext(outcome.in(c.ctx))
}
