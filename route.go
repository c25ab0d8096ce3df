package retry

import (
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/retry/retry/internal/group"
	"github.com/retry/retry/internal/origin"
)

// This file says where each attempt goes: to the request's own origin, or to a member of its group.
// And whether it may go there at all, which is the breaker's to say.

var errCircuitOpen = errors.New("the server is down, so the request was not sent")

// routeOf returns the way through the group that req is addressed to, if there is one.
func (g *gate) routeOf(req *http.Request) group.Route {
	addressed := g.groups.Find(req.URL)
	if addressed == nil {
		return group.Route{}
	}
	if req.Response == nil || req.Response.Request == nil {
		return group.Anywhere(addressed)
	}
	redirector := g.groups.Find(req.Response.Request.URL)
	if !addressed.SharesGroupWith(redirector) {
		return group.Anywhere(addressed)
	}
	// http.Client took a relative Location to mean the member that it had addressed, not the one that answered.
	if location, err := url.Parse(req.Response.Header.Get("Location")); err == nil && location.Host == "" {
		return group.StartingAt(redirector)
	}
	return group.Only(addressed)
}

func passTo(m *group.Member) pass { return pass{member: m, origin: m.URL, sentTo: m.URL} }

// firstStop returns a pass for where the call's first attempt goes, and false if that is down.
func (c *call) firstStop() (_ pass, up bool) {
	req, g := c.out.req, &c.t.gate
	if !c.route.InGroup() {
		return pass{origin: req.URL}, g.breaker.Admit(req.URL)
	}
	repeatable := req.Method != http.MethodPost && req.Method != http.MethodPatch
	m := c.route.First(time.Now(), repeatable, g.breaker)
	if m == nil {
		return pass{origin: req.URL}, false
	}
	return passTo(m), true
}

// A stop is where an attempt after the first goes.
type stop struct {
	pass    pass
	asked   serverWait // by the server there
	untried bool       // it is a member that the call has not tried, so there is no need to back off
}

// nextStop returns where the attempt after a goes, and false if all that it could go to is down.
func (c *call) nextStop(a *attempt, now time.Time) (_ stop, up bool) {
	if !c.route.InGroup() {
		next := pass{origin: a.pass.origin, sentTo: a.pass.sentTo}
		if next.sentTo == nil { // no attempt has left yet
			next.sentTo = next.origin
		}
		return stop{pass: next, asked: a.serverWait}, !c.t.gate.breaker.IsOpen(next.origin)
	}
	choice := c.route.Next(now, c.settings.maxRetryAfter, c.t.gate.breaker)
	if choice.Member == nil {
		return stop{pass: passTo(a.pass.member)}, false
	}
	asked := serverWait{length: choice.Wait, given: choice.Wait > 0 || choice.Member == a.pass.member && a.serverWait.given}
	return stop{pass: passTo(choice.Member), asked: asked, untried: choice.Untried && !asked.given}, true
}

// stillUp checks the breaker again after a wait. If next's member has gone down, it looks for another.
func (c *call) stillUp(a *attempt, next *pass) bool {
	if !c.t.gate.breaker.IsOpen(next.origin) {
		return true
	}
	other, up := c.nextStop(a, time.Now())
	if !up || other.asked.length > 0 {
		return false
	}
	other.pass.token = next.token
	*next = other.pass
	return true
}

// noteVisit tells the call's route of a transient failure at a member.
func (c *call) noteVisit(a *attempt) {
	var notBefore time.Time
	if wait := a.serverWait.length; wait > 0 {
		notBefore = a.ended.Add(wait)
		a.pass.member.Hold(a.ended.Add(min(wait, c.t.settings.maxRetryAfter)))
	}
	c.route.Visit(a.pass.member, notBefore, a.onlyElsewhere)
}

// sendTo points req, an attempt's copy of the request, at m.
func sendTo(m *group.Member, req *http.Request) {
	if req.Host == "" || origin.KeyOf(&url.URL{Scheme: req.URL.Scheme, Host: req.Host}) == origin.KeyOf(req.URL) {
		req.Host = m.URL.Host
	}
	req.URL = new(*req.URL)
	req.URL.Host = m.URL.Host
}

// serverOf names m for a download, whose parts must not be taken for one server's if they are not.
func serverOf(m *group.Member) string {
	if m == nil {
		return ""
	}
	return m.URL.Host
}
