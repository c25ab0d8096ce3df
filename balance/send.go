package balance

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/resend"
	"github.com/retry/retry/internal/resume"
	"github.com/retry/retry/internal/upstream/health"
	"github.com/retry/retry/internal/watchdog"
)

const (
	// An address that has given no connection for so long may have been given up, so the name is looked up again.
	doubtAfter = 100 * time.Millisecond

	// connectTimeout is how long an address has to give a connection, if there is another to try.
	connectTimeout = 2 * time.Second

	// probeTimeout takes its place if the address gave no connection last time, and another did. A call with a
	// short timeout would be lost otherwise. net/http goes on with the dial, so a later probe finds the connection.
	probeTimeout = 100 * time.Millisecond
)

var errNoConnection = &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded}

// send tries addresses until one gives a connection, and returns what came of req there.
func (s *service) send(req *http.Request) (*http.Response, error) {
	if err := s.ready(req.Context()); err != nil {
		closeBody(req)
		return nil, &neterr.NotSent{Err: err}
	}
	var err error
	passedOver, lookedAgain := map[*address]bool{}, false
	for {
		lease := s.pick(passedOver)
		switch {
		case lease.Member == nil && !lookedAgain: // net/http would have had a fresh answer
			s.awaitLookup(req.Context())
			lookedAgain = true
			continue
		case lease.Member == nil && len(passedOver) == 0: // the name has just lost its addresses
			closeBody(req)
			return nil, &neterr.NotSent{Err: errNoConnection}
		case lease.Member == nil:
			closeHeldBody(req)
			return nil, err
		}
		a := &attempt{service: s, to: lease.Member.Value, req: req, isFirst: len(passedOver) == 0}
		resp, attemptErr := a.send(lease, s.timeToConnect(a.to, passedOver))
		if a.class.Transient() {
			s.justFailed.Store(a.to)
		}
		if a.gotConn.Load() || attemptErr == nil {
			return resp, attemptErr
		}
		if a.class != health.Unreachable {
			closeHeldBody(req)
			return nil, attemptErr
		}
		passedOver[a.to] = true
		if err == nil || neterr.KindOf(err) == neterr.Final {
			err = attemptErr // prefer one that a Transport above would retry
		}
	}
}

// closeHeldBody closes a body that attempts have left open, since it has no GetBody.
func closeHeldBody(req *http.Request) {
	if resend.GetBody(req) == nil {
		closeBody(req)
	}
}

// pick returns the zero Lease if no address is left to try.
func (s *service) pick(passedOver map[*address]bool) health.Lease[*address] {
	addresses, justFailed := s.list(), s.justFailed.Swap(nil)
	noStandby := slices.ContainsFunc(addresses, func(a *address) bool {
		return !a.standby && !a.unreachable.Load() && !passedOver[a]
	})
	return s.group.Pick(time.Now(), len(passedOver) > 0, func(a *address) health.Cost {
		cost := health.Cost{Excluded: passedOver[a] || a.standby && noStandby}
		if a == justFailed {
			cost.Tried = 1
		}
		return cost
	})
}

// timeToConnect returns how long an address has to give a connection. It is zero, for no limit, if no other is left to try.
func (s *service) timeToConnect(to *address, passedOver map[*address]bool) (limit time.Duration) {
	for _, other := range s.list() {
		switch {
		case other == to || passedOver[other]:
		case to.unreachable.Load() && !other.unreachable.Load():
			return probeTimeout
		case !to.unreachable.Load():
			return connectTimeout
		default:
			limit = connectTimeout
		}
	}
	return limit
}

// An attempt is one request to one address.
type attempt struct {
	service *service
	to      *address
	req     *http.Request // the caller's
	isFirst bool          // of its call
	class   health.Class

	// Whether net/http has asked for a connection, and got the last that it asked for. It asks again
	// only for a request that it has found safe to resend, which may then as well go to another address.
	wantedConn, gotConn atomic.Bool

	cancel context.CancelCauseFunc
}

// send makes the attempt, and tells its address's health of it.
func (a *attempt) send(lease health.Lease[*address], timeToConnect time.Duration) (*http.Response, error) {
	defer lease.Release()
	ctx, cancel := context.WithCancelCause(a.req.Context())
	a.cancel = cancel
	req, err := a.request(ctx)
	if err != nil {
		a.end()
		return nil, err
	}
	req.Close = req.Close || req.Header.Get("Upgrade") == "" && a.to.connection.TakeReplacement()
	if timeToConnect > 0 {
		defer time.AfterFunc(timeToConnect, a.giveUpUnlessBusy).Stop()
	}
	if a.isFirst {
		defer time.AfterFunc(doubtAfter, func() { a.giveUpIfGone(ctx) }).Stop()
	}

	sent := time.Now()
	resp, err := a.to.pool.RoundTrip(req)
	a.class = a.classOf(resp, err)
	a.to.health.Record(a.class, sent, time.Now())
	a.to.connection.Record(a.class)
	if a.class > health.Outrun {
		a.to.unreachable.Store(a.class == health.Unreachable || a.class == health.TimedOut && a.isDialing())
	}
	if err != nil {
		a.end()
		return nil, err
	}
	a.adopt(resp)
	return resp, nil
}

// request returns the attempt's copy of the request. If that gets no connection, the next attempt can
// still have the body.
func (a *attempt) request(ctx context.Context) (_ *http.Request, err error) {
	req := a.req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) {
			a.wantedConn.Store(true)
			a.gotConn.Store(false)
		},
		GotConn: func(httptrace.GotConnInfo) { a.gotConn.Store(true) },
	}))
	if a.to.speaksHTTP1.Load() {
		resend.Reveal(req)
	}
	switch getBody := resend.GetBody(a.req); {
	case req.Body == nil || req.Body == http.NoBody:
	case getBody == nil: // not always, since net/http sends a body that it knows in one write with the header
		req.Body = heldBody{req.Body, a}
	case !a.isFirst:
		req.Body, err = getBody()
	}
	return req, err
}

// adopt makes resp the answer to the caller's request, and ties the attempt's end to its body.
func (a *attempt) adopt(resp *http.Response) {
	a.to.speaksHTTP1.Store(resp.ProtoMajor == 1)
	resp.Request = a.req
	if resume.HasValidator(resp) {
		resume.NameServer(resp, a.to.hostPort)
	}
	// After a 101 net/http has let go of the connection, and the body must stay writable.
	if resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		a.end()
		return
	}
	report := func() { a.to.health.Record(health.Cut, time.Now(), time.Now()) }
	resp.Body = responseBody{health.OnCut(a.req.Context(), resp.Body, report), a}
}

// giveUpUnlessBusy ends an attempt that has no connection, unless it only waits for one that others are using.
func (a *attempt) giveUpUnlessBusy() {
	if !a.gotConn.Load() && (a.to.pool.MaxConnsPerHost == 0 || a.to.dialing.Load() > 0) {
		a.cancel(errNoConnection) // net/http goes on with the dial, for later requests
	}
}

// isDialing reports whether the attempt has no connection, and one to its address is being made.
func (a *attempt) isDialing() bool { return !a.gotConn.Load() && a.to.dialing.Load() > 0 }

// giveUpIfGone ends an attempt that has no connection, if a fresh look-up no longer has its address.
func (a *attempt) giveUpIfGone(ctx context.Context) {
	if !a.isDialing() {
		return
	}
	a.service.awaitLookup(ctx)
	if a.to.gone.Load() && !a.gotConn.Load() {
		a.cancel(errNoConnection)
	}
}

// classOf returns what an outcome shows of the attempt's address.
func (a *attempt) classOf(resp *http.Response, err error) health.Class {
	if err == nil {
		return health.ClassOf(resp, nil, neterr.IsTransientStatus(resp.StatusCode), nil)
	}
	ctx := a.req.Context()
	ended := cmp.Or(context.Cause(ctx), watchdog.Ended(ctx, a.req.Cancel)) //nolint:staticcheck // http.Client.Timeout uses it
	switch {
	case !a.wantedConn.Load():
		return health.NotSent
	case !a.gotConn.Load() && ended == nil:
		return health.Unreachable
	}
	return health.ClassOf(nil, err, neterr.KindOf(err) != neterr.Final, ended)
}

func (a *attempt) end() {
	a.cancel(nil)
	a.to.closeIfGone()
}
