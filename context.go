package retry

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// A callContext is the one value that this package keeps in a context. It never changes once it is there.
//
// On a request it carries overrides down, and tells a Transport below which attempt this is. On the
// Request of a response it carries the call's outcome up, to the caller or to a Transport above.
type callContext struct {
	overrides    []CallOption
	attempt      int // zero if only overrides are set
	attemptsLeft int // the most that a Transport below may make; zero if that is up to it

	// These are set once the call has ended.
	decision      Decision
	resumable     bool          // a Transport has made the response's body resume by itself
	staysAtMember bool          // the response is a redirect to the same member of a group
	original      *http.Request // as the caller gave it, before any edit
}

type callContextKey struct{}

var noCallContext callContext

func callContextOf(ctx context.Context) *callContext {
	if cc, ok := ctx.Value(callContextKey{}).(*callContext); ok {
		return cc
	}
	return &noCallContext
}

// in returns ctx with cc.
func (cc callContext) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, callContextKey{}, &cc)
}

// Override returns a context whose requests use opts in place of their Transport's settings.
// Overrides add up, and the last wins. They reach every Transport that a request passes through.
func Override(ctx context.Context, opts ...CallOption) context.Context {
	cc := *callContextOf(ctx)
	cc.original = nil // ctx may be that of a response, and now goes on to another request
	cc.overrides = slices.DeleteFunc(slices.Concat(cc.overrides, opts), func(o CallOption) bool { return o == nil })
	return cc.in(ctx)
}

// Attempt returns which attempt req is, from 1. Use it in a policy, in [WithPrepare] or in a
// transport below. For the Request of a response it gives the number of attempts that were sent.
func Attempt(req *http.Request) int {
	if req == nil {
		return 1
	}
	return max(callContextOf(req.Context()).attempt, 1)
}

// An innerOutcome is what a Transport below did with an attempt. The outer one takes it over, so
// that the two do not multiply their attempts. The zero value means that there is none below.
type innerOutcome struct {
	attempts int
	gaveUp   Decision // why it gave up; zero if it did not
	resumes  bool     // it resumes the body
}

// innerOfResponse looks for what a Transport below has left on resp, the response to req.
func innerOfResponse(req *http.Request, resp *http.Response) (inner innerOutcome) {
	if resp.Request == req || resp.Request == nil {
		return inner
	}
	cc := callContextOf(resp.Request.Context())
	if cc.decision != 0 {
		inner = innerOutcome{attempts: cc.attempt, resumes: cc.resumable}
	}
	if cc.decision != Done {
		inner.gaveUp = cc.decision
	}
	return inner
}

// innerOfError looks for the Error that a Transport below made of req. Two other Errors can turn up
// in err, and say nothing of req. One is in bodyErr, when the caller uploads what another call is
// downloading. The other is from a request that a layer below made for itself, as for a token.
func innerOfError(req *http.Request, err, bodyErr error) innerOutcome {
	e, ok := errors.AsType[*Error](err)
	if !ok || errors.Is(bodyErr, e) || isFromAnotherRequest(e, err, req) {
		return innerOutcome{}
	}
	return innerOutcome{attempts: e.Attempts, gaveUp: e.Decision}
}

// isFromAnotherRequest reports whether cause, which err wraps, comes from a request that a layer below
// made for itself. An http.Client names its request in a url.Error, around the error of its transport.
func isFromAnotherRequest(cause, err error, req *http.Request) bool {
	e, ok := errors.AsType[*url.Error](err)
	if !ok || !errors.Is(e, cause) {
		return false
	}
	target, err := url.Parse(e.URL)
	return err != nil || !strings.EqualFold(e.Op, methodOf(req)) || target.Host != req.URL.Host || target.Path != req.URL.Path
}
