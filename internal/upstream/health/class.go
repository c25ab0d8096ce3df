package health

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/watchdog"
)

// A Class is what one attempt showed of its endpoint.
type Class int

// The classes of an attempt.
const (
	NotSent     Class = iota // it never reached the endpoint, and so shows nothing
	Canceled                 // its caller left, or it failed for a reason of its own
	Outrun                   // a hedged copy that was sent later has won
	Served                   // a status under 400
	Rejected                 // any other status that needs no retry
	Throttled                // a status that means "slower"
	Failed                   // 408 or 5xx
	TimedOut                 // no response within its deadline or timeout
	Dropped                  // any other transient failure
	Unreachable              // a failure to connect
	Cut                      // it was served, and then its body broke off
)

// Succeeded reports whether the attempt got a response that needs no retry.
func (c Class) Succeeded() bool { return c == Served || c == Rejected }

// Transient reports whether the attempt failed in a way that a retry may mend.
func (c Class) Transient() bool { return c >= Throttled }

// ClassOf returns what an attempt that was sent shows of its endpoint. It has a response or an error, and
// transient says whether a retry may mend that. ended is why its caller has ended it, or nil.
func ClassOf(resp *http.Response, err error, transient bool, ended error) Class {
	switch {
	case resp != nil && transient && resp.StatusCode == http.StatusTooManyRequests:
		return Throttled
	case resp != nil && transient && neterr.IsTransientStatus(resp.StatusCode):
		return Failed
	case resp != nil && transient:
		return Dropped
	case resp != nil && resp.StatusCode >= http.StatusBadRequest:
		return Rejected
	case resp != nil:
		return Served
	case errors.Is(ended, watchdog.ErrOutrun):
		return Outrun
	case neterr.IsTimeout(ended):
		return TimedOut
	case ended != nil:
		return Canceled
	case neterr.IsConnect(err):
		return Unreachable
	case transient && neterr.IsTimeout(err):
		return TimedOut
	case transient:
		return Dropped
	}
	return Canceled
}

// OnCut returns body, made to call report if it breaks off. That is not so if ctx has ended, or it was closed.
func OnCut(ctx context.Context, body io.ReadCloser, report func()) io.ReadCloser {
	return &cutWatcher{ReadCloser: body, ctx: ctx, report: report}
}

type cutWatcher struct {
	io.ReadCloser
	ctx    context.Context
	report func()
	over   atomic.Bool // it has failed, or been closed
}

func (b *cutWatcher) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && err != io.EOF && !b.over.Swap(true) && b.ctx.Err() == nil && neterr.KindOf(err) != neterr.Final {
		b.report()
	}
	return n, err
}

func (b *cutWatcher) Close() error {
	b.over.Store(true)
	return b.ReadCloser.Close()
}
