// Package script starts the scripted servers that the examples talk to.
// A test would use retrytest.NewServer, which needs a testing.TB.
package script

import (
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

// Serve starts a server on loopback that gives request n to step n, and repeats the last.
func Serve(steps ...http.Handler) *httptest.Server {
	var n atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		steps[min(int(n.Add(1)), len(steps))-1].ServeHTTP(w, r)
	}))
	server.Config.SetKeepAlivesEnabled(false) // or net/http would hide a reset by resending
	server.Start()
	return server
}

// Say answers with a status and a line of text.
func Say(code int, text string) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { http.Error(w, text, code) })
}
