package retrytest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A chooser is a step that picks another. A Server asks it before it reads the request's body.
type chooser func(*http.Request) http.Handler

func (choose chooser) ServeHTTP(w http.ResponseWriter, r *http.Request) { choose(r).ServeHTTP(w, r) }

func script(steps []http.Handler) chooser {
	if steps = slices.Clone(steps); len(steps) == 0 {
		steps = []http.Handler{Status(http.StatusOK)}
	}
	var requests atomic.Int64
	return func(*http.Request) http.Handler { return steps[min(requests.Add(1), int64(len(steps)))-1] }
}

// Script gives request n to step n, and repeats the last step. With no steps it answers 200. Give one to
// each path of an [http.ServeMux], or use it in a program, which has no [testing.TB] for [NewServer]:
//
//	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), retrytest.Status(200)))
//
// Like a [Server], it keeps no HTTP/1.1 connection alive.
func Script(steps ...http.Handler) http.Handler {
	choose := script(steps)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ProtoMajor == 1 {
			w.Header().Set("Connection", "close")
		}
		choose.ServeHTTP(w, r)
	})
}

// PerCall plays the script from its start for each call, so that calls can run at the same time.
// Requests are of one call if key gives the same text for them. A nil key compares the method, the URL,
// the Idempotency-Key and the body, so calls must differ in one of those.
func PerCall(key func(*http.Request) string, steps ...http.Handler) http.Handler {
	if key == nil {
		key = func(r *http.Request) string {
			body, _ := readBody(r) // the Server meets the error again
			return fmt.Sprintf("%s %s %q %s", r.Method, r.URL, r.Header.Get("Idempotency-Key"), body)
		}
	}
	var scripts sync.Map
	return chooser(func(r *http.Request) http.Handler {
		own, _ := scripts.LoadOrStore(key(r), script(steps))
		return own.(chooser)
	})
}

// Flaky gives a share of the requests to fault and the rest to ok. The rate is from 0 to 1.
// The same seed picks the same sequence.
func Flaky(rate float64, seed uint64, fault, ok http.Handler) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return chooser(func(*http.Request) http.Handler {
		mu.Lock()
		defer mu.Unlock()
		if random.Float64() < rate {
			return fault
		}
		return ok
	})
}

// For gives requests to fault for d from the first one, and to ok after that, as a server that restarts would.
func For(d time.Duration, fault, ok http.Handler) http.Handler {
	began := sync.OnceValue(time.Now)
	return chooser(func(*http.Request) http.Handler {
		if time.Since(began()) < d {
			return fault
		}
		return ok
	})
}

// RateLimit gives n requests in each period to ok. The rest get a 429, whose Retry-After is the end of the
// period, rounded up to a second. A period starts with its first request. A negative n is like 0.
func RateLimit(n int, period time.Duration, ok http.Handler) http.Handler {
	return rateLimit(n, period, ok, func(left time.Duration) http.Handler {
		return Reply(http.StatusTooManyRequests, "", "Retry-After", fmt.Sprintf("%.0f", math.Ceil(left.Seconds())))
	})
}

// RateLimitWith is like [RateLimit], but gives the rest to refusal, such as nginx's Status(503).
func RateLimitWith(n int, period time.Duration, refusal, ok http.Handler) http.Handler {
	return rateLimit(n, period, ok, func(time.Duration) http.Handler { return refusal })
}

func rateLimit(n int, period time.Duration, ok http.Handler, refusal func(left time.Duration) http.Handler) chooser {
	var mu sync.Mutex
	var began time.Time
	var requests int
	return func(*http.Request) http.Handler {
		mu.Lock()
		defer mu.Unlock()
		if time.Since(began) >= period {
			began, requests = time.Now(), 0
		}
		requests++
		if requests <= n {
			return ok
		}
		return refusal(max(period-time.Since(began), 0))
	}
}

// MaxConcurrent lets ok work on n requests at a time, and gives any others to refusal.
func MaxConcurrent(n int, refusal, ok http.Handler) http.Handler {
	working := make(chan struct{}, max(n, 0))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case working <- struct{}{}:
			defer func() { <-working }()
			ok.ServeHTTP(w, r)
		default:
			refusal.ServeHTTP(w, r)
		}
	})
}
