// Package neterr tells the errors of an HTTP client apart: which are transient, and which show that
// nothing was sent.
package neterr

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
)

// IsTransientStatus reports whether code is 408, 429 or 5xx.
func IsTransientStatus(code int) bool {
	return code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code/100 == 5
}

// IsLostByGateway reports whether code is how a gateway says that it got no answer from the server behind it.
func IsLostByGateway(code int) bool {
	return code == http.StatusBadGateway || code == http.StatusGatewayTimeout
}

// A Kind names a transient error, in words that are safe to log.
type Kind string

// The kinds of error.
const (
	Final       Kind = "" // not transient
	refused     Kind = "connection refused"
	dropped     Kind = "connection dropped"
	damaged     Kind = "connection damaged"
	unreachable Kind = "network unreachable"
	timedOut    Kind = "timeout"
	streamReset Kind = "stream reset"
	goingAway   Kind = "server going away"
	dnsFailure  Kind = "temporary DNS failure"
	proxyFailed Kind = "proxy failure"
	tlsFailure  Kind = "temporary TLS failure"
	shortage    Kind = "out of local resources"
)

// The numbers are Winsock's. On Windows the named constants exist too, but no socket returns them.
var errnoKinds = map[syscall.Errno]Kind{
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

// KindOf judges err by the outermost error in it that is known. The order matters: quic-go wraps
// net.ErrClosed in every error that ends a connection, even one for a bad certificate.
func KindOf(err error) Kind {
	for _, each := range chain(err) {
		if kind, known := kindByType(each); known {
			return kind
		}
		if kind, known := kindByText(each.Error()); known {
			return kind
		}
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, net.ErrClosed), errors.As(err, new(*Dropped)):
		return dropped
	case IsTimeout(err):
		return timedOut
	}
	return Final
}

// Describe names err without its text, which may quote a URL, a header or a server's reply.
func Describe(err error) string {
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch kind := KindOf(err); {
	case kind != Final:
		return string(kind)
	case errors.Is(err, context.Canceled):
		return "canceled"
	case isDNS:
		return "unknown host"
	case err != nil && strings.Contains(err.Error(), "tls: "):
		return "TLS failure"
	case err != nil && strings.Contains(err.Error(), "malformed "):
		return "malformed response"
	case IsConnect(err):
		return "cannot connect"
	}
	return "other"
}

// kindByType looks at err itself, and not at what it wraps.
func kindByType(err error) (_ Kind, known bool) {
	switch e := err.(type) { //nolint:errorlint // KindOf does the unwrapping
	case *net.DNSError:
		// A resolver that is starting answers REFUSED, which package net does not call temporary.
		return onlyIf(!e.IsNotFound && (e.Temporary() || e.Err == "server misbehaving"), dnsFailure), true
	case syscall.Errno:
		kind, known := errnoKinds[e]
		return kind, known
	case *net.OpError:
		// A server that restarts removes its socket's file, and makes it again.
		if e.Op == "dial" && e.Net == "unix" && errors.Is(e.Err, syscall.ENOENT) {
			return refused, true
		}
	case *tls.CertificateVerificationError:
		return Final, true
	case proxyRefusal:
		return onlyIf(IsTransientStatus(e.status), proxyFailed), true
	}
	return Final, false
}

// IsConnect reports whether err, which may be nil, is from a look-up, a dial or a TLS handshake.
func IsConnect(err error) bool {
	if errors.Is(err, context.Canceled) {
		return false
	}
	for _, each := range chain(err) {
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

func onlyIf(transient bool, kind Kind) Kind {
	if transient {
		return kind
	}
	return Final
}

// chain returns err and all that it wraps, from the outside in.
func chain(err error) []error {
	all := []error{err}
	for i := 0; i < len(all); i++ {
		switch e := all[i].(type) { //nolint:errorlint // this is the unwrapping
		case interface{ Unwrap() error }:
			all = append(all, e.Unwrap())
		case interface{ Unwrap() []error }:
			all = append(all, e.Unwrap()...)
		}
	}
	return slices.DeleteFunc(all, func(e error) bool { return e == nil })
}

// A proxyRefusal is a proxy's answer to CONNECT, other than 200.
type proxyRefusal struct{ status int }

func (e proxyRefusal) Error() string {
	return fmt.Sprintf("the proxy answered CONNECT with %d %s", e.status, http.StatusText(e.status))
}

// KeepProxyStatus is for a pool of our own. Otherwise net/http gives only the proxy's reason phrase,
// which can be any text.
func KeepProxyStatus(_ context.Context, _ *url.URL, _ *http.Request, resp *http.Response) error {
	if resp.StatusCode != http.StatusOK {
		return proxyRefusal{status: resp.StatusCode}
	}
	return nil
}

// IsTimeout reports whether err, which may be nil, is or wraps a timeout.
func IsTimeout(err error) bool {
	var t interface{ Timeout() bool }
	return errors.As(err, &t) && t.Timeout() || errors.Is(err, context.DeadlineExceeded)
}

// A NotSent is an error from a transport that failed before it passed the request on, as for want of a
// token. It says nothing of the request's server.
type NotSent struct{ Err error }

func (e *NotSent) Error() string { return e.Err.Error() }
func (e *NotSent) Unwrap() error { return e.Err }

// A Dropped is an error that comes of a lost connection, though nothing else in it shows that.
type Dropped struct{ Err error }

func (e *Dropped) Error() string { return e.Err.Error() }
func (e *Dropped) Unwrap() error { return e.Err }
