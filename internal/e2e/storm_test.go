package e2e

import (
	"net/http"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

func withDefaults(base http.RoundTripper) http.RoundTripper { return retry.New(base) }

func TestStorms(t *testing.T) {
	skipIfShort(t)
	for _, s := range stormtest.Standard {
		t.Run(s.Name, func(t *testing.T) {
			got := s.Run(t, withDefaults)
			t.Logf("success %.2f%%, load %.3f", 100*got.Success, got.Load)
			assert.GreaterOrEqual(t, got.Success, s.MinSuccess)
			assert.LessOrEqual(t, got.Load, s.MaxLoad)
		})
	}
}

func TestADeadOriginGetsTwentyRetriesAndOneASecond(t *testing.T) {
	for _, every := range []time.Duration{0, time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond} {
		s := stormtest.Scenario{Calls: 2000, Every: every, Server: stormtest.Outage(0, time.Hour)}
		arrivals := s.Run(t, withDefaults).Arrivals
		assert.LessOrEqual(t, float64(len(arrivals)-s.Calls), 20+arrivals[len(arrivals)-1].At.Seconds(), "a call every %v", every)

		// While calls keep coming, no token goes unused.
		busy := max(2000*every, 2*time.Second)
		sent := sort.Search(len(arrivals), func(i int) bool { return arrivals[i].At >= busy })
		assert.InDelta(t, 20+busy.Seconds(), sent-s.Calls, 3, "a call every %v", every)
	}
}

func withPacing(base http.RoundTripper) http.RoundTripper { return retry.New(base, retry.WithPacing()) }

func TestCallsLeaveAQueueWhoseOriginHasNeverAcceptedOne(t *testing.T) {
	assert.LessOrEqual(t, stormtest.Always429.Run(t, withDefaults).Latency(0.99), 76*time.Second)
}

func TestACrowdGetsThroughAQuotaForEachMinute(t *testing.T) {
	s := stormtest.Scenario{Calls: 500, Server: stormtest.Window(100, time.Minute, true)}
	assert.GreaterOrEqual(t, s.Run(t, withDefaults).Success, 0.95)
	assert.InDelta(t, 1, s.Run(t, withPacing).Success, 0)
}

func TestAHostPauseStarvesNobody(t *testing.T) {
	s := stormtest.Scenario{Calls: 2000, Workers: 50, Server: stormtest.Bucket(100, 1, time.Millisecond, time.Second)}
	got := s.Run(t, func(base http.RoundTripper) http.RoundTripper { return retry.New(base, retry.WithHostPause()) })
	assert.InDelta(t, 1, got.Success, 0)
}

func TestTheDefaultBudgetIsTheZeroOne(t *testing.T) {
	lossy := stormtest.Scenario{Calls: 5000, Every: time.Millisecond, Server: stormtest.Flaky(0.7)}
	assert.InDelta(t, lossy.Run(t, withDefaults).Load, lossy.Run(t, with(retry.WithBudget(retry.Budget{}))).Load, 0.05)
}

func with(opts ...retry.Option) func(http.RoundTripper) http.RoundTripper {
	return func(base http.RoundTripper) http.RoundTripper { return retry.New(base, opts...) }
}

func TestSlowAnswers(t *testing.T) {
	skipIfShort(t)
	for _, s := range stormtest.Tails {
		t.Run(s.Name, func(t *testing.T) {
			got := s.Run(t, with(retry.WithHedging()))
			t.Logf("p99 %v, load %.3f", got.Latency(0.99), got.Load)
			assert.InDelta(t, 1, got.Success, 0)
			assert.LessOrEqual(t, got.Latency(0.99), s.MaxP99)
			assert.LessOrEqual(t, got.Load, s.MaxLoad)
		})
	}
}

func TestOutages(t *testing.T) {
	for _, s := range stormtest.Downtimes {
		t.Run(s.Name, func(t *testing.T) {
			got := s.Run(t, with(retry.WithBreaker()))
			t.Logf("success %.2f%%, load %.3f, p90 %v, last failure at %v", 100*got.Success, got.Load, got.Latency(0.9), got.LastFailure())
			assert.GreaterOrEqual(t, got.Success, s.MinSuccess)
			assert.LessOrEqual(t, got.Load, s.MaxLoad)
			assert.LessOrEqual(t, got.Latency(0.9), s.MaxP90)
			assert.Less(t, got.LastFailure(), s.BackBy)
		})
	}
}

func TestBadReplicas(t *testing.T) {
	skipIfShort(t)
	replicas := retry.WithReplicas(stormtest.Replicas...)
	check := func(t *testing.T, s stormtest.Scenario, opts ...retry.Option) stormtest.Result {
		got := s.Run(t, with(opts...))
		t.Logf("success %.3f%%, load %.4f, p99 %v, p99.9 %v", 100*got.Success, got.Load, got.Latency(0.99), got.Latency(0.999))
		assert.GreaterOrEqual(t, got.Success, s.MinSuccess)
		assert.LessOrEqual(t, got.Load, s.MaxLoad)
		assert.LessOrEqual(t, got.Latency(0.99), 25*time.Millisecond)
		share := 0.0
		for _, arrival := range got.Arrivals {
			if arrival.At >= 30*time.Second && arrival.Host == "a.test" {
				share += 1.0 / 10_000
			}
		}
		assert.InDelta(t, 1.0/3, share, 0.02, "its share in the last 10 s")
		return got
	}
	for _, s := range stormtest.BadReplicas {
		t.Run(s.Name, func(t *testing.T) { check(t, s, replicas) })
		t.Run(s.Name+", hedged", func(t *testing.T) {
			got := check(t, s, replicas, retry.WithHedging())
			assert.GreaterOrEqual(t, got.Success, 0.9999)
			assert.LessOrEqual(t, got.Latency(0.999), 30*time.Millisecond)
		})
	}
	assert.LessOrEqual(t, stormtest.DeadReplicas.Run(t, with(replicas)).Load, stormtest.DeadReplicas.MaxLoad)
}
