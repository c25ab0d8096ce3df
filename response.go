package retry

import (
	"bytes"
	"io"
	"net/http"
	"time"

	"github.com/retry/retry/internal/readahead"
	"github.com/retry/retry/internal/resume"
)

// A failed response is kept during the wait, since the caller gets it if the retry falls through.
// Meanwhile it is read into memory, so that its connection can serve other requests.
const (
	drainBytes = 64 << 10               // a longer body loses its connection instead
	drainTime  = 100 * time.Millisecond // the longest that a slow body can put off the retry
	longWait   = time.Second            // for this long, a body that is too long or slow may hold its connection
)

// Peek returns the first n bytes of resp's body, and leaves the body whole for its reader. It is for
// policies and observers. It returns fewer bytes if the body ends or fails first, and nil for a 101.
//
// Peek waits for those bytes, so ask for it only on responses that you know to be short, or set
// [WithAttemptTimeout].
func Peek(resp *http.Response, n int) []byte {
	if n <= 0 || !hasContent(resp) {
		return nil
	}
	return bytes.Clone(readahead.Of(resp).Peek(int64(n)))
}

// hasContent reports whether resp has a body that may be read ahead. That of a 101 is a connection.
func hasContent(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}

// needsDraining reports whether resp could hold up other requests if it were left unread. Over HTTP/2 a short body
// cannot: it arrives by itself, and its connection is shared.
func needsDraining(resp *http.Response) bool {
	if !hasContent(resp) {
		return false
	}
	isShort := 0 <= resp.ContentLength && resp.ContentLength <= drainBytes
	return resp.ProtoMajor != 2 || !isShort
}

// drain starts to read the last attempt's response, before a wait until notBefore. It gives that a moment to end, so that the
// retry can use the same connection. If the body still holds its connection after longWait, the rest is dropped, unless stop comes first.
func (c *call) drain(notBefore, latest time.Time) (stop func() bool) {
	stop = func() bool { return false }
	if !needsDraining(c.last.resp) {
		return stop
	}
	interrupt, possible := c.t.interruptFor(&c.last)
	body := readahead.Of(c.last.resp)
	if !possible { // a short wait just closes the body, and only a long one is worth the risk of a Read that hangs
		return time.AfterFunc(longWait, func() {
			_, _ = body.Fill(drainBytes + 1)
			body.DropRest()
		}).Stop
	}
	body.SetInterrupt(interrupt)
	began := time.Now()
	moment := time.NewTimer(min(drainTime, latest.Sub(began)/2))
	defer moment.Stop()
	select {
	case <-body.StartFill(drainBytes + 1): // one more, to meet the end of the longest
		if body.HasEnded() {
			return stop
		}
		if notBefore.Sub(c.verdict.at) >= longWait {
			body.DropRest()
		}
	case <-moment.C:
	case <-c.ctx.Done():
	}
	return time.AfterFunc(longWait-time.Since(began), body.DropRest).Stop
}

// interruptFor reports whether a Read of a's response can be ended from outside, and returns what
// that takes besides Close.
//
// Close alone does it, except in the gzip reader of Go 1.26. That waits for the stream's first bytes
// with a lock held that Close needs, so the request has to be canceled.
func (t *Transport) interruptFor(a *attempt) (interrupt func(), possible bool) {
	if !a.resp.Uncompressed || a.watch != nil { // a watch cancels the request by itself
		return nil, true
	}
	// Without a watch the request has the caller's context, which is not ours to cancel.
	if pool := t.base.Pool(); pool != nil && a.resp.ProtoMajor == 1 {
		req := a.resp.Request
		return func() { pool.CancelRequest(req) }, true //nolint:staticcheck // no other way is left
	}
	return nil, false
}

// buffer reads the first n bytes of resp into memory, and returns the error that cut them short.
func buffer(resp *http.Response, n int64) error {
	if n <= 0 || !hasContent(resp) || resume.IsEventStream(resp) {
		return nil
	}
	if _, err := readahead.Of(resp).Fill(n); err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return err
	}
	return nil
}
