// Webhooks sends events to three customers who share a host. One is well, one is down for a moment,
// and one has removed its endpoint. None holds up another. An operator then lists the dead letters over HTTP.
package main

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	customers := http.NewServeMux()
	customers.Handle("/steady", retrytest.Status(http.StatusOK))
	customers.Handle("/flaky", retrytest.Script(retrytest.Status(503), retrytest.Status(503), retrytest.Status(200)))
	customers.Handle("/removed", retrytest.Reply(http.StatusGone, "no such hook"))
	server := httptest.NewServer(customers)
	defer server.Close()

	dir, err := os.MkdirTemp("", "webhooks")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // it is only an example's

	box, err := outbox.Open(filepath.Join(dir, "webhooks.db"), nil,
		outbox.WithOrdering(func(req *http.Request) string { return req.URL.Path }), // each customer's own order
		outbox.WithBackoff(backoff.Config{Base: 100 * time.Millisecond}),
		outbox.WithObserver(show))
	if err != nil {
		return err
	}
	return errors.Join(send(box, server.URL), operate(box), box.Close())
}

// operate mounts the outbox's API, and calls it as "OUTBOX_TOKEN=... outbox list URL/outbox dead" would.
func operate(box *outbox.Outbox) error {
	authorization := "Bearer " + rand.Text()
	isOperator := func(req *http.Request) bool {
		return subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte(authorization)) == 1
	}
	admin := http.NewServeMux()
	admin.Handle("/outbox/", http.StripPrefix("/outbox", outbox.Handler(box, isOperator)))
	server := httptest.NewServer(admin)
	defer server.Close()

	req, err := http.NewRequest(http.MethodGet, server.URL+"/outbox/messages?state=dead", nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", authorization)
	resp, err := server.Client().Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	_, err = io.Copy(os.Stdout, resp.Body)
	return err
}

func send(box *outbox.Outbox, host string) error {
	for _, event := range []string{"order.created", "order.paid"} {
		for _, customer := range []string{"/steady", "/flaky", "/removed"} {
			req, err := http.NewRequest(http.MethodPost, host+customer, strings.NewReader(event))
			if err != nil {
				return err
			}
			if _, err := box.Enqueue(req); err != nil {
				return err
			}
		}
	}
	if err := box.Drain(context.Background()); err != nil {
		return err
	}
	stats, err := box.Stats()
	fmt.Printf("%d pending, %d dead letters\n", stats.Pending, stats.Dead)
	return err
}

func show(e outbox.Event) {
	m, outcome := e.Message, "delivered"
	switch {
	case m.Reason != 0:
		outcome = fmt.Sprintf("%v: %d %q", m.Reason, m.LastStatus, m.LastBody)
	case !e.Delivered:
		outcome = fmt.Sprintf("%d, to be tried again", m.LastStatus)
	}
	fmt.Printf("%-8s %-14s %s\n", path.Base(m.URL), m.Body, outcome)
}
