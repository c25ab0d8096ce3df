package balance

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/upstream/health"
	"github.com/retry/retry/internal/watchdog"
)

// connectTimeout is how long an address has to give a connection, if there is another to try.
const connectTimeout = 2 * time.Second

var errNoConnection = &net.OpError{Op: "dial", Net: "tcp", Err: os.ErrDeadlineExceeded}

// send tries addresses until one gives a connection, and returns what came of req there.
func (s *service) send(req *http.Request) (*http.Response, error) {
	addresses, err := s.freshList(req.Context())
	if err != nil {
		closeBody(req)
		return nil, &neterr.NotSent{Err: err}
	}
	passedOver := map[*address]bool{}
	for {
		lease := s.pick(addresses, passedOver)
		if lease.Member == nil {
			closeBody(req)
			return nil, cmp.Or[error](err, errNoConnection)
		}
		a := &attempt{to: lease.Member.Value, req: req}
		resp, attemptErr := a.send(lease, len(passedOver)+1 < len(addresses))
		if a.class.Transient() {
			s.justFailed.Store(a.to)
		}
		if a.gotConn.Load() || attemptErr == nil {
			return resp, attemptErr
		}
		if a.class != health.Unreachable {
			closeBody(req)
			return nil, attemptErr
		}
		if passedOver[a.to] = true; err == nil || neterr.KindOf(err) == neterr.Final {
			err = attemptErr // prefer one that a Transport above would retry
		}
	}
}

// pick returns the zero Lease if no address is left to try.
func (s *service) pick(addresses []*address, passedOver map[*address]bool) health.Lease[*address] {
	justFailed := s.justFailed.Swap(nil)
	noStandby := slices.ContainsFunc(addresses, func(a *address) bool {
		return !a.standby && !a.unreachable.Load() && !passedOver[a] && !a.gone.Load()
	})
	return s.group.Pick(time.Now(), len(passedOver) > 0, func(a *address) health.Cost {
		cost := health.Cost{Excluded: passedOver[a] || a.standby && noStandby}
		if a == justFailed {
			cost.Tried = 1
		}
		return cost
	})
}

// An attempt is one request to one address.
type attempt struct {
	to    *address
	req   *http.Request // the caller's
	class health.Class

	// A dial error can come after the server ran the request, since net/http resends some by itself.
	// Only the trace can show that an address never had it.
	wantedConn, gotConn atomic.Bool

	cancel context.CancelCauseFunc
}

// send makes the attempt, and tells its address's health of it. If it gets no connection, it leaves
// the request's body open and unread.
func (a *attempt) send(lease health.Lease[*address], canMoveOn bool) (*http.Response, error) {
	defer lease.Release()
	ctx, cancel := context.WithCancelCause(a.req.Context())
	a.cancel = cancel
	if canMoveOn {
		defer time.AfterFunc(connectTimeout, a.giveUpUnlessConnected).Stop()
	}
	req := a.req.WithContext(httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) { a.wantedConn.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { a.gotConn.Store(true) },
	}))
	if req.Body != nil && req.Body != http.NoBody {
		req.Body = heldBody{req.Body, a}
	}
	req.Close = req.Close || lease.Reconnect && req.Header.Get("Upgrade") == ""

	sent := time.Now()
	resp, err := a.to.pool.RoundTrip(req)
	a.class = a.classOf(resp, err)
	a.to.health.Record(a.class, sent, time.Now())
	if a.class > health.Outrun {
		a.to.unreachable.Store(a.class == health.Unreachable)
	}
	// After a 101 net/http has let go of the connection, and the body must stay writable.
	if err != nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		a.end()
	} else {
		resp.Body = &responseBody{ReadCloser: resp.Body, attempt: a}
	}
	if err == nil {
		resp.Request = a.req
	}
	return resp, err
}

func (a *attempt) giveUpUnlessConnected() {
	if !a.gotConn.Load() {
		a.cancel(errNoConnection) // net/http goes on with the dial, for later requests
	}
}

// classOf returns what an outcome shows of the attempt's address.
func (a *attempt) classOf(resp *http.Response, err error) health.Class {
	cause := context.Cause(a.req.Context())
	switch {
	case err == nil && resp.StatusCode == http.StatusTooManyRequests:
		return health.Refused
	case err == nil && neterr.IsTransientStatus(resp.StatusCode):
		return health.Failed
	case err == nil && resp.StatusCode >= http.StatusBadRequest:
		return health.Rejected
	case err == nil:
		return health.Served
	case !a.wantedConn.Load():
		return health.NotSent
	case errors.Is(cause, watchdog.ErrOutrun):
		return health.Outrun
	case neterr.IsTimeout(cause):
		return health.TimedOut
	case cause != nil, isClosed(a.req.Cancel): //nolint:staticcheck // http.Client.Timeout uses it
		return health.Canceled
	case !a.gotConn.Load(), neterr.IsConnect(err):
		return health.Unreachable
	case neterr.IsTimeout(err):
		return health.TimedOut
	case neterr.KindOf(err) != neterr.Final:
		return health.Dropped
	}
	return health.Canceled
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (a *attempt) end() {
	a.cancel(nil)
	a.to.closeIfGone()
}
