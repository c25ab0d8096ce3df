// Package resend keeps net/http from repeating a request that is not safe to repeat.
//
// Go 1.26, and older versions of x/net/http2, send any request again when an HTTP/2 server resets its stream
// with PROTOCOL_ERROR, though the server may have acted on it. They cannot do that to a body with no GetBody.
// So Send hides GetBody, and itself makes the resends that are safe.
//
// Over HTTP/1, net/http resends only what it has not written, and only it can know that. So where HTTP/1 is
// expected, [Reveal] gives it a GetBody again: one that fails if HTTP/2 was used after all.
package resend

import (
	"context"
	"errors"
	"io"
	"net/http"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/neterr"
)

const (
	maxSends  = 8                     // as many as net/http makes to a server that refuses every stream
	firstWait = 20 * time.Millisecond // before the third send; it doubles after that
)

// A hidden is the GetBody that Send took from a request. It travels in the request's context.
type hidden struct {
	body     io.ReadCloser
	getBody  func() (io.ReadCloser, error)
	trace    *Trace
	newToken atomic.Bool // see AfterNewToken
}

type hiddenKey struct{}

// Send gives req to the base, and gives it again only while the server provably has done nothing.
// req must report to trace, which is from [NewUnsafeTrace].
func (b *Base) Send(req *http.Request, trace *Trace) (*http.Response, error) {
	if req.GetBody == nil || req.Body == nil || req.Body == http.NoBody {
		return b.RoundTrip(req)
	}
	body, hadNewToken, reveal := req.Body, false, b.expectsHTTP1(req.URL)
	for sends, wait := 1, time.Duration(0); ; sends, wait = sends+1, max(2*wait, firstWait) {
		if !reflect.ValueOf(body).Comparable() {
			body = &struct{ io.ReadCloser }{body} // GetBody compares it
		}
		h := &hidden{body: body, getBody: req.GetBody, trace: trace}
		bare := req.WithContext(context.WithValue(req.Context(), hiddenKey{}, h))
		bare.Body, bare.GetBody = body, nil
		if reveal {
			Reveal(bare)
		}

		resp, err := b.RoundTrip(bare)
		if resp != nil && resp.Request == bare {
			resp.Request = req
		}
		newToken := resp != nil && resp.StatusCode == http.StatusUnauthorized && h.newToken.Load() && !hadNewToken
		if !newToken && !trace.didNothing(err) || sends == maxSends || !sleep(req.Context(), wait) {
			return resp, err
		}
		var bodyErr error
		body, bodyErr = req.GetBody()
		if bodyErr != nil || body == nil {
			return resp, err
		}
		if newToken {
			hadNewToken = true
			_ = resp.Body.Close()
		}
		reveal = b.pool != nil && neterr.IsRewindWanted(err)
	}
}

// didNothing reports whether err is one after which net/http would have resent, with good reason.
// It misses a write that failed at once if the connection's read error came first, as net/http then drops the proof.
func (t *Trace) didNothing(err error) bool {
	if err == nil {
		return false
	}
	nothingWritten := !t.wroteHeader.Load() && neterr.KindOf(err) != neterr.Final || neterr.IsNothingWritten(err)
	return neterr.IsStreamUnprocessed(err) || neterr.IsRewindWanted(err) || t.reusedConn.Load() && nothingWritten
}

func sleep(ctx context.Context, d time.Duration) (completed bool) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// hiddenFrom returns what a Send above has taken from req. That is nil if req has another body by now.
func hiddenFrom(req *http.Request) *hidden {
	if h, ok := req.Context().Value(hiddenKey{}).(*hidden); ok && req.GetBody == nil && h.body == req.Body {
		return h
	}
	return nil
}

// GetBody returns req's GetBody, or the one that a Send above has hidden, or nil.
func GetBody(req *http.Request) func() (io.ReadCloser, error) {
	if h := hiddenFrom(req); h != nil {
		return h.getBody
	}
	return req.GetBody
}

// WithGetBody returns req, or a copy of it with the GetBody that a Send above has hidden.
func WithGetBody(req *http.Request) *http.Request {
	h := hiddenFrom(req)
	if h == nil {
		return req
	}
	req = req.WithContext(req.Context())
	req.GetBody = h.getBody
	return req
}

var errMayBeApplied = errors.New("http2: Transport: cannot retry err [the request was sent, and is not safe to repeat]")

// Reveal gives req the GetBody that a Send above has hidden, made to fail once HTTP/2 has written a header.
// req must be the caller's own copy. It must go straight to an [http.Transport], since other middleware may
// not pass its trace on.
func Reveal(req *http.Request) {
	h := hiddenFrom(req)
	if h == nil || netHTTPWouldRepeat(req) {
		return
	}
	req.GetBody = func() (io.ReadCloser, error) {
		if h.trace.overHTTP2.Load() {
			return nil, errMayBeApplied
		}
		return h.getBody()
	}
}

// netHTTPWouldRepeat reports whether net/http takes req for idempotent, though the user's policy does not.
func netHTTPWouldRepeat(req *http.Request) bool {
	switch req.Method {
	case "", http.MethodGet, http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return idemkey.Has(req.Header)
}

// AfterNewToken tells a Send above, if there is one, that req got a 401 and will have a new token next time.
func AfterNewToken(req *http.Request) {
	if h, ok := req.Context().Value(hiddenKey{}).(*hidden); ok {
		h.newToken.Store(true)
	}
}
