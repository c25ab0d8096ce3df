// Batch makes 500 calls from 20 workers to a server whose rate limit it is not told, and shows
// the rate that WithPacing finds. Halfway through, the server halves its limit.
package main

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry"
)

const calls, workers = 500, 20

func main() {
	api := &limitedAPI{quota: rate.NewLimiter(120, 10)}
	server := httptest.NewServer(api)
	defer server.Close()

	client := retry.NewClient(retry.WithPacing(), retry.WithRetryRefused())

	var done atomic.Int64
	var running sync.WaitGroup
	for range workers {
		running.Go(func() {
			for range calls / workers {
				post(client, server.URL)
				done.Add(1)
			}
		})
	}
	showProgress(api, &done)
	running.Wait()
}

func post(client *http.Client, url string) {
	resp, err := client.Post(url, "text/plain", strings.NewReader("one item"))
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		log.Printf("lost an item: %s (%v)", resp.Status, retry.Outcome(resp, nil))
	}
}

// showProgress prints a line twice a second, until all calls are done.
func showProgress(api *limitedAPI, done *atomic.Int64) {
	var before int64
	for range time.Tick(time.Second / 2) {
		n, requests := done.Load(), api.requests.Load()
		fmt.Printf("[%-20s] %3d of %d   sending %3d/s   limit %3.0f/s   %2d refused so far\n",
			strings.Repeat("#", int(20*n/calls)), n, calls, 2*(requests-before), api.quota.Limit(), api.refused.Load())
		if before = requests; n == calls {
			return
		}
	}
}

// A limitedAPI refuses what is over its quota, with no hint of what that is.
type limitedAPI struct {
	quota             *rate.Limiter
	requests, refused atomic.Int64
}

func (a *limitedAPI) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if a.requests.Add(1) == calls/2 {
		a.quota.SetLimit(a.quota.Limit() / 2)
	}
	if !a.quota.Allow() {
		a.refused.Add(1)
		w.WriteHeader(http.StatusTooManyRequests)
	}
}
