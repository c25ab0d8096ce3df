// Package stormtest plays many calls against a failing server, in virtual time. The tests hold this
// module to the figures of its scenarios, and the benchmarks run the same ones on other libraries.
package stormtest

import (
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// A Scenario is an open-loop load of GETs, through one client to one origin.
type Scenario struct {
	Name   string
	Calls  int
	Every  time.Duration // from one call to the next
	Server func() Server

	MinSuccess, MaxLoad float64 // what the default Transport must achieve
}

// A Server decides the fate of one request, given the time since the start and how many requests of
// the same call came before. It is never called concurrently.
type Server func(now time.Duration, earlier int) (status int, takes time.Duration)

// A Result is how a client fared.
type Result struct {
	Success  float64         // the share of calls that ended in a 200
	Load     float64         // requests that reached the server, for each call
	Arrivals []time.Duration // when they did
}

// Run plays s through the transport that wrap puts around the server.
func (s Scenario) Run(t *testing.T, wrap func(base http.RoundTripper) http.RoundTripper) (result Result) {
	synctest.Test(t, func(*testing.T) {
		base := &base{server: s.Server(), start: time.Now(), earlier: map[string]int{}}
		transport := wrap(base)
		var calls sync.WaitGroup
		var successes atomic.Int64
		for i := range s.Calls {
			calls.Go(func() {
				target := &url.URL{Scheme: "http", Host: "storm.test", Path: "/" + strconv.Itoa(i)}
				resp, _ := transport.RoundTrip(&http.Request{Method: http.MethodGet, URL: target, Header: http.Header{}})
				if resp != nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK {
					successes.Add(1)
				}
			})
			time.Sleep(s.Every)
		}
		calls.Wait()
		result = Result{float64(successes.Load()) / float64(s.Calls), float64(len(base.arrivals)) / float64(s.Calls), base.arrivals}
	})
	return result
}

type base struct {
	server Server
	start  time.Time

	mu       sync.Mutex
	earlier  map[string]int
	arrivals []time.Duration
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	b.mu.Lock()
	now := time.Since(b.start)
	status, takes := b.server(now, b.earlier[req.URL.Path])
	b.earlier[req.URL.Path]++
	b.arrivals = append(b.arrivals, now)
	b.mu.Unlock()
	time.Sleep(takes)
	return &http.Response{StatusCode: status, Header: http.Header{}, Body: http.NoBody, Request: req}, nil
}
