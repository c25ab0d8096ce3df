package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/hints"
)

// A Client calls an orders API. It has no retry loop of its own.
type Client struct {
	url  string
	http *http.Client
}

// NewClient returns a Client that sends through base, which may be nil.
// The user's options come last, so they win over ours.
func NewClient(url, token string, base http.RoundTripper, opts ...retry.Option) *Client {
	ours := []retry.Option{
		retry.WithIdempotencyKeys(), // this API honours them
		retry.WithRetryable(hints.Retryable),
		retry.WithRetryAfter(hints.RetryAfter),
		retry.WithAttemptTimeout(30 * time.Second),
		retry.WithResponseBuffer(1 << 20), // a reply that is cut is fetched again
		retry.WithPrepare(func(req *http.Request) error {
			req.Header.Set("Authorization", "Bearer "+token)
			return nil
		}),
	}
	return &Client{url, &http.Client{
		Transport: retry.New(base, append(ours, opts...)...),
		// A transport adds the token to every request, so a redirect would take it to another host.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// An Order is for one item.
type Order struct {
	ID   string `json:"id,omitempty"`
	Item string `json:"item"`
}

// An APIError is a response other than a success.
type APIError struct {
	Status   int
	Message  string
	Attempts int
	Stopped  retry.Decision
}

func (e *APIError) Error() string {
	return fmt.Sprintf("orders: status %d on attempt %d (%v): %s", e.Status, e.Attempts, e.Stopped, e.Message)
}

// Create places an order, once.
func (c *Client) Create(ctx context.Context, item string, opts ...retry.CallOption) (Order, error) {
	body, err := json.Marshal(Order{Item: item})
	if err != nil {
		return Order{}, err
	}
	return c.do(retry.Override(ctx, opts...), http.MethodPost, "/orders", body)
}

// Get returns an order.
func (c *Client) Get(ctx context.Context, id string, opts ...retry.CallOption) (Order, error) {
	return c.do(retry.Override(ctx, opts...), http.MethodGet, "/orders/"+url.PathEscape(id), nil)
}

func (c *Client) do(ctx context.Context, method, path string, body []byte) (order Order, err error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return order, err
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return order, err
	}
	defer resp.Body.Close()
	if resp.StatusCode/100 != 2 {
		message, _ := io.ReadAll(io.LimitReader(resp.Body, 1<<10))
		return order, &APIError{resp.StatusCode, strings.TrimSpace(string(message)), retry.Attempt(resp.Request), retry.Outcome(resp, nil)}
	}
	err = json.NewDecoder(resp.Body).Decode(&order)
	return order, err
}
