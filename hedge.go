package retry

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/retry/retry/internal/hedge"
	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/origin"
)

const (
	maxCopies = 3

	// askAgainAfter is how soon a race looks again, if it is not yet known what is slow.
	askAgainAfter = 100 * time.Millisecond
)

// hedges reports whether the call's attempts may be sent in several copies at once.
func (c *call) hedges() bool {
	req := c.out.req
	if c.t.gate.hedger == nil || c.gap != nil || !canSendUnchanged(req) || c.out.conditional || req.Header.Get("Upgrade") != "" {
		return false
	}
	switch methodOf(req) {
	case http.MethodGet, http.MethodHead, http.MethodOptions, "QUERY":
	case http.MethodPost:
		if idemkey.Sends(req.Header) { // a server may refuse a key that is still in use
			return false
		}
	default:
		return false
	}
	return c.plan.attemptsLeft(&c.settings) > 1 && c.out.idempotent()
}

// A race is the copies of one attempt. Only the base and the limiter run on other goroutines. All
// else, the user's policies too, stays on the call's.
type race struct {
	ledger *hedge.Ledger
	began  time.Time

	copies   [maxCopies]attempt
	sent     [maxCopies]*http.Request // nil once the copy has been dealt with
	launched int
	pending  int // copies that have yet to arrive
	arrivals chan arrival

	admitted    chan error // the limiter's answer for the next copy; nil unless it is being asked
	stopLimiter func()
	noMore      bool

	serverWait time.Time // the end of the longest wait that a failed copy was asked for
}

// An arrival is what the base made of a copy.
type arrival struct {
	copy     int
	resp     *http.Response
	err      error
	panicked any
}

// sendHedged is send for a call that hedges. It leaves in *a the first copy that succeeds, or else the
// last to fail. That one has been judged, and all the others have been recorded too.
func (c *call) sendHedged(a *attempt, p pass) {
	r := race{ledger: c.t.gate.hedger.Ledger(p.hedgeOrigin()), began: time.Now(), arrivals: make(chan arrival, maxCopies)}
	defer c.endRace(&r)
	r.ledger.Earn()
	if !c.launch(&r, p) {
		*a = r.copies[0]
		return
	}
	slow := time.NewTimer(c.untilNextCopy(&r, 0))
	defer slow.Stop()
	for {
		select {
		case <-slow.C:
			if c.copyIsDue(&r) {
				c.admitCopy(&r)
			}
			if !r.noMore {
				slow.Reset(c.untilNextCopy(&r, time.Since(r.began)))
			}
		case err := <-r.admitted:
			r.stopLimiter()
			if r.admitted, r.noMore = nil, err != nil; err == nil {
				c.sendCopy(&r)
			}
		case got := <-r.arrivals:
			if c.arrive(&r, got) {
				*a = r.copies[got.copy]
				return
			}
		}
	}
}

// untilNextCopy returns when to think of a copy again. A race that has been refused one asks less
// and less often.
func (c *call) untilNextCopy(r *race, elapsed time.Duration) time.Duration {
	slow := c.t.gate.hedger.Slow(r.ledger)
	switch {
	case slow == 0:
		slow = askAgainAfter
	case elapsed < slow:
		return slow - elapsed
	}
	return max(slow, elapsed/4)
}

// copyIsDue reports whether the race is slow, as far as is known now, and has room for a copy.
func (c *call) copyIsDue(r *race) bool {
	now, slow := time.Now(), c.t.gate.hedger.Slow(r.ledger)
	w := c.window()
	r.noMore = r.noMore || r.launched == maxCopies || c.plan.attemptsLeft(&c.settings) <= 0 || w.gone() || w.timeLeft(now) < 0
	return !r.noMore && r.admitted == nil && slow > 0 && now.Sub(r.began) >= slow
}

// admitCopy sends a copy if the origin can afford it, once the limiter agrees.
func (c *call) admitCopy(r *race) {
	if !r.ledger.TakeCopy(time.Now()) {
		return
	}
	limiter := c.t.gate.limiter
	if limiter == nil {
		c.sendCopy(r)
		return
	}
	ctx, stop := context.WithCancel(c.caller.ctx)
	admitted := make(chan error, 1)
	r.admitted, r.stopLimiter = admitted, stop
	go func() { admitted <- limiter.Wait(ctx) }()
}

func (c *call) sendCopy(r *race) {
	last := &r.copies[r.launched-1]
	if c.route.InGroup() && r.sent[r.launched-1] != nil {
		c.route.Visit(last.pass.member, time.Time{}, false)
	}
	next, up := c.nextStop(last, time.Now())
	if up && next.asked.length <= 0 && !c.t.gate.holdsFirstAttempts(next.pass.origin) {
		r.noMore = !c.out.reserveBody() || !c.launch(r, next.pass)
	}
}

// launch sends a copy on another goroutine. It returns false if the caller's own code failed.
func (c *call) launch(r *race, p pass) bool {
	i := r.launched
	a := &r.copies[i]
	*a = attempt{req: c.out.req, pass: p, raced: true}
	req := c.build(a)
	if req == nil {
		return false
	}
	c.depart(a, i > 0)
	r.sent[i] = req
	r.launched++
	r.pending++
	go roundTrip(c.t.base, req, i, r.arrivals)
	return true
}

func roundTrip(base http.RoundTripper, req *http.Request, i int, arrivals chan<- arrival) {
	got := arrival{copy: i, err: errors.New("retry: the base transport ended its goroutine")}
	defer func() {
		got.panicked = recover()
		arrivals <- got
	}()
	got.resp, got.err = base.RoundTrip(req)
}

// arrive judges a copy, and reports whether that ends the race.
func (c *call) arrive(r *race, got arrival) (over bool) {
	a := &r.copies[got.copy]
	if r.pending--; got.panicked != nil {
		panic(got.panicked) // on the caller's goroutine, as it would be with no hedging
	}
	c.receive(a, r.sent[got.copy], got.resp, got.err)
	a.verdict, a.judged = c.judge(a), true
	r.sent[got.copy] = nil
	switch {
	case a.verdict == Done:
		r.ledger.Served(time.Since(r.began))
		return true
	case r.pending == 0:
		if wait := r.serverWait.Sub(a.ended); a.verdict == proceed && !c.route.InGroup() && wait > a.serverWait.length {
			a.serverWait = serverWait{length: wait, given: true}
		}
		return true
	}
	if until := a.ended.Add(a.serverWait.length); a.serverWait.given && until.After(r.serverWait) {
		r.serverWait = until
	}
	c.record(a, a.verdict)
	c.noteCopy(a)
	a.discard()
	return false
}

// endRace cancels the copies that are still under way, and closes whatever they come back with.
func (c *call) endRace(r *race) {
	if r.admitted != nil {
		r.stopLimiter()
	}
	for i, req := range r.sent {
		if a := &r.copies[i]; req != nil {
			a.watch.Abandon()
			a.noteArrival()
			c.noteCopy(a)
			a.discard()
			c.t.gate.ended(&a.pass, origin.Abandoned)
		}
	}
	if r.pending > 0 {
		go closeLosers(r.arrivals, r.pending)
	}
}

func closeLosers(arrivals <-chan arrival, n int) {
	for range n {
		if resp := (<-arrivals).resp; resp != nil && resp.Body != nil {
			_ = resp.Body.Close()
		}
	}
}
