package retry

import (
	"cmp"
	"net/http"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/neterr"
)

// Retryable reports whether an outcome is a transient failure: one that may be gone on another try.
// It is the default for [WithRetryable], and does not ask whether req is safe to send again.
//
// These are transient:
//
//   - The statuses 408, 429 and 500 to 599, also as a proxy's answer to CONNECT.
//   - A connection that is refused, reset, closed early or damaged on the wire.
//   - An unreachable network, a temporary DNS failure, or a unix socket that is missing.
//   - A timeout.
//   - This machine running short of ports, files or buffers.
//   - An HTTP/2 or HTTP/3 stream that is reset, or a server that is going away.
//   - A 409 to a write with an idempotency key, if an earlier send of it went unanswered and so may still be running.
//
// No other error is transient. Nor is any error, once the context of req has ended. req may be nil.
func Retryable(req *http.Request, resp *http.Response, err error) bool {
	if err != nil {
		return (req == nil || req.Context().Err() == nil) && neterr.KindOf(err) != neterr.Final
	}
	return resp != nil && (neterr.IsTransientStatus(resp.StatusCode) || isKeyInUse(req, resp))
}

// Idempotent reports whether sending req twice does no more than sending it once. It is the default
// for [WithIdempotent].
//
// That holds if the IANA registry says so of its method, as it does of GET, HEAD, OPTIONS, TRACE,
// PUT, DELETE and QUERY. It also holds if req has an Idempotency-Key or X-Idempotency-Key that is not
// blank. As in net/http, you can set either header to nil, which marks the request and sends nothing.
func Idempotent(req *http.Request) bool {
	if req == nil {
		return false
	}
	switch methodOf(req) { // methods are case-sensitive: RFC 9110, section 9.1
	case "GET", "HEAD", "OPTIONS", "TRACE", "PUT", "DELETE", "QUERY",
		"ACL", "BASELINE-CONTROL", "BIND", "CHECKIN", "CHECKOUT", "COPY", "LABEL", "LINK", "MERGE",
		"MKACTIVITY", "MKCALENDAR", "MKCOL", "MKREDIRECTREF", "MKWORKSPACE", "MOVE", "ORDERPATCH", "PRI",
		"PROPFIND", "PROPPATCH", "REBIND", "REPORT", "SEARCH", "UNBIND", "UNCHECKOUT", "UNLINK",
		"UNLOCK", "UPDATE", "UPDATEREDIRECTREF", "VERSION-CONTROL":
		return true
	}
	return idemkey.Has(req.Header)
}

func methodOf(req *http.Request) string { return cmp.Or(req.Method, http.MethodGet) }
