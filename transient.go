package retry

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"iter"
	"net"
	"net/http"
	"net/url"
	"syscall"

	"github.com/retry/retry/internal/replay"
	"github.com/retry/retry/internal/watchdog"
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
//
// No other error is, nor any error once the context of req, which may be nil, has ended.
func Retryable(req *http.Request, resp *http.Response, err error) bool {
	if err != nil {
		return (req == nil || req.Context().Err() == nil) && kindOfError(err) != final
	}
	return resp != nil && transientStatus(resp.StatusCode)
}

func transientStatus(code int) bool {
	return code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code/100 == 5
}

// An errorKind names a transient error, in words that are safe to log.
type errorKind string

const (
	final       errorKind = "" // not transient
	refused     errorKind = "connection refused"
	dropped     errorKind = "connection dropped"
	damaged     errorKind = "connection damaged"
	unreachable errorKind = "network unreachable"
	timedOut    errorKind = "timeout"
	streamReset errorKind = "stream reset"
	goingAway   errorKind = "server going away"
	dnsFailure  errorKind = "temporary DNS failure"
	proxyFailed errorKind = "proxy failure"
	tlsFailure  errorKind = "temporary TLS failure"
	shortage    errorKind = "out of local resources"
)

// The numbers are Winsock's. On Windows the named constants exist too, but no socket returns them.
var errnoKinds = map[syscall.Errno]errorKind{
	syscall.ECONNREFUSED: refused, 10061: refused,
	syscall.ECONNRESET: dropped, 10054: dropped,
	syscall.ECONNABORTED: dropped, 10053: dropped,
	syscall.ENETRESET: dropped, 10052: dropped,
	syscall.ENOTCONN: dropped, 10057: dropped,
	syscall.EPIPE: dropped, 10058: dropped,
	syscall.ENETDOWN: unreachable, 10050: unreachable,
	syscall.ENETUNREACH: unreachable, 10051: unreachable,
	syscall.EHOSTDOWN: unreachable, 10064: unreachable,
	syscall.EHOSTUNREACH: unreachable, 10065: unreachable,
	syscall.ETIMEDOUT: timedOut, 10060: timedOut,
	syscall.EADDRINUSE: shortage, 10048: shortage,
	syscall.EADDRNOTAVAIL: shortage, 10049: shortage,
	syscall.EMFILE: shortage, 10024: shortage,
	syscall.ENOBUFS: shortage, 10055: shortage,
	syscall.ENFILE: shortage, syscall.ENOMEM: shortage,
}

// kindOfError judges err by the outermost error in it that is known. The order matters: quic-go wraps
// net.ErrClosed in every error that ends a connection, even one for a bad certificate.
func kindOfError(err error) errorKind {
	for each := range chain(err) {
		if kind, known := kindByType(each); known {
			return kind
		}
		if kind, known := kindByText(each.Error()); known {
			return kind
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed),
		errors.Is(err, replay.ErrReaderClosed), errors.Is(err, watchdog.ErrAbandoned):
		return dropped
	case isTimeout(err):
		return timedOut
	}
	return final
}

// kindByType looks at err itself, and not at what it wraps.
func kindByType(err error) (_ errorKind, known bool) {
	switch e := err.(type) { //nolint:errorlint // kindOfError does the unwrapping
	case *net.DNSError:
		return onlyIf(!e.IsNotFound && e.Temporary(), dnsFailure), true
	case syscall.Errno:
		kind, known := errnoKinds[e]
		return kind, known
	case *net.OpError:
		// A server that restarts removes its socket's file, and makes it again.
		if e.Op == "dial" && e.Net == "unix" && errors.Is(e.Err, syscall.ENOENT) {
			return refused, true
		}
	case *tls.CertificateVerificationError:
		return final, true
	case proxyRefusal:
		return onlyIf(transientStatus(e.status), proxyFailed), true
	}
	return final, false
}

// isConnectError reports whether err, which may be nil, is from a look-up, a dial or a TLS handshake.
func isConnectError(err error) bool {
	if errors.Is(err, context.Canceled) {
		return false
	}
	for each := range chain(err) {
		switch e := each.(type) { //nolint:errorlint // chain does the unwrapping
		case *net.DNSError, *tls.CertificateVerificationError, tls.RecordHeaderError, tls.AlertError, proxyRefusal,
			x509.UnknownAuthorityError, x509.CertificateInvalidError, x509.HostnameError:
			return true
		case *net.OpError:
			if e.Op == "dial" || e.Op == "proxyconnect" || e.Op == "remote error" { // the last is a TLS alert
				return true
			}
		}
	}
	return false
}

func onlyIf(transient bool, kind errorKind) errorKind {
	if transient {
		return kind
	}
	return final
}

// chain yields err and all that it wraps, from the outside in.
func chain(err error) iter.Seq[error] {
	return func(yield func(error) bool) {
		for queue := []error{err}; len(queue) > 0; queue = queue[1:] {
			switch e := queue[0].(type) { //nolint:errorlint // this is the unwrapping
			case nil:
				continue
			case interface{ Unwrap() error }:
				queue = append(queue, e.Unwrap())
			case interface{ Unwrap() []error }:
				queue = append(queue, e.Unwrap()...)
			}
			if !yield(queue[0]) {
				return
			}
		}
	}
}

// A proxyRefusal is a proxy's answer to CONNECT, other than 200.
type proxyRefusal struct{ status int }

func (e proxyRefusal) Error() string {
	return fmt.Sprintf("the proxy answered CONNECT with %d %s", e.status, http.StatusText(e.status))
}

// keepProxyStatus is for a pool of our own. Otherwise net/http gives only the proxy's reason phrase,
// which can be any text.
func keepProxyStatus(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode != http.StatusOK {
		return proxyRefusal{status: resp.StatusCode}
	}
	return nil
}
