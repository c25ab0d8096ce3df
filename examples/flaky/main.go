// Flaky calls a server that fails in several ways, and prints each attempt, wait and decision.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func main() {
	client := &http.Client{Transport: retry.New(http.DefaultTransport, retry.WithObserver(printEvent))}

	fmt.Println("A GET is retried until it succeeds:")
	call(client, http.MethodGet, nil, retrytest.Status(503), retrytest.Reset(), retrytest.Throttle(429, time.Second), retrytest.Reply(200, "hello"))

	fmt.Println("\nA POST with no idempotency key is sent only once:")
	call(client, http.MethodPost, strings.NewReader("one order"), retrytest.Reply(503, "try later"))

	fmt.Println("\nA wait of an hour is left to the caller:")
	call(client, http.MethodGet, nil, retrytest.Throttle(429, time.Hour))
}

func printEvent(e retry.Event) {
	got := "no response"
	if e.Response != nil {
		got = e.Response.Status
	}
	fmt.Printf("  attempt %d  %-25s %v", e.Attempt, got, e.Decision)
	if e.Decision == retry.Retrying {
		fmt.Printf(" in %v", e.Wait.Round(time.Millisecond))
	}
	fmt.Println()
}

func call(client *http.Client, method string, body io.Reader, steps ...http.Handler) {
	server := httptest.NewServer(retrytest.Script(steps...))
	defer server.Close()

	req, err := http.NewRequest(method, server.URL, body)
	check(err)
	resp, err := client.Do(req)
	check(err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	check(err)
	fmt.Printf("  the caller gets %d %q\n", resp.StatusCode, strings.TrimSpace(string(text)))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
