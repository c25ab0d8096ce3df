// Sdk is a small typed API client, in client.go, with idempotency keys and per-call options.
// Its test shows how to use retrytest.
package main

import (
	"context"
	"fmt"
	"net/http/httptest"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func main() {
	created := retrytest.Reply(201, `{"id": "A1", "item": "tea"}`)
	server := httptest.NewServer(retrytest.Script(retrytest.LoseReply(created), created, retrytest.Reply(503, "down for repairs")))
	defer server.Close()

	client := NewClient(server.URL, "token", nil, retry.WithObserver(func(e retry.Event) {
		fmt.Printf("  %s attempt %d, key %q: %v\n", e.Request.Method, e.Attempt, e.Request.Header.Get("Idempotency-Key"), e.Decision)
	}))
	order, err := client.Create(context.Background(), "tea")
	fmt.Println("Create:", order, err)
	_, err = client.Get(context.Background(), order.ID, retry.WithMaxAttempts(2))
	fmt.Println("Get:", err)
}
