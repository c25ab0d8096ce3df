package balance

import (
	"cmp"
	"context"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream/health"
)

const (
	refreshAfter  = 3 * time.Second  // a call that finds an older list starts a look-up
	staleAfter    = 30 * time.Second // it also waits for that, since by now the addresses may be other pods'
	lookupTimeout = 15 * time.Second // enough for DNS to fall back on its second and third server
)

// A service is one origin, and the addresses that its name has had lately.
type service struct {
	origin  *url.URL
	base    *http.Transport
	resolve func(ctx context.Context, host string) ([]string, error) // nil for DNS

	group      health.Group[*address]
	justFailed atomic.Pointer[address] // until the next choice

	mu        sync.Mutex
	addresses []*address    // replaced whole, never changed
	lookedUp  time.Time     // when the last look-up ended
	lookupErr error         // why that found no address
	lookup    chan struct{} // closed when the look-up that is under way ends; nil if there is none
}

func (s *service) list() []*address {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.addresses
}

// freshList returns at least one address, or else an error. It starts a look-up if one is due.
func (s *service) freshList(ctx context.Context) ([]*address, error) {
	s.mu.Lock()
	addresses, age := s.addresses, time.Since(s.lookedUp)
	if s.lookup == nil && (addresses == nil || age >= refreshAfter) {
		s.lookup = make(chan struct{})
		go s.refresh()
	}
	lookup := s.lookup
	s.mu.Unlock()
	if addresses != nil && age <= staleAfter {
		return addresses, nil
	}

	select {
	case <-lookup:
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.addresses == nil {
		return nil, s.lookupErr
	}
	return s.addresses, nil
}

// refresh looks the name up. It belongs to no call, so none can cancel it for the others.
func (s *service) refresh() {
	ctx, cancel := context.WithTimeout(context.Background(), lookupTimeout)
	defer cancel()
	resolve := s.resolve
	if resolve == nil {
		resolve = net.DefaultResolver.LookupHost
	}
	found, err := resolve(ctx, s.origin.Hostname())

	s.mu.Lock()
	defer s.mu.Unlock()
	if hostPorts := s.withPorts(found); err == nil && len(hostPorts) > 0 {
		s.replace(hostPorts)
	}
	err = cmp.Or[error](err, &net.DNSError{Err: "no addresses", Name: s.origin.Hostname(), IsTemporary: true})
	s.lookedUp, s.lookupErr = time.Now(), &net.OpError{Op: "dial", Net: "tcp", Err: err} // as net/http would give it
	close(s.lookup)
	s.lookup = nil
}

// withPorts gives the origin's port to each address that has none, and drops those that are blank.
func (s *service) withPorts(found []string) (hostPorts []string) {
	for _, text := range found {
		text = strings.ToLower(strings.TrimSpace(text))
		host, port, err := net.SplitHostPort(text)
		if err != nil {
			host = strings.Trim(text, "[]")
		}
		if host != "" {
			hostPorts = append(hostPorts, net.JoinHostPort(host, cmp.Or(port, origin.Port(s.origin))))
		}
	}
	return hostPorts
}

// replace makes hostPorts the list. An address that stays keeps its health and its connections.
func (s *service) replace(hostPorts []string) {
	known, listed := map[string]*address{}, map[string]bool{}
	for _, a := range s.addresses {
		known[a.hostPort] = a
	}
	s.addresses = nil
	for _, hostPort := range hostPorts {
		a := known[hostPort]
		if listed[hostPort] {
			continue
		}
		if a == nil {
			a = newAddress(s.base, hostPort)
			a.standby = s.resolve == nil && strings.HasPrefix(hostPort, "[")
			a.health = s.group.Add(a)
		}
		s.addresses, listed[hostPort] = append(s.addresses, a), true
	}
	for hostPort, a := range known {
		if !listed[hostPort] {
			s.group.Remove(a.health)
			a.gone.Store(true)
			a.closeIfGone()
		}
	}
}
