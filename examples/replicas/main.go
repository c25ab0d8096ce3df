// Replicas calls three servers while they fail and return, and shows where the calls go.
// It does so twice: with a list of origins, and with one name that has three addresses.
package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/balance"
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
	var origins, addresses []string
	for i := range replicas {
		server := httptest.NewServer(&replicas[i])
		defer server.Close()
		origins, addresses = append(origins, server.URL), append(addresses, server.Listener.Addr().String())
	}

	listed := retry.New(nil, retry.WithReplicas(origins...), retry.WithHedging(), retry.WithBreaker())
	show("WithReplicas", listed, origins[0], &replicas)

	// A real program gives nil in place of resolve, and the addresses then come from DNS.
	const name = "http://orders.internal"
	resolve := func(context.Context, string) ([]string, error) { return addresses, nil }
	named := retry.New(balance.New(&http.Transport{}, resolve, name), retry.WithHedging())
	show("balance", named, name, &replicas)
}

// show calls url through transport while the replicas change, and prints how many calls each has served.
func show(title string, transport http.RoundTripper, url string, replicas *[3]replica) {
	client := &http.Client{Transport: transport, Timeout: 2 * time.Second}
	a, b := &replicas[0], &replicas[1]
	fmt.Printf("\n%-14s %-20s %-20s %-20s %s\n", title, "a", "b", "c", "lost")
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
		lost := makeCalls(client, url)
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
