// Package stormtest plays many calls against a failing server, in virtual time. The tests hold this
// module to the figures of its scenarios, and the benchmarks run the same ones on other libraries.
package stormtest

import (
	"context"
	"maps"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// A Scenario is a load of GETs, and the server that meets it.
type Scenario struct {
	Name  string
	Calls int

	// Calls start at a steady rate, or else each of so many workers makes one after another.
	Every   time.Duration
	Workers int

	Clients  int           // how many transports the calls are dealt to; zero means one
	Deadline time.Duration // of each call; zero means none
	Server   func() Server

	MinSuccess, MaxLoad float64 // what this module must achieve
}

// Origin is where every call is addressed.
const Origin = "http://a.test"

// A Server decides the fate of one request. It is never called concurrently.
type Server func(Request) Answer

// A Request is what a Server is asked.
type Request struct {
	At      time.Duration // since the start
	Host    string
	Call    int // its number, from zero
	Earlier int // how many requests of the same call came before
}

// An Answer is a response, or an error if Status is zero.
type Answer struct {
	Status     int
	Takes      time.Duration
	Header     http.Header   // may be nil
	RetryAfter time.Duration // rounded up to seconds; zero means none
}

// A Result is how a client fared.
type Result struct {
	Success float64       // the share of calls that ended in a 200
	Load    float64       // requests that reached the server, for each call
	Took    time.Duration // until the last call ended

	Calls    []Call    // in the order that they began
	Arrivals []Arrival // in the order that they came
}

// A Call is how one call went.
type Call struct {
	Began, Took time.Duration
	OK          bool
}

// An Arrival is a request that reached the server, and its answer.
type Arrival struct {
	Request
	Answer
}

// Latency returns the time within which the given share of the calls ended.
func (r Result) Latency(share float64) time.Duration {
	times := make([]time.Duration, len(r.Calls))
	for i, c := range r.Calls {
		times[i] = c.Took
	}
	slices.Sort(times)
	return times[int(share*float64(len(times)-1))]
}

// LastFailure returns when the last call that failed began.
func (r Result) LastFailure() (began time.Duration) {
	for _, c := range r.Calls {
		if !c.OK {
			began = c.Began
		}
	}
	return began
}

// Run plays s through the transports that wrap puts around the server.
func (s Scenario) Run(t *testing.T, wrap func(base http.RoundTripper) http.RoundTripper) (result Result) {
	synctest.Test(t, func(t *testing.T) {
		base := &base{server: s.Server(), start: time.Now(), earlier: map[string]int{}}
		clients := make([]http.RoundTripper, max(s.Clients, 1))
		for i := range clients {
			clients[i] = wrap(base)
		}
		calls := make([]Call, s.Calls)
		var running sync.WaitGroup
		var taken atomic.Int64
		for worker := range s.Workers {
			running.Go(func() {
				for i := int(taken.Add(1)) - 1; i < s.Calls; i = int(taken.Add(1)) - 1 {
					calls[i] = s.call(t.Context(), clients[worker%len(clients)], i, base.start)
				}
			})
		}
		for i := 0; s.Workers == 0 && i < s.Calls; i++ {
			running.Go(func() { calls[i] = s.call(t.Context(), clients[i%len(clients)], i, base.start) })
			time.Sleep(s.Every)
		}
		running.Wait()
		result = Result{Took: time.Since(base.start), Calls: calls}
		time.Sleep(time.Hour) // other libraries leave requests running
		result.Arrivals = base.arrivals
	})
	for _, c := range result.Calls {
		if c.OK {
			result.Success++
		}
	}
	result.Success /= float64(s.Calls)
	result.Load = float64(len(result.Arrivals)) / float64(s.Calls)
	return result
}

func (s Scenario) call(ctx context.Context, client http.RoundTripper, n int, start time.Time) Call {
	if s.Deadline > 0 {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, s.Deadline)
		defer cancel()
	}
	began := time.Now()
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, Origin+"/"+strconv.Itoa(n), nil)
	resp, err := client.RoundTrip(req)
	ok := err == nil && resp.Body.Close() == nil && resp.StatusCode == http.StatusOK
	return Call{Began: began.Sub(start), Took: time.Since(began), OK: ok}
}

type base struct {
	server Server
	start  time.Time

	mu       sync.Mutex
	earlier  map[string]int
	arrivals []Arrival
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	call, _ := strconv.Atoi(strings.TrimPrefix(req.URL.Path, "/"))
	b.mu.Lock()
	asked := Request{At: time.Since(b.start), Host: req.URL.Host, Call: call, Earlier: b.earlier[req.URL.Path]}
	answer := b.server(asked)
	b.earlier[req.URL.Path]++
	b.arrivals = append(b.arrivals, Arrival{asked, answer})
	b.mu.Unlock()

	select {
	case <-time.After(answer.Takes):
	case <-req.Context().Done():
		return nil, context.Cause(req.Context())
	}
	if answer.Status == 0 {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	resp := &http.Response{StatusCode: answer.Status, Header: http.Header{}, Body: http.NoBody, Request: req}
	maps.Copy(resp.Header, answer.Header)
	if answer.RetryAfter > 0 {
		resp.Header.Set("Retry-After", strconv.Itoa(int(math.Ceil(answer.RetryAfter.Seconds()))))
	}
	return resp, nil
}
