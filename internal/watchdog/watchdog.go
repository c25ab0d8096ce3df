// Package watchdog ends an attempt that takes too long, or whose response body stalls.
package watchdog

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/neterr"
)

// The errors of the two timeouts. Like net/http's own, they match context.DeadlineExceeded.
var (
	ErrAttempt error = timeoutError("attempt timed out")
	ErrStall   error = timeoutError("response body stalled")
)

// ErrAbandoned is the cause for an attempt whose outcome is no longer wanted. Another request can fail with it: over HTTP/1.1,
// net/http may close a canceled request's connection just after it has handed that to the next.
var ErrAbandoned error = &neterr.Dropped{Err: errors.New("the connection was closed for another request")}

// ErrOutrun is ErrAbandoned for an attempt that a later copy of it has beaten. It tells a balancer below
// that the attempt's address was slow.
var ErrOutrun = fmt.Errorf("%w", ErrAbandoned)

type timeoutError string

func (e timeoutError) Error() string      { return string(e) }
func (timeoutError) Timeout() bool        { return true }
func (timeoutError) Temporary() bool      { return true }
func (timeoutError) Is(target error) bool { return target == context.DeadlineExceeded }

// A Watch guards one attempt. A nil Watch has no limit, and can be stopped.
type Watch struct {
	cancel   context.CancelCauseFunc
	timer    *time.Timer
	deadline time.Time
}

// Start returns the context for an attempt. If limit is positive, the context is canceled after
// that time unless Stop comes first. It has no deadline, as a deadline could not be lifted.
func Start(ctx context.Context, limit time.Duration) (context.Context, *Watch) {
	ctx, cancel := context.WithCancelCause(ctx)
	w := &Watch{cancel: cancel}
	if limit > 0 {
		w.deadline = time.Now().Add(limit)
		w.timer = time.AfterFunc(limit, func() { cancel(ErrAttempt) })
	}
	return ctx, w
}

// Deadline returns when the limit runs out, or would have. It is zero if there is no limit.
func (w *Watch) Deadline() time.Time {
	if w == nil {
		return time.Time{}
	}
	return w.deadline
}

// Stop lifts the limit. The first call reports whether that was too late.
func (w *Watch) Stop() (expired bool) {
	if w == nil || w.timer == nil {
		return false
	}
	expired = !w.timer.Stop()
	w.timer = nil
	return expired
}

// Cancel ends the attempt's context, with a cause that may be nil. It is safe for concurrent use.
func (w *Watch) Cancel(cause error) {
	if w != nil {
		w.cancel(cause)
	}
}

// Guard ties the attempt's context to the body of resp, which may be nil: closing the body ends
// the context. If stall is positive, a Read that waits that long fails with ErrStall.
func (w *Watch) Guard(resp *http.Response, stall time.Duration) {
	// After a 101 net/http has let go of the connection, and the body must stay writable.
	if resp == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		w.Cancel(nil)
		return
	}
	resp.Body = &body{src: resp.Body, watch: w, stall: stall}
}

type body struct {
	src   io.ReadCloser
	watch *Watch

	stall   time.Duration
	timer   *time.Timer
	stalled bool

	reading, closed atomic.Bool // Close may come during a Read
}

func (b *body) Read(p []byte) (int, error) {
	b.reading.Store(true)
	defer b.reading.Store(false)
	switch {
	case b.stall <= 0:
		return b.src.Read(p)
	case b.stalled:
		return 0, ErrStall
	case b.timer == nil:
		b.timer = time.AfterFunc(b.stall, func() { _ = b.Close() })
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

func (b *body) Close() error {
	if b.closed.Swap(true) {
		return nil
	}
	// Some bodies, such as net/http's gzip reader, cannot be closed until their Read has returned.
	if b.reading.Load() {
		b.watch.Cancel(nil)
	}
	defer b.watch.Cancel(nil)
	return b.src.Close()
}
