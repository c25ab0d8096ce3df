// Gateway is a reverse proxy that retries for a short time only. It shows three of them in a chain, in front of a backend in trouble.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync/atomic"
	"time"

	"github.com/retry/retry/retrytest"
)

func main() {
	show("a blip", http.MethodGet, retrytest.For(time.Second, retrytest.Status(503), retrytest.Status(200)))
	show("a dead backend", http.MethodGet, retrytest.Status(503))
	show("a rate limit", http.MethodGet, retrytest.Throttle(429, time.Second))
	show("a POST that fails", http.MethodPost, retrytest.Status(503))
}

// show makes one call through three gateways to a backend, and prints how that went.
func show(trouble, method string, backend http.Handler) {
	var requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		requests.Add(1)
		backend.ServeHTTP(w, req)
	}))
	defer server.Close()
	for range 3 {
		next, err := url.Parse(server.URL)
		check(err)
		server = httptest.NewServer(newGateway(next, nil))
		defer server.Close()
	}

	began := time.Now()
	req, err := http.NewRequest(method, server.URL, nil)
	check(err)
	resp, err := http.DefaultClient.Do(req)
	check(err)
	defer resp.Body.Close()
	fmt.Printf("%-18s %d after %.1f s; requests at the backend: %d\n", trouble, resp.StatusCode, time.Since(began).Seconds(), requests.Load())
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
