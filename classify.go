package retry

import (
	"cmp"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"syscall"

	"github.com/retry/retry/internal/idemkey"
)

// Retryable reports whether an outcome is a transient failure. It is the default for
// [WithRetryable], and does not ask whether req is safe to send again.
//
// Transient are the statuses 408, 429 and 500 to 599; a connection that was refused, reset or closed
// early; an unreachable network; a timeout; an HTTP/2 stream reset or GOAWAY; and a temporary DNS
// failure. No other error is, nor any error once the context of req, which may be nil, has ended.
func Retryable(req *http.Request, resp *http.Response, err error) bool {
	if err != nil {
		return (req == nil || req.Context().Err() == nil) && transientKind(err) != ""
	}
	return resp != nil && (resp.StatusCode == http.StatusRequestTimeout ||
		resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode/100 == 5)
}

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

// The kinds of transient error, in words that are safe to log.
const (
	refused     = "connection refused"
	dropped     = "connection dropped"
	unreachable = "network unreachable"
	timedOut    = "timeout"
	streamReset = "stream reset"
	goingAway   = "server going away"
	dnsFailure  = "temporary DNS failure"
)

// The numbers are Winsock's. On Windows the named constants exist too, but no socket returns them.
var errnoKinds = map[syscall.Errno]string{
	syscall.ECONNREFUSED: refused, 10061: refused,
	syscall.ECONNRESET: dropped, 10054: dropped,
	syscall.ECONNABORTED: dropped, 10053: dropped,
	syscall.ENETRESET: dropped, 10052: dropped,
	syscall.EPIPE: dropped, 10058: dropped,
	syscall.ENETDOWN: unreachable, 10050: unreachable,
	syscall.ENETUNREACH: unreachable, 10051: unreachable,
	syscall.EHOSTDOWN: unreachable, 10064: unreachable,
	syscall.EHOSTUNREACH: unreachable, 10065: unreachable,
	syscall.ETIMEDOUT: timedOut, 10060: timedOut,
}

// net/http exports nothing for these errors, so they are known by how their text starts.
var textKinds = [...]struct{ prefix, kind string }{
	{"http: server closed idle connection", dropped},
	{"net/http: cannot rewind body after connection loss", dropped},
	{"http: CloseIdleConnections called", dropped}, // these three: the pool closed it before a reply was handed over
	{"http: idle connection timeout", dropped},
	{"http: putIdleConn: ", dropped},
	{"http2: client connection ", dropped}, // "lost"; "force closed", when another stream's write fails
	{"http2: client conn ", dropped},       // "is closed", "not usable", "could not be established"
	{"stream error: stream ID ", streamReset},
	{"http2: Transport: cannot retry err [", streamReset},
	{"http2: Transport received ", goingAway},
	{"http2: server sent GOAWAY", goingAway},
}

// transientKind returns the kind of a transient error, and "" for any other.
func transientKind(err error) string {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		if dns.IsNotFound || !dns.Temporary() {
			return ""
		}
		return dnsFailure
	}
	if errno, ok := errors.AsType[syscall.Errno](err); ok && errnoKinds[errno] != "" {
		return errnoKinds[errno]
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed):
		return dropped
	case isTimeout(err):
		return timedOut
	}
	for ; err != nil; err = errors.Unwrap(err) {
		text := err.Error()
		for _, known := range textKinds {
			if strings.HasPrefix(text, known.prefix) {
				return known.kind
			}
		}
	}
	return ""
}
