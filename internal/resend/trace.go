package resend

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/retry/retry/internal/neterr"
)

// A Trace follows what net/http does with one request, which it may send more than once.
// A nil Trace has seen nothing.
type Trace struct {
	hooks httptrace.ClientTrace

	wantedConn, gotConn atomic.Bool  // at any time
	lost                atomic.Int32 // sends before the latest that got no answer

	// These are about the latest send.
	reusedConn, wroteHeader, answered, overHTTP2 atomic.Bool

	// These are set by LimitSends.
	cancel     context.CancelCauseFunc
	replayable bool
}

// NewTrace returns a Trace for a request that is safe to repeat.
func NewTrace() *Trace {
	t := new(Trace)
	t.hooks.GetConn = func(string) {
		t.wantedConn.Store(true)
		t.reusedConn.Store(false)
	}
	t.hooks.GotConn = t.beginSend
	t.hooks.WroteHeaders = func() { t.wroteHeader.Store(true) }
	t.hooks.GotFirstResponseByte = func() { t.answered.Store(true) }
	t.hooks.Got100Continue = func() { t.answered.Store(false) } // that was its first byte
	return t
}

// NewUnsafeTrace returns a Trace for a request that is not safe to repeat. It also notes the protocol.
func NewUnsafeTrace() *Trace {
	t := NewTrace()
	t.hooks.WroteHeaderField = func(name string, _ []string) {
		if strings.HasPrefix(name, ":") { // HTTP/1 has no pseudo-headers
			t.overHTTP2.Store(true)
		}
	}
	return t
}

// Attach returns a context whose request reports to t. Call it only once.
func (t *Trace) Attach(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

// beginSend runs when net/http has a connection, and is about to write the request to it.
func (t *Trace) beginSend(info httptrace.GotConnInfo) {
	if t.wroteHeader.Load() && !t.answered.Load() {
		t.lost.Add(1)
		t.enforceLimit(info.Conn)
	}
	t.gotConn.Store(true)
	t.reusedConn.Store(info.Reused)
	t.wroteHeader.Store(false)
	t.answered.Store(false)
	t.overHTTP2.Store(false)
}

// NeverConnected reports whether the base wanted a connection and got none, which proves that the
// request never left. A dial error alone cannot: net/http may have used another connection first.
func (t *Trace) NeverConnected() bool { return t != nil && t.wantedConn.Load() && !t.gotConn.Load() }

// Unanswered reports whether a send of the request may have reached the server, and got no answer.
// err is the request's error, if it had one. An interim 1xx, or part of a response, is no answer.
func (t *Trace) Unanswered(err error) bool {
	if t == nil || !t.wantedConn.Load() && !t.wroteHeader.Load() { // the error is all that there is to go by
		return err != nil && !neterr.IsConnect(err)
	}
	return t.lost.Load() > 0 || err != nil && t.wroteHeader.Load()
}

// The causes with which LimitSends cancels a request.
var (
	errTooManySends = errors.New("retry: the server keeps resetting the request, and net/http keeps sending it")
	errNotResent    = fmt.Errorf("retry: the connection was lost after the request was sent: %w", io.ErrUnexpectedEOF)
)

// LimitSends is for a request with no body that is not safe to repeat. It has no GetBody to hide, so the
// only way to stop a resend is to cancel it.
//
// Over HTTP/1, no resend is allowed if net/http takes req for idempotent. Any other request it resends only
// if it wrote nothing. Over HTTP/2, safe resends look like unsafe ones, so up to maxSends are allowed.
func (t *Trace) LimitSends(req *http.Request, cancel context.CancelCauseFunc) {
	t.cancel, t.replayable = cancel, netHTTPWouldRepeat(req)
}

// enforceLimit runs when net/http is about to send again, on conn, after a send that got no answer.
func (t *Trace) enforceLimit(conn net.Conn) {
	switch {
	case t.cancel == nil:
	case t.replayable && !t.overHTTP2.Load():
		t.cancel(errNotResent)
		if !speaksHTTP2(conn) {
			_ = conn.Close() // over HTTP/1, net/http would write the request before it saw the cancellation
		}
	case t.lost.Load() >= maxSends:
		t.cancel(errTooManySends)
	}
}

func speaksHTTP2(conn net.Conn) bool {
	secure, ok := conn.(*tls.Conn)
	return ok && secure.ConnectionState().NegotiatedProtocol == "h2"
}
