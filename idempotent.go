package retry

import (
	"cmp"
	"net/http"

	"github.com/retry/retry/internal/idemkey"
)

// Idempotent reports whether sending req twice does no more than sending it once. It is the default
// for [WithIdempotent].
//
// That holds if the IANA registry says so of its method, as it does of GET, HEAD, OPTIONS, TRACE,
// PUT, DELETE and QUERY. It also holds if req has an Idempotency-Key or X-Idempotency-Key that is not
// blank. As in net/http, a nil value for either marks the request without sending the header.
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
