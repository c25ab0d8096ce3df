package retry

import (
	"io"
	"net/http"
	"time"

	"github.com/retry/retry/internal/readahead"
)

// A failed response is kept during the wait, since the caller gets it if the retry falls through.
// Meanwhile it is read into memory, so that its connection can serve other requests.
const (
	drainBytes = 64 << 10               // a longer body loses its connection instead
	drainTime  = 100 * time.Millisecond // the longest that a slow body can put off the retry
	briefWait  = time.Millisecond       // a wait under this is not worth reading during
	longWait   = time.Second            // for this long, a body that is too long or slow may hold its connection
)

// A drain is the reading of one failed response. The zero value has nothing to read.
type drain struct {
	body *readahead.Body
	done <-chan struct{}
}

// startDrain starts to read a's response. Closing the body ends that.
func (c *call) startDrain(a *attempt) drain {
	if !hasContent(a.resp) {
		return drain{}
	}
	interrupt, safe := c.t.interruptFor(a)
	if !safe {
		return drain{}
	}
	body := readahead.Of(a.resp)
	body.SetInterrupt(interrupt)
	return drain{body: body, done: body.StartFill(drainBytes + 1)} // one more, to meet the end of the longest
}

// drainsInPlace reports whether a's response has little or nothing to read, so that it is almost sure
// to have arrived with its head. With an attempt timeout, almost is not enough.
func (a *attempt) drainsInPlace() bool {
	return !hasContent(a.resp) || a.watch == nil && a.resp.ContentLength > 0 && a.resp.ContentLength <= 1<<10
}

// A closeGuard closes a body that takes too long to read, which ends a Read of net/http's.
// A call uses one for all its attempts, until it fires.
type closeGuard struct {
	timer *time.Timer
	body  io.Closer
}

// drainAndDiscard reads and closes a's response on this goroutine. After limit it closes it anyway.
func (c *call) drainAndDiscard(a *attempt, limit time.Duration) {
	if !hasContent(a.resp) {
		return
	}
	if c.guard == nil {
		guard := &closeGuard{body: a.resp.Body}
		guard.timer, c.guard = time.AfterFunc(limit, func() { _ = guard.body.Close() }), guard
	} else {
		c.guard.body = a.resp.Body
		c.guard.timer.Reset(limit)
	}
	_, _ = io.Copy(io.Discard, a.resp.Body)
	if !c.guard.timer.Stop() {
		a.resp, c.guard = nil, nil
	}
	a.discard()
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
	if pool, ok := t.base.(*http.Transport); ok && a.resp.ProtoMajor == 1 {
		req := a.resp.Request
		return func() { pool.CancelRequest(req) }, true //nolint:staticcheck // no other way is left
	}
	return nil, false
}

// letGo frees the response's connection before a long wait. The body gets up to longWait to arrive,
// and what is not in memory by then is dropped. It returns false if the caller has gone.
func (d drain) letGo(w window) bool {
	if d.body == nil {
		return true
	}
	stayed := w.sleep(longWait, d.done)
	d.body.DropRest()
	return stayed
}

// dropLater is letGo for a wait whose length is not known, such as a Limiter's.
func (d drain) dropLater() (stop func() bool) {
	if d.body == nil {
		return func() bool { return false }
	}
	return time.AfterFunc(longWait, d.body.DropRest).Stop
}

// linger waits for the drain until drainTime after the failure, so that the retry can use the same
// connection. It takes at most half of the time left, so that the attempt has the other half.
func (d drain) linger(w window, failedAt time.Time) bool {
	if d.body == nil {
		return true
	}
	now := time.Now()
	return w.sleep(min(drainTime-now.Sub(failedAt), w.timeLeft(now)/2), d.done)
}
