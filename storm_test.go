package retry_test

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
	for _, s := range stormtest.Standard {
		t.Run(s.Name, func(t *testing.T) {
			got := s.Run(t, withDefaults)
			t.Logf("success %.2f%%, load %.3f", 100*got.Success, got.Load)
			assert.GreaterOrEqual(t, got.Success, s.MinSuccess)
			assert.LessOrEqual(t, got.Load, s.MaxLoad)
		})
	}
}

func TestADeadOriginGetsAHundredRetriesAndFiveASecond(t *testing.T) {
	for _, every := range []time.Duration{0, time.Millisecond, 10 * time.Millisecond, 100 * time.Millisecond} {
		s := stormtest.Scenario{Calls: 2000, Every: every, Server: stormtest.Outage(0, time.Hour)}
		arrivals := s.Run(t, withDefaults).Arrivals
		assert.LessOrEqual(t, float64(len(arrivals)-s.Calls), 100+5*arrivals[len(arrivals)-1].At.Seconds(), "a call every %v", every)

		// While calls keep coming, no token goes unused.
		busy := max(2000*every, time.Second)
		sent := sort.Search(len(arrivals), func(i int) bool { return arrivals[i].At >= busy })
		assert.InDelta(t, 100+5*busy.Seconds(), sent-s.Calls, 3, "a call every %v", every)
	}
}
