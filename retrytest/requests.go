package retrytest

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/url"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"testing/iotest"
	"time"
)

// A Request is one request as the server got it.
type Request struct {
	Time   time.Time // when its header arrived
	Method string
	URL    *url.URL // the path and query
	Header http.Header
	Body   []byte // as much as arrived before its step

	Host   string
	Proto  string // such as "HTTP/2.0"
	Status int    // that it was given; zero if it has had no answer
}

// Requests returns the requests so far, in the order of their arrival.
func (s *Server) Requests() []Request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.requests)
}

type connKey struct{}

// Conn returns the connection, below any TLS, on which a [Server] got r. It is for a step of your own that
// closes or damages a whole connection, even over HTTP/2. It is nil for any other server.
func Conn(r *http.Request) net.Conn {
	conn, _ := r.Context().Value(connKey{}).(net.Conn)
	return belowTLS(conn)
}

func belowTLS(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		return secure.NetConn()
	}
	return conn
}

func (s *Server) serve(w http.ResponseWriter, r *http.Request) {
	defer func() {
		if cause := recover(); cause != nil {
			if cause != http.ErrAbortHandler { //nolint:errorlint // net/http compares it so too
				s.t.Errorf("retrytest: a step panicked: %v\n%s", cause, debug.Stack())
			}
			panic(http.ErrAbortHandler)
		}
	}()
	s.mu.Lock()
	e := &exchange{ResponseWriter: w, server: s, n: len(s.requests)}
	s.requests = append(s.requests, Request{Time: time.Now(), Method: r.Method, URL: new(*r.URL), Header: r.Header.Clone(), Host: r.Host, Proto: r.Proto})
	step := s.script(r) // under the lock, so that request n gets step n
	s.mu.Unlock()

	r = r.WithContext(r.Context()) // net/http needs its own to keep the Body that it made
	for choose, ok := step.(chooser); ok; choose, ok = step.(chooser) {
		step = choose(r)
	}
	var body []byte
	var err error
	if early, ok := step.(midUpload); ok {
		if r.ProtoMajor == 1 && r.ContentLength != 0 {
			e.upload = &upload{ReadCloser: r.Body}
			r.Body = e.upload
		}
		body, err = io.ReadAll(io.LimitReader(r.Body, early.n))
		step = midUpload{0, early.h}
	} else {
		body, err = readBody(r)
	}
	e.record(func(r *Request) { r.Body = body })
	if err != nil {
		panic(http.ErrAbortHandler) // a step must not take part of a body for the whole
	}
	step.ServeHTTP(e, r)
	e.answered(http.StatusOK)
}

// readBody returns r's body, and leaves it to be read again, with any error at its end.
func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	r.Body = io.NopCloser(io.MultiReader(bytes.NewReader(body), iotest.ErrReader(cmp.Or(err, io.EOF))))
	return body, err
}

// An upload is an HTTP/1.1 request's body that a step may leave unread.
type upload struct {
	io.ReadCloser
	ended atomic.Bool
}

func (u *upload) Read(p []byte) (int, error) {
	n, err := u.ReadCloser.Read(p)
	if err == io.EOF {
		u.ended.Store(true)
	}
	return n, err
}

// An exchange is the ResponseWriter of a server's nth request. It records the status.
type exchange struct {
	http.ResponseWriter
	server *Server
	n      int
	over   bool    // it has been answered, or its connection taken over
	upload *upload // nil unless the step may answer early
}

func (e *exchange) record(edit func(*Request)) {
	e.server.mu.Lock()
	defer e.server.mu.Unlock()
	edit(&e.server.requests[e.n])
}

func (e *exchange) answered(status int) {
	if !e.over && (status >= http.StatusOK || status == http.StatusSwitchingProtocols) {
		e.over = true
		e.record(func(r *Request) { r.Status = status })
		// net/http would read the rest after the step, and that read can collide with the connection's next request.
		if e.upload != nil && !e.upload.ended.Load() && status != http.StatusSwitchingProtocols {
			e.Header().Set("Connection", "close")
		}
	}
}

func (e *exchange) WriteHeader(status int) {
	e.answered(status)
	e.ResponseWriter.WriteHeader(status)
}

func (e *exchange) Write(p []byte) (int, error) {
	e.answered(http.StatusOK)
	return e.ResponseWriter.Write(p)
}

func (e *exchange) Flush() {
	e.answered(http.StatusOK)
	_ = http.NewResponseController(e.ResponseWriter).Flush()
}

func (e *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffers, err := http.NewResponseController(e.ResponseWriter).Hijack()
	e.over = e.over || err == nil
	return conn, buffers, err
}

func (e *exchange) Unwrap() http.ResponseWriter { return e.ResponseWriter }
