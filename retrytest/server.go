// Package retrytest provides scripted flaky servers, for testing how an HTTP client copes.
//
// A script is a list of steps, and a step is any [http.Handler]. Request n gets step n, and the
// last step repeats. The package works with any client: it does not import package retry.
//
// [NewServer] and [NewPipeServer] give one plain server. A [Network] has TLS, HTTP/2 and several hosts.
package retrytest

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
)

// A Server plays a script and records what it was sent. It is safe for concurrent use.
//
// It reads each request's body before the step runs, unless that is [MidUpload]; the step can read it
// again. A step that panics fails the test, unless it does so with [http.ErrAbortHandler].
type Server struct {
	// URL is the server's base, as in "http://127.0.0.1:4321", with no trailing slash.
	URL string

	t         testing.TB
	network   *Network
	secure    bool
	script    chooser
	transport *http.Transport

	mu       sync.Mutex
	address  string
	running  *httptest.Server   // nil while it is down
	started  []*httptest.Server // each time that it came up
	closed   bool
	requests []Request
}

// NewServer starts a Server on loopback, and stops it when the test ends.
// With no steps it answers 200.
func NewServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	s := new(Network).Serve(t, "http://", steps...)
	s.transport.DialContext = nil // so that it reaches the test's other servers too
	s.transport.TLSClientConfig = nil
	return s
}

// NewPipeServer is like [NewServer] but uses no sockets, so that time can pass in a
// [testing/synctest] bubble. Call it inside the bubble. Only [Server.Transport] can reach it,
// and that takes it for any host but another pipe server.
func NewPipeServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	s := (&Network{InMemory: true}).Serve(t, "http://", steps...)
	s.transport.DialContext = func(ctx context.Context, network, hostPort string) (net.Conn, error) {
		if strings.Contains(hostPort, pipeDomain) {
			return s.network.dial(ctx, network, hostPort)
		}
		return s.dial(ctx)
	}
	return s
}

// Transport returns a plain transport that reaches the server and uses no proxy.
func (s *Server) Transport() http.RoundTripper { return s.transport }

// Down drops the server's connections, and has new ones refused until [Server.Up]. A step may call it.
func (s *Server) Down() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil {
		_, _ = s.running.Listener.Close(), s.running.Config.Close()
		s.running = nil
	}
}

// Up ends [Server.Down]. The script goes on where it was. After the test's end it does nothing, so
// time.AfterFunc(time.Minute, server.Up) is safe.
func (s *Server) Up() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.running != nil || s.closed {
		return
	}
	listener, err := s.listen()
	if err != nil {
		s.t.Errorf("retrytest: %v", err)
		return
	}
	server := &httptest.Server{Listener: listener, EnableHTTP2: s.network.HTTP2, Config: &http.Server{
		Handler:     http.HandlerFunc(s.serve),
		BaseContext: func(net.Listener) context.Context { return s.t.Context() }, // or a step could outlive the test
		ConnContext: func(ctx context.Context, conn net.Conn) context.Context {
			return context.WithValue(ctx, connKey{}, conn)
		},
		ErrorLog: log.New(io.Discard, "", 0), // a handshake that a client gives up is no news
	}}
	server.Config.SetKeepAlivesEnabled(s.network.KeepAlives || s.secure && s.network.HTTP2)
	if s.secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	s.address, s.running, s.started = listener.Addr().String(), server, append(s.started, server)
}

func (s *Server) listen() (net.Listener, error) {
	if s.network.InMemory {
		return newPipeListener(s.address), nil
	}
	return net.Listen("tcp", s.address)
}

func (s *Server) dial(ctx context.Context) (net.Conn, error) {
	s.mu.Lock()
	listener := s.started[len(s.started)-1].Listener
	s.mu.Unlock()
	if s.network.InMemory {
		return listener.Addr().(*pipeListener).dial(ctx)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
}

func (s *Server) close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.Down()
	for _, server := range s.started {
		server.Close() // it waits for the steps
	}
	s.transport.CloseIdleConnections()
}
