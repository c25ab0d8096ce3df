package e2e

import (
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

func TestAColdBackendIsNotKnockedOver(t *testing.T) {
	for name, opt := range map[string]retry.Option{
		"no options": nil, "paced": retry.WithPacing(), "with an attempt timeout": retry.WithAttemptTimeout(2 * time.Second),
	} {
		got := stormtest.ColdStart.Play(t, with(opt))
		assert.Less(t, got.Peak, 200, name)
		assert.Zero(t, got.Hurt, name)
		assert.Greater(t, got.Success, 0.9, name)
	}
}

func TestDrawnRecoveries(t *testing.T) {
	skipIfShort(t)
	for name, opt := range map[string]retry.Option{"no options": nil, "paced": retry.WithPacing()} {
		t.Run(name, func(t *testing.T) {
			got := stormtest.ScoreComebacks(t, 0, 75, with(opt))
			t.Logf("%+.3f", got)
			assert.LessOrEqual(t, got.Harmed, 0.03)
			assert.LessOrEqual(t, got.Crashed, 0.08)
			assert.GreaterOrEqual(t, got.Success, 0.97)
		})
	}
}

func TestDrawnOverloads(t *testing.T) {
	for name, opt := range map[string]func(limit float64) retry.Option{
		"no options":   func(float64) retry.Option { return nil },
		"paced":        func(float64) retry.Option { return retry.WithPacing() },
		"a known rate": func(limit float64) retry.Option { return retry.WithRateLimit(rate.Limit(limit), 1) },
	} {
		t.Run(name, func(t *testing.T) {
			got := stormtest.ScoreOverloads(t, 0, 15, func(base http.RoundTripper, limit float64) http.RoundTripper { return retry.New(base, opt(limit)) })
			t.Logf("%+v", got)
			assert.GreaterOrEqual(t, got.Goodput, 0.97)
			assert.LessOrEqual(t, got.GoodCallTakes, time.Second)
			assert.LessOrEqual(t, got.LongestFailure, 6*time.Minute)
		})
	}
}

func TestSeparateProcessesDoNotComeBackTogether(t *testing.T) {
	for _, restart := range []time.Duration{5 * time.Second, 10 * time.Second} {
		s := stormtest.Scenario{Calls: 2000, Clients: 2000, Server: func() stormtest.Server {
			down, capacity := stormtest.Outage(0, restart)(), stormtest.Capacity(8)() // 400 a second
			return func(r stormtest.Request) stormtest.Answer {
				if r.At < restart {
					return down(r)
				}
				return capacity(r)
			}
		}}
		assert.GreaterOrEqual(t, s.Run(t, withDefaults).Success, 0.99, restart)
	}
}

// Routes differ, so after a restart many answers are slow although the server is well.
func TestAServerWithASlowRouteLosesNoCalls(t *testing.T) {
	for _, slowOneIn := range []int{2, 10} {
		s := stormtest.Scenario{Calls: 3000, Server: func() stormtest.Server {
			restart := stormtest.Outage(0, 5*time.Second)()
			return func(r stormtest.Request) stormtest.Answer {
				answer := restart(r)
				if answer.Status == http.StatusOK && r.Call%slowOneIn == 0 {
					answer.Takes = 2 * time.Second
				}
				return answer
			}
		}}
		assert.InDelta(t, 1, s.Run(t, withDefaults).Success, 0, slowOneIn)
	}
}
