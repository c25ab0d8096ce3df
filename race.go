package retry

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/upstream"
	"github.com/retry/retry/internal/upstream/health"
	"github.com/retry/retry/internal/watchdog"
)

const maxCopies = 3

// mayHedge reports whether the request of s may be sent in several copies at once.
func mayHedge(s *sender) bool {
	switch methodOf(s.req) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, "QUERY":
	case http.MethodPost:
		if idemkey.Sends(s.req.Header) || hasHeader(s.req, isPrecondition) { // a server may refuse a key that is still in use
			return false
		}
	default:
		return false
	}
	return s.idempotent && canReplayItself(s.req) && s.req.Header.Get("Upgrade") == ""
}

// A race owns the copies of one attempt. Only the base and the scheduler run on other goroutines. All else,
// the user's policies too, stays on the call's.
type race struct {
	c        *call
	running  []*attempt // the copies that have yet to arrive, oldest first
	launched int
	retryAt  time.Time // the end of the longest wait that a failed copy was asked for

	// These have no buffer. Once ctx has ended, a goroutine cleans up what it would have sent.
	permits  chan upstream.Permit
	arrivals chan arrival
	ctx      context.Context
}

// An arrival is what the base made of a copy.
type arrival struct {
	copy     *attempt
	resp     *http.Response
	err      error
	panicked any
}

// sendHedged is sendOnce for an attempt that gets a copy each time that it has become slow. It leaves
// in c.last the first copy that succeeds, or else the last to arrive.
func sendHedged(c *call) {
	slow := c.last.permit.SlowAfter
	if slow <= 0 || c.tally.attemptsLeft() <= 1 || !mayHedge(&c.sender) {
		c.sendOnce()
		return
	}
	ctx, end := context.WithCancel(context.WithoutCancel(c.ctx)) // a Limiter gets the caller's values
	r := &race{c: c, permits: make(chan upstream.Permit), arrivals: make(chan arrival), ctx: ctx}
	defer r.abandonRunning(0) // only after a panic are there any
	defer end()
	first := &attempt{permit: c.last.permit, limitBelow: max(c.tally.attemptsLeft()-(maxCopies-1), 1)}
	c.last = attempt{}
	if !r.launch(first) {
		c.last = *first
		c.record(&c.last, c.review(&c.last))
		return
	}

	timer := time.NewTimer(slow)
	defer timer.Stop()
	for len(r.running) > 0 {
		select {
		case <-timer.C:
			plan := planWait(&c.tally, &c.settings, time.Now(), 0)
			plan.Kind = upstream.Copy
			go r.askForCopy(c.route.ForCopy(&r.running[len(r.running)-1].permit), c.sender.req, plan)
		case permit := <-r.permits:
			if r.launchCopy(permit) && r.launched < maxCopies {
				timer.Reset(slow)
			}
		case got := <-r.arrivals:
			r.judge(got)
		}
	}
}

// askForCopy acquires the permit for a copy, which may wait for the limiter.
func (r *race) askForCopy(route upstream.Route, req *http.Request, plan upstream.Plan) {
	defer func() {
		if panicked := recover(); panicked != nil {
			r.deliver(arrival{panicked: panicked})
		}
	}()
	permit, _, err := route.Wait(r.ctx, req, plan)
	if err != nil {
		return
	}
	select {
	case r.permits <- permit:
	case <-r.ctx.Done():
		permit.GiveBack()
	}
}

// launchCopy sends a copy after the first, if the call still has an attempt and the time for it.
func (r *race) launchCopy(permit upstream.Permit) bool {
	c, a := r.c, &attempt{permit: permit, limitBelow: 1}
	if c.tally.attemptsLeft() > 0 && c.ended() == nil && !time.Now().After(c.tally.maxElapsed) && c.sender.reserveBody() {
		c.reports.expect(HedgeAttempt)
		if r.launch(a) {
			return true
		}
	}
	a.abandon(health.NotSent)
	return false
}

// launch sends a on another goroutine. It returns false if the caller's own code failed.
func (r *race) launch(a *attempt) bool {
	a.abandonable = true
	r.running = append(r.running, a) // before the caller's code can panic
	if !r.c.build(a) {
		r.running = r.running[:len(r.running)-1]
		return false
	}
	r.launched++
	base, stall, buffered := &r.c.t.base, r.c.settings.stallTimeout, r.c.settings.responseBuffer
	go func() {
		got := arrival{copy: a, err: errBaseExited}
		defer func() {
			got.panicked = recover()
			r.deliver(got)
		}()
		// Buffer here, or a body that stalls would keep the call from hearing the other copies.
		got.resp, got.err = a.exchange(base, true, stall)
		if got.err == nil && got.resp.StatusCode < http.StatusBadRequest {
			_ = buffer(got.resp, buffered) // review meets the error again
		}
	}()
	return true
}

var errBaseExited = errors.New("retry: the base transport ended its goroutine")

func (r *race) deliver(got arrival) {
	select {
	case r.arrivals <- got:
	case <-r.ctx.Done():
		if got.resp != nil {
			_ = got.resp.Body.Close()
		}
	}
}

// judge takes in a copy that has arrived. If that ends the race, it leaves none running.
func (r *race) judge(got arrival) {
	if got.panicked != nil {
		panic(got.panicked) // on the caller's goroutine, as it would be with no hedging
	}
	c, a, place := r.c, got.copy, slices.Index(r.running, got.copy)
	c.sender.receive(a, got.resp, got.err)
	if a.inner.gaveUp == AttemptsUsed && a.inner.attempts == a.limitBelow { // a Transport below had only a share of them
		a.inner.gaveUp = 0
	}
	v := c.review(a)
	r.running = slices.Delete(r.running, place, place+1)
	// A copy's error may be its member's alone, and so does not beat an attempt that was sent before it.
	if v.end == Done && (v.class == health.Served || place == 0) {
		r.abandonRunning(place)
	}
	c.record(a, v)

	if end := v.at.Add(v.serverWait.length); v.serverWait.given && end.After(r.retryAt) {
		r.retryAt = end
	}
	if len(r.running) > 0 {
		a.discard()
		return
	}
	c.last = *a
	if v.end == goOn && r.retryAt.After(v.at) {
		c.verdict.serverWait = serverWait{r.retryAt.Sub(v.at), true}
	}
}

// abandonRunning cancels the copies that are still under way. So many of them were sent before the winner.
func (r *race) abandonRunning(outrun int) {
	for i, a := range r.running {
		r.c.reports.arrived(a)
		r.c.reports.settled(a)
		if i < outrun {
			a.watch.Cancel(watchdog.ErrOutrun)
			a.abandon(health.Outrun)
		} else {
			a.abandon(health.Canceled)
		}
	}
	r.running = nil
}
