// Ratelimit sends 60 calls at once to a server that allows 40 a second, in three ways.
package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func main() {
	fmt.Println("client        succeeded  refusals  time")
	run("defaults")
	run("host pause", retry.WithHostPause())
	run("limiter", retry.WithLimiter(rate.NewLimiter(35, 1)))
}

func run(name string, opts ...retry.Option) {
	var succeeded, refusals atomic.Int32
	quota := rate.NewLimiter(40, 10)
	server := httptest.NewServer(retrytest.Script(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !quota.Allow() {
			refusals.Add(1)
			retrytest.Throttle(http.StatusTooManyRequests, time.Second).ServeHTTP(w, r)
		}
	})))
	defer server.Close()

	client, start := retry.NewClient(opts...), time.Now()
	var calls sync.WaitGroup
	for range 60 {
		calls.Go(func() {
			resp, err := client.Get(server.URL)
			if err != nil {
				return
			}
			defer resp.Body.Close()
			if resp.StatusCode == http.StatusOK {
				succeeded.Add(1)
			}
		})
	}
	calls.Wait()
	fmt.Printf("%-12s %10d %9d  %v\n", name, succeeded.Load(), refusals.Load(), time.Since(start).Round(100*time.Millisecond))
}
