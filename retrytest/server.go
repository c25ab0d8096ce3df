// Package retrytest provides scripted flaky servers, for testing how an HTTP client copes.
//
// A script is a list of steps, and a step is any [http.Handler]. Request n gets step n, and the
// last step repeats. The package works with any client: it does not import package retry.
package retrytest

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"sync"
	"testing"
	"time"
)

// A Server plays a script and records what it was sent. It is safe for concurrent use.
//
// It reads each request's body before the step runs; the step can read it again. Keep-alives are
// off, since net/http resends a request that fails on a reused connection, and that would let a
// client with no retries at all pass a test.
type Server struct {
	// URL is the server's base, as in "http://127.0.0.1:4321", with no trailing slash.
	URL string

	steps     []http.Handler
	transport *http.Transport

	mu       sync.Mutex
	requests []Request
}

// A Request is one request as the server got it.
type Request struct {
	Time   time.Time // when its header arrived
	Method string
	URL    *url.URL // the path and query
	Header http.Header
	Body   []byte // as much as arrived
}

// NewServer starts a Server on loopback, and stops it when the test ends.
// With no steps it answers 200.
func NewServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	return start(t, httptest.NewUnstartedServer(nil), &http.Transport{}, steps)
}

// NewPipeServer is like [NewServer] but uses no sockets, so that time can pass in a
// [testing/synctest] bubble. Call it inside the bubble. Only [Server.Transport] can reach it.
func NewPipeServer(t testing.TB, steps ...http.Handler) *Server {
	t.Helper()
	l := newPipeListener()
	return start(t, &httptest.Server{Listener: l, Config: &http.Server{}}, &http.Transport{DialContext: l.dial}, steps)
}

func start(t testing.TB, server *httptest.Server, transport *http.Transport, steps []http.Handler) *Server {
	s := &Server{steps: orOK(steps), transport: transport}
	server.Config.Handler = http.HandlerFunc(s.serve)
	server.Config.SetKeepAlivesEnabled(false)
	server.Start()
	s.URL = server.URL
	t.Cleanup(func() {
		server.CloseClientConnections() // or Close would wait for a step that hangs
		server.Close()
		transport.CloseIdleConnections()
	})
	return s
}

// Transport returns a plain transport that reaches the server and uses no proxy.
func (s *Server) Transport() http.RoundTripper { return s.transport }

// Requests returns the requests so far, in the order of their arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	target := *r.URL
	s.mu.Lock()
	n := len(s.requests)
	s.requests = append(s.requests, Request{Time: time.Now(), Method: r.Method, URL: &target, Header: r.Header.Clone()})
	s.mu.Unlock()

	body, err := io.ReadAll(r.Body)
	s.mu.Lock()
	s.requests[n].Body = body
	s.mu.Unlock()
	if err != nil {
		panic(http.ErrAbortHandler) // a step must not take part of a body for the whole
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	s.steps[min(n, len(s.steps)-1)].ServeHTTP(w, r)
}
