package balance

import (
	"context"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/upstream/health"
)

// An address is one server behind a name.
type address struct {
	hostPort   string
	pool       *http.Transport // dials only this address
	health     *health.Member[*address]
	connection health.Connection

	standby     bool         // it is an IPv6 address from DNS, and so probably one of the others over again
	unreachable atomic.Bool  // its last attempt got no connection
	gone        atomic.Bool  // it has left the list
	speaksHTTP1 atomic.Bool  // its last response did
	dialing     atomic.Int32 // dials under way
}

func newAddress(base *http.Transport, hostPort string) *address {
	pool := base.Clone()
	a := &address{hostPort: hostPort, pool: pool}
	// With its own DialContext, a clone would offer HTTP/2 and then speak HTTP/1.1. And if x/net/http2
	// has set up the base, it would share the base's connections. So have it set up HTTP/2 afresh.
	if base.TLSNextProto["h2"] != nil {
		pool.TLSNextProto, pool.ForceAttemptHTTP2 = nil, true
	}
	pool.Proxy = nil
	pool.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		a.dialing.Add(1)
		defer a.dialing.Add(-1)
		switch oldDial := base.Dial; { //nolint:staticcheck // net/http still obeys it
		case base.DialContext != nil:
			return base.DialContext(ctx, network, hostPort)
		case oldDial != nil:
			return oldDial(network, hostPort)
		}
		return new(net.Dialer).DialContext(ctx, network, hostPort)
	}
	return a
}

// closeIfGone closes the connections that have no call, if the address has left the list.
func (a *address) closeIfGone() {
	if a.gone.Load() {
		a.pool.CloseIdleConnections()
		time.AfterFunc(time.Second, a.pool.CloseIdleConnections) // HTTP/2 lets go of a canceled call a little later
	}
}
