// Package balance spreads the requests for a name over all its addresses.
//
// net/http sends every call for a name down one connection. So behind a Kubernetes headless service,
// one pod gets all the calls and new pods get none. Put a balance.Transport at the bottom of the stack:
//
//	client.Transport = retry.New(balance.New(nil, nil, "https://orders.internal"), retry.WithHedging())
//
// It chooses an address by the same rule as retry.WithReplicas chooses a replica. The URL, the Host header
// and the TLS name stay the origin's, so cookies, tokens and signatures see no change.
package balance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/retry/retry/internal/connpool"
	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

// A Transport is an [http.RoundTripper] that balances. Make one with [New]. It is safe for concurrent
// use, and needs no Close.
type Transport struct {
	base     *http.Transport
	services map[origin.Key]*service // never changed after New
	err      error                   // makes every call fail
}

// New returns a Transport that spreads the requests for origins, such as "https://orders.internal:8443",
// over their addresses. Other requests, and those for which base names a proxy, go to base unchanged.
//
// Each address gets a clone of base, which must not have a DialTLSContext. A nil base is a pool like
// that of retry.New(nil).
//
// resolve returns the addresses of a host, each with or without a port. While there are calls, it is asked
// every few seconds, and when an address is slow to connect or none connects. If it fails or finds none, the
// last list is kept, unless it says that the name does not exist and has found nothing for 30 s. A nil resolve
// is DNS, whose IPv6 addresses are used only while no IPv4 address connects.
//
// An address that gives no connection within 2 s is passed over for the next, whatever the method.
// One that gave none last time has only 100 ms.
// Nothing is sent twice here, unless net/http itself has decided to resend it.
//
// With no origin, or a bad origin or base, every call fails with an error that says so.
func New(base *http.Transport, resolve func(ctx context.Context, host string) ([]string, error), origins ...string) *Transport {
	if base == nil {
		base = connpool.New()
	}
	t := &Transport{base: base, services: map[origin.Key]*service{}}
	for _, text := range origins {
		if u, err := origin.Parse(text); err != nil {
			t.err = fmt.Errorf("balance: %w", err)
		} else {
			t.services[origin.KeyOf(u)] = &service{origin: u, base: base, resolve: resolve}
		}
	}
	switch {
	case len(origins) == 0:
		t.err = errors.New("balance: New was given no origin")
	case base.DialTLSContext != nil || base.DialTLS != nil: //nolint:staticcheck // net/http still obeys it
		t.err = errors.New("balance: the base has a DialTLSContext, which would choose the address itself; use DialContext and TLSClientConfig")
	}
	return t
}

// RoundTrip sends req to one address of its origin.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.err != nil || t.base == nil || req.URL == nil {
		closeBody(req)
		return nil, cmp.Or(t.err, errors.New("balance: the request has no URL, or the Transport was not made by New"))
	}
	s := t.services[origin.KeyOf(req.URL)]
	if s == nil || t.needsProxy(req) {
		return t.base.RoundTrip(req)
	}
	return s.send(req)
}

// needsProxy also holds if the base cannot tell. It then gives the error itself.
func (t *Transport) needsProxy(req *http.Request) bool {
	if t.base.Proxy == nil {
		return false
	}
	proxy, err := t.base.Proxy(req)
	return proxy != nil || err != nil
}

// CloseIdleConnections closes those of every address, and of the base.
func (t *Transport) CloseIdleConnections() {
	for _, s := range t.services {
		for _, a := range s.list() {
			a.pool.CloseIdleConnections()
		}
	}
	if t.base != nil {
		t.base.CloseIdleConnections()
	}
}

// An AddressStatus is the state of one address.
type AddressStatus struct {
	Origin   string
	Address  string // with its port
	InFlight int    // requests that wait for the head of their response
	Down     bool   // it keeps failing, and so gets only probes while another can serve
	Poor     bool   // it is slow, or keeps giving errors such as 404; the same holds, unless most are Poor
}

// Status returns the addresses that are in use, sorted. An origin has none before its first call.
func (t *Transport) Status() []AddressStatus {
	var all []AddressStatus
	for _, s := range t.services {
		for _, a := range s.list() {
			state, load := a.health.Status()
			all = append(all, AddressStatus{s.origin.String(), a.hostPort, load, state > health.Poor, state == health.Poor})
		}
	}
	slices.SortFunc(all, func(a, b AddressStatus) int {
		return cmp.Or(cmp.Compare(a.Origin, b.Origin), cmp.Compare(a.Address, b.Address))
	})
	return all
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
