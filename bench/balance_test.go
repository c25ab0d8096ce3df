package bench

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/balance"
	"github.com/retry/retry/internal/stormtest"
)

func fleetFigures(t *testing.T) {
	scores := table{{"", "Better", "Worse", "Worst loss", "Calls failed ÷ the baseline's"}}
	score := func(name string, client stormtest.FleetClient) {
		s := stormtest.ScoreFleets(t, firstSeed, 280, client, stormtest.OverRoundRobin())
		scores.add(name, fmt.Sprintf("%.0f%%", 100*s.Better), fmt.Sprintf("%.1f%%", 100*s.Worse), fmt.Sprintf("%.1f points", s.WorstLoss), fmt.Sprintf("%.2f", s.FailedRatio))
	}
	score("WithReplicas", stormtest.AsReplicas())
	score("WithHedging", stormtest.OverRoundRobin(retry.WithHedging()))
	score("WithBreaker", stormtest.OverRoundRobin(retry.WithBreaker()))
	score("all three", stormtest.AsReplicas(retry.WithHedging(), retry.WithBreaker()))
	publish(t, "docs/benchmarks.md", "fleets", scores.String())
}

// plainPool dials a deploy's addresses in order, as net.Dialer does with those from DNS.
func plainPool(d *stormtest.Deploy) http.RoundTripper {
	pool := d.Pool()
	pool.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		_, port, _ := net.SplitHostPort(address)
		for _, ip := range d.Addresses() {
			if conn, err = new(net.Dialer).DialContext(ctx, network, net.JoinHostPort(ip, port)); err == nil {
				break
			}
		}
		return conn, err
	}
	return pool
}

func balanced(d *stormtest.Deploy) http.RoundTripper {
	return balance.New(d.Pool(), func(context.Context, string) ([]string, error) { return d.Addresses(), nil }, d.URL)
}

// deployFigures plays the deploy three times for each client, since net/http stays with the pod that is listed first.
func deployFigures(t *testing.T) {
	results := table{{"", "Failed GETs", "Failed POSTs", "p99", "The busiest pod's share"}}
	play := func(name string, client func(*stormtest.Deploy) http.RoundTripper) {
		var runs [3]stormtest.DeployResult
		var playing sync.WaitGroup
		for first := range runs {
			d := stormtest.NewDeploy(t, "orders", true, first)
			playing.Go(func() { runs[first] = d.Play(t, client(d)) })
		}
		playing.Wait()
		var all stormtest.DeployResult
		for _, run := range runs {
			all.Calls, all.Shares = append(all.Calls, run.Calls...), append(all.Shares, run.Shares...)
			all.FailedGETs, all.FailedPOSTs = all.FailedGETs+run.FailedGETs, all.FailedPOSTs+run.FailedPOSTs
		}
		quarter := float64(len(all.Calls)) / 4
		results.add(name, fmt.Sprintf("%.1f%%", 100*float64(all.FailedGETs)/(3*quarter)), fmt.Sprintf("%.1f%%", 100*float64(all.FailedPOSTs)/quarter),
			latency(all.Latency(0.99)), fmt.Sprintf("%.0f%%", 100*slices.Max(all.Shares)))
	}
	play("net/http", plainPool)
	play("retry over net/http", func(d *stormtest.Deploy) http.RoundTripper { return retry.New(plainPool(d)) })
	play("balance", balanced)
	play("retry over balance", func(d *stormtest.Deploy) http.RoundTripper { return retry.New(balanced(d)) })
	publish(t, "docs/benchmarks.md", "deploy", results.String())
}

// balanceCostFigures gives every address a connection of its own to one server.
func balanceCostFigures(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") }))
	defer server.Close()
	pool := func() *http.Transport {
		return &http.Transport{DialContext: func(_ context.Context, network, _ string) (net.Conn, error) {
			return net.Dial(network, server.Listener.Addr().String())
		}}
	}
	costs := table{{"Addresses", "A loopback GET, over as many connections in turn", "With balance", "Added"}}
	for _, n := range []int{3, 300} {
		var addresses []string
		var pools []*http.Transport
		for i := range n {
			addresses, pools = append(addresses, fmt.Sprintf("pod-%d.test", i)), append(pools, pool())
		}
		sent := 0
		inTurn := transportFunc(func(req *http.Request) (*http.Response, error) {
			sent++
			return pools[sent%n].RoundTrip(req)
		})
		balancer := balance.New(pool(), func(context.Context, string) ([]string, error) { return addresses, nil }, stormtest.Origin)
		ns, results := inTurns(t, []library{fixed(inTurn), fixed(balancer)}, 151, "900x", loopbackGET)
		cell := func(i int) string { return fmt.Sprintf("%.1f µs, %d allocs", ns[i]/1000, results[i].AllocsPerOp()) }
		costs.add(fmt.Sprint(n), cell(0), cell(1), fmt.Sprintf("%.1f%%", 100*(ns[1]/ns[0]-1)))
	}
	publish(t, "docs/benchmarks.md", "balance-cost", costs.String())
}

func fixed(rt http.RoundTripper) library {
	return library{wrap: func(http.RoundTripper, delays) http.RoundTripper { return rt }}
}

func loopbackGET(b *testing.B, l library) {
	client := &http.Client{Transport: l.wrap(nil, usual)}
	b.ReportAllocs()
	for b.Loop() {
		resp, err := client.Get(stormtest.Origin)
		require.NoError(b, err)
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
}
