package retrytest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/retry/retry/internal/origin"
)

// A Network is servers behind one transport, which reaches nothing else. Its zero value uses loopback
// sockets and HTTP/1.1. Set its fields before its first use.
type Network struct {
	// InMemory uses no sockets, so that time can pass in a [testing/synctest] bubble. Start the servers inside the bubble.
	InMemory bool
	// HTTP2 has the https servers speak that.
	HTTP2 bool
	// KeepAlives lets an HTTP/1.1 connection be used again. net/http then resends some requests by itself,
	// which would let a client with no retries at all pass a test.
	KeepAlives bool

	servers   sync.Map // *Server by host and port
	once      sync.Once
	transport *http.Transport
}

// The names of pipe servers never resolve (RFC 6761), should another transport be used by mistake.
const pipeDomain = ".retrytest.invalid"

var pipeServers atomic.Int64

// Serve starts a Server, and stops it when the test ends. With no steps it answers 200.
//
// baseURL is what the client calls, such as "https://api.example.com". If it is only "http://" or
// "https://", the server gets an address of its own, which on loopback any client can reach.
func (n *Network) Serve(t testing.TB, baseURL string, steps ...http.Handler) *Server {
	t.Helper()
	base, err := url.Parse(strings.TrimSpace(baseURL))
	if err != nil || base.Scheme != "http" && base.Scheme != "https" {
		t.Fatalf("retrytest: %q does not begin with http:// or https://", origin.Redact(baseURL))
	}
	s := &Server{t: t, network: n, secure: base.Scheme == "https", script: script(steps), address: "127.0.0.1:0", transport: n.Transport()}
	if n.InMemory {
		s.address = fmt.Sprint("server", pipeServers.Add(1), pipeDomain)
	}
	t.Cleanup(s.close)
	s.Up()
	if t.Failed() && s.running == nil {
		t.FailNow()
	}
	base.Host = cmp.Or(base.Host, s.address)
	s.URL = strings.TrimSuffix(base.String(), "/")
	if _, taken := n.servers.LoadOrStore(origin.HostPort(base), s); taken {
		t.Fatalf("retrytest: the network already has a server at %s", base.Host)
	}
	return s
}

// Transport returns the one that reaches the network's servers, and trusts them. It uses no proxy.
func (n *Network) Transport() *http.Transport {
	n.once.Do(func() {
		trusting := &tls.Config{InsecureSkipVerify: true} //nolint:gosec // it can dial only this network's servers
		n.transport = &http.Transport{DialContext: n.dial, TLSClientConfig: trusting, ForceAttemptHTTP2: n.HTTP2}
	})
	return n.transport
}

func (n *Network) dial(ctx context.Context, _, hostPort string) (net.Conn, error) {
	if s, ok := n.servers.Load(strings.ToLower(hostPort)); ok {
		return s.(*Server).dial(ctx)
	}
	return nil, &net.OpError{Op: "dial", Net: "tcp", Err: &net.DNSError{Err: "no such host in retrytest's network", Name: hostPort, IsNotFound: true}}
}
