// Package watchdog ends an attempt that takes too long, or whose response body stalls.
package watchdog

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"
)

// The errors of the two timeouts. Like net/http's own, they match context.DeadlineExceeded.
var (
	ErrAttempt error = timeoutError("attempt timed out")
	ErrStall   error = timeoutError("response body stalled")
)

type timeoutError string

func (e timeoutError) Error() string      { return string(e) }
func (timeoutError) Timeout() bool        { return true }
func (timeoutError) Temporary() bool      { return true }
func (timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }

// A Watch guards one attempt.
type Watch struct {
	cancel context.CancelCauseFunc
	timer  *time.Timer
}

// Start returns the context for an attempt. If limit is positive, the context is canceled after
// that time unless Stop comes first. It has no deadline, as a deadline could not be lifted.
func Start(ctx context.Context, limit time.Duration) (context.Context, *Watch) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &Watch{cancel: cancel}
	if limit > 0 {
		w.timer = time.AfterFunc(limit, func() { cancel(ErrAttempt) })
	}
	return ctx, w
}

// Stop lifts the limit. The first call reports whether that was too late.
func (w *Watch) Stop() (expired bool) {
	expired = w.timer != nil && !w.timer.Stop()
	w.timer = nil
	return expired
}

// Guard ties the attempt's context to the body of resp, which may be nil: closing the body ends
// the context. If stall is positive, a Read that waits that long fails with ErrStall.
func (w *Watch) Guard(resp *http.Response, stall time.Duration) {
	// After a 101 net/http has let go of the connection, and the body must stay writable.
	if resp == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		w.cancel(nil)
		return
	}
	src := resp.Body
	resp.Body = &body{src: src, stall: stall, close: sync.OnceValue(func() error {
		defer w.cancel(nil)
		return src.Close()
	})}
}

type body struct {
	src     io.Reader
	close   func() error
	stall   time.Duration
	timer   *time.Timer
	stalled bool
}

func (b *body) Read(p []byte) (int, error) {
	switch {
	case b.stall <= 0:
		return b.src.Read(p)
	case b.stalled:
		return 0, ErrStall
	case b.timer == nil:
		b.timer = time.AfterFunc(b.stall, func() { _ = b.close() })
	default:
		b.timer.Reset(b.stall)
	}
	n, err := b.src.Read(p)
	if !b.timer.Stop() && err != io.EOF {
		b.stalled = true
		err = ErrStall
	}
	return n, err
}

func (b *body) Close() error { return b.close() }
