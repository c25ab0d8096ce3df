package bench

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

type policy = failsafe.Policy[*http.Response]

// failsafeWith puts policies inside failsafe-go's retry policy.
func failsafeWith(name string, policies ...func() policy) setup {
	return setup{name, func(base http.RoundTripper) http.RoundTripper {
		all := []policy{failsafePolicy(usual).AbortOnErrors(circuitbreaker.ErrOpen, adaptivethrottler.ErrExceeded).Build()}
		for _, build := range policies {
			all = append(all, build())
		}
		return failsafehttp.NewRoundTripper(base, all...)
	}}
}

func isFailure(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }

func failsafeHedge() policy { return hedgepolicy.NewWithDelayQuantile[*http.Response](0.95, 100, 20) }

// The breaker opens when half of at least 20 attempts in 10 s fail, and tries again after 5 s.
func failsafeBreaker() policy {
	return circuitbreaker.NewBuilder[*http.Response]().HandleIf(isFailure).
		WithFailureRateThreshold(0.5, 20, 10*time.Second).WithDelay(5 * time.Second).WithSuccessThreshold(3).Build()
}

func failsafeThrottler() policy {
	return adaptivethrottler.NewBuilder[*http.Response]().HandleIf(isFailure).WithFailureRateThreshold(0.5, 20, 10*time.Second).Build()
}

func latency(d time.Duration) string {
	if d >= time.Second {
		return fmt.Sprintf("%.2f s", d.Seconds())
	}
	return fmt.Sprintf("%.0f ms", d.Seconds()*1000)
}

// compare runs each scenario on each setup, and describes the result.
func compare(t *testing.T, scenarios []stormtest.Scenario, setups []setup, describe func(stormtest.Result) string) string {
	results := table{{"Scenario"}}
	for _, s := range setups {
		results[0] = append(results[0], s.name)
	}
	for _, scenario := range scenarios {
		var cells []string
		for _, s := range setups {
			cells = append(cells, describe(scenario.Run(t, s.wrap)))
		}
		results.add(scenario.Name, cells...)
	}
	return results.String()
}

func hostFigures(t *testing.T) {
	var tails, downtimes []stormtest.Scenario
	for _, s := range stormtest.Tails {
		tails = append(tails, s.Scenario)
	}
	for _, s := range stormtest.Downtimes {
		downtimes = append(downtimes, s.Scenario)
	}
	hedgers := []setup{oursWith("retry"), oursWith("retry, WithHedging", retry.WithHedging()), failsafeWith("failsafe-go, hedge at p95", failsafeHedge)}
	publish(t, "docs/benchmarks.md", "hedging", compare(t, tails, hedgers, func(r stormtest.Result) string {
		return fmt.Sprintf("%s at %.3f×", latency(r.Latency(0.99)), r.Load)
	}))

	publish(t, "docs/benchmarks.md", "breaker", compare(t, downtimes, []setup{
		oursWith("retry"), oursWith("retry, WithBreaker", retry.WithBreaker()),
		failsafeWith("failsafe-go, breaker", failsafeBreaker), failsafeWith("failsafe-go, throttler", failsafeThrottler),
	}, func(r stormtest.Result) string { return outcome(r) + ", " + latency(r.Latency(0.9)) }))
}

func (s setup) library() library {
	return library{s.name, func(base http.RoundTripper, _ delays) http.RoundTripper { return s.wrap(base) }}
}

// healthyGETWithCopies has a base that makes a new response each time, since a hedge may run beside the first.
func healthyGETWithCopies(b *testing.B, l library) {
	c := newCaller(http.MethodGet, nil, 0)
	rt := l.wrap(transportFunc(func(req *http.Request) (*http.Response, error) {
		body := io.NopCloser(strings.NewReader("{}"))
		return &http.Response{StatusCode: http.StatusOK, Header: c.resp.Header, ContentLength: 2, Body: body, Request: req}, nil
	}), usual)
	b.ReportAllocs()
	for b.Loop() {
		resp, err := rt.RoundTrip(c.req)
		if err != nil {
			b.Fatal(err)
		}
		_ = resp.Body.Close()
	}
}

func hostCostFigures(t *testing.T) {
	replicas := retry.WithReplicas("https://api.example.test", "https://b.example.test", "https://c.example.test")
	costs := table{{"Added to a healthy GET", "retry", "failsafe-go", "ratio"}}
	for _, pair := range [][2]setup{
		{oursWith("breaker", retry.WithBreaker()), failsafeWith("", failsafeBreaker)},
		{oursWith("hedging", retry.WithHedging()), failsafeWith("", failsafeHedge)},
		{oursWith("replicas; failsafe-go only retries", replicas), failsafeWith("")},
		{oursWith("all three; failsafe-go has two", replicas, retry.WithHedging(), retry.WithBreaker()), failsafeWith("", failsafeBreaker, failsafeHedge)},
	} {
		ns, results := inTurns(t, []library{bare, pair[0].library(), pair[1].library()}, 31, "30ms", healthyGETWithCopies)
		cell := func(i int) string {
			return fmt.Sprintf("%.0f ns, %d allocs", ns[i]-ns[0], results[i].AllocsPerOp()-results[0].AllocsPerOp())
		}
		costs.add(pair[0].name, cell(1), cell(2), fmt.Sprintf("%.2f", (ns[1]-ns[0])/(ns[2]-ns[0])))
	}
	publish(t, "docs/benchmarks.md", "host-cost", costs.String())
}
