// Replicas calls three servers while they fail and return, and shows where the calls go.
package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
)

// A replica is a server whose health the program controls.
type replica struct {
	down, frozen atomic.Bool
	served       atomic.Int64
}

func (r *replica) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	switch {
	case r.down.Load():
		w.WriteHeader(http.StatusServiceUnavailable)
	case r.frozen.Load():
		<-req.Context().Done()
	default:
		r.served.Add(1)
	}
}

func main() {
	var replicas [3]replica
	var origins []string
	for i := range replicas {
		server := httptest.NewServer(&replicas[i])
		defer server.Close()
		origins = append(origins, server.URL)
	}

	client := retry.NewClient(retry.WithReplicas(origins...), retry.WithHedging(), retry.WithBreaker())
	client.Timeout = 2 * time.Second

	a, b := &replicas[0], &replicas[1]
	fmt.Printf("%-14s %-20s %-20s %-20s %s\n", "", "a", "b", "c", "lost")
	for _, step := range []struct {
		name   string
		change func()
	}{
		{"all are well", func() {}},
		{"a fails", func() { a.down.Store(true) }},
		{"b freezes", func() { b.frozen.Store(true) }},
		{"a returns", func() { a.down.Store(false) }},
		{"b returns", func() { b.frozen.Store(false) }},
		{"all are well", func() {}},
	} {
		step.change()
		lost := makeCalls(client, origins[0])
		fmt.Printf("%-14s", step.name)
		for i := range replicas {
			n := replicas[i].served.Swap(0)
			fmt.Printf(" %3d %-16s", n, strings.Repeat("#", int(n/10)))
		}
		fmt.Println("", lost)
	}
}

// makeCalls makes 150 calls in about a second and a half, and returns how many failed.
func makeCalls(client *http.Client, url string) (lost int) {
	for range 150 {
		resp, err := client.Get(url)
		if err != nil || resp.Body.Close() != nil || resp.StatusCode != http.StatusOK {
			lost++
		}
		time.Sleep(10 * time.Millisecond)
	}
	return lost
}
