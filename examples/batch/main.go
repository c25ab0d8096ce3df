// Batch makes 500 calls from 20 workers to a server whose rate limit it is not told, and shows
// the Transport's Status while WithPacing finds that. Halfway through, the server halves its limit.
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

	transport := retry.New(nil, retry.WithPacing(), retry.WithRetryRefused())
	client := &http.Client{Transport: transport}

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
	showProgress(transport, api, &done)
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
func showProgress(transport *retry.Transport, api *limitedAPI, done *atomic.Int64) {
	for range time.Tick(time.Second / 2) {
		n := done.Load()
		fmt.Printf("[%-20s] %3d of %d   server's limit %3.0f/s", strings.Repeat("#", int(20*n/calls)), n, calls, api.quota.Limit())
		for _, origin := range transport.Status() { // there is none until the first 429
			fmt.Printf("   paced at %3.0f/s   %2d waiting", origin.Rate, origin.Waiting)
		}
		if fmt.Println(); n == calls {
			return
		}
	}
}

// A limitedAPI refuses what is over its quota, with no hint of what that is.
type limitedAPI struct {
	quota    *rate.Limiter
	requests atomic.Int64
}

func (a *limitedAPI) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if a.requests.Add(1) == calls/2 {
		a.quota.SetLimit(a.quota.Limit() / 2)
	}
	if !a.quota.Allow() {
		w.WriteHeader(http.StatusTooManyRequests)
	}
}
