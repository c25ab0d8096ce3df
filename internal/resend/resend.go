// Package resend keeps net/http from repeating a request that is not safe to repeat.
//
// Go 1.26 sends any request again when an HTTP/2 server resets its stream with PROTOCOL_ERROR, though the
// server may have acted on it. It cannot do that to a body with no GetBody. So Send hides GetBody, and
// itself makes the resends that are safe.
package resend

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"reflect"
	"sync/atomic"
	"time"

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
	newToken atomic.Bool // see AfterNewToken
}

type hiddenKey struct{}

// Send gives req to base, and gives it again only while the server provably has done nothing.
func Send(base http.RoundTripper, req *http.Request) (*http.Response, error) {
	if req.GetBody == nil || req.Body == nil || req.Body == http.NoBody {
		return base.RoundTrip(req)
	}
	body, hadNewToken := req.Body, false
	for sends, wait := 1, time.Duration(0); ; sends, wait = sends+1, max(2*wait, firstWait) {
		if !reflect.ValueOf(body).Comparable() {
			body = &struct{ io.ReadCloser }{body} // Restore compares it
		}
		h, trace := &hidden{body: body, getBody: req.GetBody}, new(Trace)
		bare := req.WithContext(trace.Attach(context.WithValue(req.Context(), hiddenKey{}, h)))
		bare.Body, bare.GetBody = body, nil

		resp, err := base.RoundTrip(bare)
		newToken := resp != nil && resp.StatusCode == http.StatusUnauthorized && h.newToken.Load() && !hadNewToken
		if !newToken && !trace.didNothing(err) || sends == maxSends || !sleep(req.Context(), wait) {
			return resp, err
		}
		var bodyErr error
		if body, bodyErr = req.GetBody(); bodyErr != nil || body == nil {
			return resp, err
		}
		if newToken {
			hadNewToken, _ = true, resp.Body.Close()
		}
	}
}

// didNothing reports whether err is one after which net/http would have resent, with good reason.
// It misses a write that failed at once if the connection's read error came first, as net/http then drops the proof.
func (t *Trace) didNothing(err error) bool {
	nothingWritten := t.headers.Load() == 0 && neterr.KindOf(err) != neterr.Final || neterr.IsNothingWritten(err)
	return err != nil && (neterr.IsStreamUnprocessed(err) || t.reusedConn.Load() && nothingWritten)
}

func sleep(ctx context.Context, d time.Duration) (completed bool) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Restore returns req with the GetBody that a Send above has hidden, if req still has the same body.
func Restore(req *http.Request) *http.Request {
	if h, ok := req.Context().Value(hiddenKey{}).(*hidden); ok && h.body == req.Body {
		req = req.WithContext(req.Context())
		req.GetBody = h.getBody
	}
	return req
}

// AfterNewToken tells a Send above, if there is one, that req got a 401 and will have a new token next time.
func AfterNewToken(req *http.Request) {
	if h, ok := req.Context().Value(hiddenKey{}).(*hidden); ok {
		h.newToken.Store(true)
	}
}

// ErrTooManySends is the cause with which Limit cancels a request.
var ErrTooManySends = errors.New("retry: the server keeps resetting the request, and net/http keeps sending it")

// Limit returns a context whose request is canceled before net/http sends it more than maxSends times.
// It is for a request with no body, whose resends cannot be stopped without changing what is sent.
func (t *Trace) Limit(ctx context.Context, cancel context.CancelCauseFunc) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) {
		if t.headers.Load()-t.answers.Load() >= maxSends {
			cancel(ErrTooManySends)
		}
	}})
}
