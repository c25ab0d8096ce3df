package retry_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// show prints how a call ended.
func show(resp *http.Response, err error) {
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Printf("%d on attempt %d: %v\n", resp.StatusCode, retry.Attempt(resp.Request), retry.Outcome(resp, err))
}

func Example() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), retrytest.Status(200)))
	defer server.Close()

	client := &http.Client{Transport: retry.New(http.DefaultTransport)}
	show(client.Get(server.URL))
	// Output: 200 on attempt 2: done
}

func ExampleOutcome() {
	server := httptest.NewServer(retrytest.Script(retrytest.Throttle(429, time.Hour)))
	defer server.Close()

	client := retry.NewClient()
	show(client.Get(server.URL))
	show(client.Post(server.URL, "text/plain", strings.NewReader("no key")))
	// Output:
	// 429 on attempt 1: wait too long
	// 429 on attempt 1: not idempotent
}

func ExampleOverride() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503)))
	defer server.Close()

	ctx := retry.Override(context.Background(), retry.WithMaxAttempts(2))
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	show(retry.NewClient().Do(req))
	// Output: 503 on attempt 2: attempts used
}

func ExampleWithIdempotencyKeys() {
	server := httptest.NewServer(retrytest.Script(retrytest.LoseReply(retrytest.Status(201)), retrytest.Status(201)))
	defer server.Close()

	client := retry.NewClient(retry.WithIdempotencyKeys())
	show(client.Post(server.URL, "text/plain", strings.NewReader("one order")))
	// Output: 201 on attempt 2: done
}

func ExampleWithObserver() {
	server := httptest.NewServer(retrytest.Script(retrytest.Throttle(429, 50*time.Millisecond), retrytest.Status(200)))
	defer server.Close()

	client := retry.NewClient(retry.WithObserver(func(e retry.Event) { fmt.Println(e.Attempt, e.Decision, e.Wait) }))
	show(client.Get(server.URL))
	// Output:
	// 1 retrying 50ms
	// 2 done 0s
	// 200 on attempt 2: done
}

func ExampleWithPrepare() {
	server := httptest.NewServer(retrytest.Script(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Header.Get("Signature"))
		w.WriteHeader(http.StatusBadGateway)
	})))
	defer server.Close()

	show(retry.NewClient(retry.WithMaxAttempts(2), retry.WithPrepare(func(req *http.Request) error {
		req.Header.Add("Signature", fmt.Sprint("fresh for attempt ", retry.Attempt(req)))
		return nil
	})).Get(server.URL))
	// Output:
	// fresh for attempt 1
	// fresh for attempt 2
	// 502 on attempt 2: attempts used
}

func ExamplePeek() {
	server := httptest.NewServer(retrytest.Script(http.NotFoundHandler(), retrytest.Status(200)))
	defer server.Close()

	notYet := func(req *http.Request, resp *http.Response, err error) bool {
		return retry.Retryable(req, resp, err) ||
			err == nil && resp.StatusCode == http.StatusNotFound && strings.Contains(string(retry.Peek(resp, 64)), "page")
	}
	show(retry.NewClient(retry.WithRetryable(notYet)).Get(server.URL))
	// Output: 200 on attempt 2: done
}

func ExampleWithAttemptTimeout() {
	server := httptest.NewServer(retrytest.Script(retrytest.Hang(), retrytest.Status(200)))
	defer server.Close()

	show(retry.NewClient(retry.WithAttemptTimeout(500 * time.Millisecond)).Get(server.URL))
	// Output: 200 on attempt 2: done
}

func ExampleWithBudget() {
	server := httptest.NewServer(retrytest.Script(retrytest.Throttle(503, 10*time.Millisecond)))
	defer server.Close()

	client := retry.NewClient(retry.WithMaxAttempts(3), retry.WithMaxElapsed(time.Second), retry.WithBudget(retry.Budget{Tokens: 3, PerSecond: -1}))
	show(client.Get(server.URL))
	show(client.Get(server.URL))
	// Output:
	// 503 on attempt 3: attempts used
	// 503 on attempt 2: over budget
}

func ExampleWithLimiter() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503)))
	defer server.Close()

	client := retry.NewClient(retry.WithLimiter(rate.NewLimiter(rate.Every(time.Hour), 2)))
	client.Timeout = time.Minute
	show(client.Get(server.URL))
	// Output: 503 on attempt 2: wait too long
}

// A download with a strong ETag goes on where it was cut.
func Example_resume() {
	server := httptest.NewServer(retrytest.Script(retrytest.Cut(10, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader("cut after every ten bytes"))
	}))))
	defer server.Close()

	resp, err := retry.NewClient().Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	fmt.Println(string(body), err)
	// Output: cut after every ten bytes <nil>
}

func ExampleWithPacing() {
	server := httptest.NewServer(retrytest.Script(retrytest.Throttle(429, 100*time.Millisecond), retrytest.Status(200)))
	defer server.Close()

	// The first POST may not be repeated. But its Retry-After holds back the second, which gets through.
	client := retry.NewClient(retry.WithPacing())
	show(client.Post(server.URL, "text/plain", strings.NewReader("first")))
	show(client.Post(server.URL, "text/plain", strings.NewReader("second")))
	// Output:
	// 429 on attempt 1: not idempotent
	// 200 on attempt 1: done
}

func ExampleWithRetryRefused() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(429), retrytest.Status(529), retrytest.Status(500)))
	defer server.Close()

	// This API does no work when it answers 429 or 529. After a 500 it may have.
	client := retry.NewClient(retry.WithRetryRefused(529))
	show(client.Post(server.URL, "text/plain", strings.NewReader("a prompt")))
	// Output: 500 on attempt 3: not idempotent
}

func ExampleWithFailover() {
	primary := httptest.NewServer(retrytest.Status(503))
	defer primary.Close()
	standby := httptest.NewServer(retrytest.Status(200))
	defer standby.Close()

	client := retry.NewClient(retry.WithFailover(primary.URL, standby.URL))
	show(client.Get(primary.URL))
	// Output: 200 on attempt 2: done
}

func ExampleWithHedgeAfter() {
	server := httptest.NewServer(retrytest.Script(retrytest.Hang(), retrytest.Status(200)))
	defer server.Close()

	client := retry.NewClient(retry.WithHedgeAfter(100*time.Millisecond), retry.WithMaxAttempts(2))
	show(client.Get(server.URL))
	// Output: 200 on attempt 2: done
}

func ExampleWithBreaker() {
	server := httptest.NewServer(retrytest.Status(503))
	defer server.Close()

	client := retry.NewClient(retry.WithBreaker(), retry.WithMaxAttempts(1))
	for calls := 0; ; calls++ {
		resp, err := client.Get(server.URL)
		if err != nil {
			fmt.Println(retry.Outcome(resp, err), "after", calls, "failures")
			return
		}
		_ = resp.Body.Close()
	}
	// Output: circuit open after 20 failures
}

func ExampleEvent_Sent() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), retrytest.Status(200)))
	defer server.Close()

	client := retry.NewClient(retry.WithObserver(func(e retry.Event) {
		for attempt := range e.Sent() {
			fmt.Println(attempt.Kind, attempt.Status)
		}
	}))
	show(client.Get(server.URL))
	// Output:
	// first 503
	// retry 200
	// 200 on attempt 2: done
}
