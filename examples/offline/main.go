// Offline queues requests while their server is down, restarts, and delivers them.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/retry/retry/outbox"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() (err error) {
	dir, err := os.MkdirTemp("", "offline")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "outbox.db")

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	address := listener.Addr().String()
	_ = listener.Close()

	fmt.Println("The server is down:")
	if err := report(path, "http://"+address, "21.5", "21.7", "22.0"); !errors.Is(err, context.DeadlineExceeded) {
		return err
	}

	if listener, err = net.Listen("tcp", address); err != nil {
		return err
	}
	defer listener.Close()
	go http.Serve(listener, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { //nolint:errcheck // it ends with the listener
		body, _ := io.ReadAll(r.Body)
		fmt.Printf("  the server got %s, with key %s\n", body, r.Header.Get("Idempotency-Key"))
	}))
	fmt.Println("The server is back, and the program starts again:")
	return report(path, "http://"+address)
}

// report is one run of a program that reports readings, and has two seconds to deliver them.
func report(path, url string, readings ...string) error {
	box, err := outbox.Open(path, http.DefaultClient, outbox.WithObserver(func(e outbox.Event) {
		if !e.Delivered {
			fmt.Printf("  message %d waits, with %d attempts used: %v\n", e.Message.ID, e.Message.Attempts, e.Err)
		}
	}))
	if err != nil {
		return err
	}
	defer box.Close()

	for _, reading := range readings {
		req, err := http.NewRequest(http.MethodPost, url, strings.NewReader(reading))
		if err != nil {
			return err
		}
		id, err := box.Enqueue(req)
		if err != nil {
			return err
		}
		fmt.Printf("  message %d is on disk\n", id)
	}

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	box.Wake() // there is no need to sit out the last run's backoff
	return box.Drain(ctx)
}
