package retry

import (
	"context"
	"errors"
	"net/http"

	"github.com/retry/retry/internal/replay"
	"github.com/retry/retry/internal/resend"
	"github.com/retry/retry/internal/watchdog"
)

// send makes the next attempt with the gate's pass, and puts it in *a.
func (c *call) send(a *attempt, p pass) {
	if c.hedges() {
		c.sendHedged(a, p)
		return
	}
	*a = attempt{req: c.out.req, pass: p}
	if req := c.build(a); req != nil {
		c.depart(a, false)
		resp, err := c.roundTrip(req)
		c.receive(a, req, resp, err)
	}
}

func (c *call) roundTrip(req *http.Request) (*http.Response, error) {
	if !c.out.idempotent() {
		return resend.Send(c.t.base, req)
	}
	return c.t.base.RoundTrip(req)
}

// build returns the request to send for a, and starts a's timeout and trace. If the caller's own
// code fails (its body, or WithPrepare), build makes that a's outcome and returns nil.
func (c *call) build(a *attempt) *http.Request {
	// A context may come marked by another call, as when it was taken from a response's Request.
	// Attempt would then give that call's number, unless this one puts its own mark over it.
	hasOtherMark := c.mark.attempt != 0
	needsMark, needsWatch := c.retried || c.plan.sent > 0 || hasOtherMark, c.settings.hasTimeouts() || a.raced
	needsLimit := !hasBody(c.out.req) && !c.out.idempotent()
	if !needsMark && !needsWatch && a.pass.member == nil && !c.out.needsCopy() {
		return c.out.req
	}

	marked := c.caller.ctx
	if needsMark {
		marked = c.attemptContext(c.plan.sent + 1)
	}
	ctx := marked
	if needsWatch || needsLimit {
		ctx, a.watch = watchdog.Start(ctx, c.settings.attemptTimeout)
	}
	if c.out.needsTrace() {
		a.trace = new(resend.Trace)
		ctx = a.trace.Attach(ctx)
	}
	if needsLimit {
		ctx = a.trace.Limit(ctx, a.watch.CancelCause)
	}
	req, err := c.out.copy(ctx, a.pass.member, c.gap)
	if err != nil {
		a.err, a.neverSent = err, true
		if a.stopTimeout() {
			c.plan.countSent(1) // or a WithPrepare that always hangs would be tried for ever
		}
		a.watch.Cancel()
		return nil
	}
	// After two failures, have the base retire the connection that this attempt gets, so that the
	// next finds another. An upgrade has its own Connection header, which this would contradict.
	if c.history.connectionSuspects >= 2 && req.Header.Get("Upgrade") == "" {
		req.Close = true
	}

	// Policies and observers get a context that the attempt timeout does not end. Otherwise they
	// would take a timeout for the caller's cancellation.
	a.req = req
	if a.hasOwnContext() && c.showsRequests() {
		a.req = req.WithContext(marked)
	}
	return req
}

// showsRequests reports whether any code of the user's will be given an attempt's request.
func (c *call) showsRequests() bool {
	return c.settings.retryable != nil || c.settings.observer != nil || c.t.logger != nil
}

// depart notes that the base is about to get a's request.
func (c *call) depart(a *attempt, isCopy bool) {
	c.out.handOver()
	c.plan.countSent(1)
	c.t.gate.departed(&a.pass)
	c.noteDeparture(a, isCopy)
}

// receive takes what the base returned for req as a's outcome.
func (c *call) receive(a *attempt, req *http.Request, resp *http.Response, err error) {
	if a.resp = resp; a.pass.member == nil {
		a.pass.sentTo = req.URL
	}
	switch {
	case resp == nil && err == nil:
		err = errors.New("retry: the base transport returned neither a response nor an error")
	case resp != nil && resp.Body == nil:
		resp.Body = http.NoBody
	}
	if err != nil {
		a.fail(err)
		a.inner = innerOfError(req, err, c.out.bodyErr())
	} else if resp.Request != req {
		a.inner = innerOfResponse(resp)
	}
	if a.inner.gaveUp == NotReplayable && replay.Seeks(c.out.body) {
		a.inner.gaveUp = 0 // this Transport can do what the one below could not
	}
	a.noteArrival()
	c.plan.countSent(max(a.inner.attempts-1, 0)) // the first was counted when it left
	if a.watch != nil {
		a.watch.Guard(a.resp, c.settings.stallTimeout)
	}
}

// attemptContext returns the call's context, marked as that of attempt n.
func (c *call) attemptContext(n int) context.Context {
	m := mark{overrides: c.mark.overrides, attempt: n, attemptsLeft: c.plan.limitBelow(&c.settings)}
	return m.in(c.caller.ctx)
}
