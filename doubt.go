package retry

import (
	"context"
	"net/http"
	"strings"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/neterr"
)

// A doubt is what a call does not know of the earlier sends of a write. If one of them was stored, or is
// still running, a later send can conflict with it. Such a conflict is not real, and must not look so.
type doubt struct {
	mayBeApplied bool // a send went unanswered, or failed at the server
	mayBeRunning bool // a send went unanswered
}

// note takes in an attempt of a write, once that has its verdict.
func (d *doubt) note(a *attempt, transient bool, s *sender) {
	if a.neverSent {
		return
	}
	if hasUnansweredSend(a, s) {
		d.mayBeApplied, d.mayBeRunning = true, true
	}
	if !transient || a.resp == nil || s.t.rules.saysNothingWasDone(a.resp) {
		return
	}
	switch status := a.resp.StatusCode; status {
	case http.StatusConflict, http.StatusPreconditionFailed, http.StatusTooManyRequests: // these turn a write away
	default:
		d.mayBeApplied = true
		d.mayBeRunning = d.mayBeRunning || neterr.IsLostByGateway(status)
	}
}

// hasUnansweredSend counts net/http's own resends too. A request with a body that is not idempotent has no
// such send before its last, since it is repeated only if the server provably did nothing.
func hasUnansweredSend(a *attempt, s *sender) bool {
	return (s.idempotent || !hasBody(s.req)) && a.trace.Unanswered(a.err)
}

// isOwnConflict reports whether a's response may be a conflict with an earlier send of the same write, if that was applied.
//
// Any 412 may be, since vendors put preconditions in headers of their own and in queries.
// A 409 has many other meanings, so it is doubted only under a standard precondition.
func isOwnConflict(a *attempt) bool {
	if a.resp == nil {
		return false
	}
	return a.resp.StatusCode == http.StatusPreconditionFailed || a.resp.StatusCode == http.StatusConflict && hasHeader(a.req, isPrecondition)
}

type keyInUseKey struct{}

// markKeyInUse tells the policies if a's 409 may come from an earlier send that still holds the idempotency key.
// The IETF draft for Idempotency-Key gives that status for a key that is in use.
func (d *doubt) markKeyInUse(a *attempt, s *sender) {
	if a.resp == nil || a.resp.StatusCode != http.StatusConflict || !idemkey.Sends(a.req.Header) {
		return
	}
	if d.mayBeRunning || hasUnansweredSend(a, s) {
		a.req = a.req.WithContext(context.WithValue(a.req.Context(), keyInUseKey{}, a.resp))
	}
}

// isKeyInUse reports whether markKeyInUse has marked req for resp. Either may be nil.
func isKeyInUse(req *http.Request, resp *http.Response) bool {
	return req != nil && resp != nil && resp.StatusCode == http.StatusConflict && req.Context().Value(keyInUseKey{}) == resp
}

// isWrite reports whether req's method is not safe, by the IANA registry.
func isWrite(req *http.Request) bool {
	switch methodOf(req) {
	case "GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PRI", "PROPFIND", "REPORT", "SEARCH":
		return false
	}
	return true
}

func isKeyOrPrecondition(name string) bool { return idemkey.IsName(name) || isPrecondition(name) }

// isPrecondition reports whether name is that of a precondition that RFC 9110 has for writes.
func isPrecondition(name string) bool {
	return strings.EqualFold(name, "If-Match") || strings.EqualFold(name, "If-None-Match") || strings.EqualFold(name, "If-Unmodified-Since")
}

func hasHeader(req *http.Request, matches func(name string) bool) bool {
	for name := range req.Header {
		if matches(name) {
			return true
		}
	}
	return false
}
