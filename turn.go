package retry

import (
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry/internal/line"
)

var errLineTooLong = errors.New("the server is limiting requests, and this one's turn would come too late")

// retriesInLine reports whether the retry of a has to wait in its origin's line.
func (g *gate) retriesInLine(a *attempt, next *pass) bool {
	return (a.throttled() && next.member == a.pass.member || g.lines.TakesAll()) && g.lines.Has(next.origin)
}

// awaitRetryTurn waits in line for a retry whose own wait ends at notBefore.
//
// After a 429 the line also takes the budget's token, and paid says so. A call then keeps its place
// until there is a token, instead of using up its attempts on asking for one.
func (g *gate) awaitRetryTurn(p *pass, w window, notBefore time.Time, throttled bool) (paid bool, _ Decision) {
	if !throttled || !g.lines.Learns() || !g.budget.Refills() {
		decision, _ := g.awaitTurn(p, w, line.Terms{NotBefore: notBefore})
		return false, decision
	}
	payer := &toll{gate: g, pass: *p}
	decision, _ := g.awaitTurn(p, w, line.Terms{NotBefore: notBefore, Toll: payer})
	p.token = payer.pass.token
	return payer.paid, decision
}

// A toll lets the line pay the budget for a call. It has a copy of the pass, since a call's own
// state must stay on its stack.
type toll struct {
	gate *gate
	pass pass
	paid bool
}

func (t *toll) Pay(now time.Time) bool {
	t.paid = t.gate.pay(&t.pass, now)
	return t.paid
}

// awaitTurn waits in the origin's line, if it has one. It adds the limits of w to terms.
func (g *gate) awaitTurn(p *pass, w window, terms line.Terms) (Decision, error) {
	now := time.Now()
	terms.Latest, terms.Patience = now.Add(w.timeLeft(now)), w.maxRetryAfter
	terms.Deadline, _ = w.ctx.Deadline()
	ticket := g.lines.Join(p.origin, terms)
	if ticket == nil {
		return proceed, nil
	}
	outcome := ticket.Wait(w.sleep)
	p.turn = outcome.Turn
	switch {
	case outcome.Verdict == line.Go:
		return proceed, nil
	case outcome.Verdict == line.Canceled && !w.retryMetDeadline():
		return Canceled, nil
	case outcome.Verdict == line.NoToll && !w.first:
		return OverBudget, nil
	case outcome.HoldLeft > 0:
		return WaitTooLong, fmt.Errorf("the server asked for no requests for another %v", outcome.HoldLeft.Round(time.Millisecond))
	}
	return WaitTooLong, errLineTooLong
}
