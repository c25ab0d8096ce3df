package e2e

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

// Turning an option on is seldom worse than leaving it off, and never by much.
// Most calls that fail here do so while every member is ill, so no choice could save them.
func TestDrawnFleets(t *testing.T) {
	skipIfShort(t)
	for name, tc := range map[string]struct {
		client           stormtest.FleetClient
		better, failures float64
	}{
		"replicas":  {stormtest.AsReplicas(), 0.15, 0.9},
		"hedging":   {stormtest.OverRoundRobin(retry.WithHedging()), 0.1, 1},
		"breaker":   {stormtest.OverRoundRobin(retry.WithBreaker()), 0, 1.05},
		"all three": {stormtest.AsReplicas(retry.WithHedging(), retry.WithBreaker()), 0.15, 0.9},
	} {
		t.Run(name, func(t *testing.T) {
			got := stormtest.ScoreFleets(t, 0, 40, tc.client, stormtest.OverRoundRobin())
			t.Logf("%+.3f", got)
			assert.GreaterOrEqual(t, got.Better, tc.better)
			assert.LessOrEqual(t, got.Worse, 0.051)
			assert.LessOrEqual(t, got.WorstLoss, 3.0)
			assert.LessOrEqual(t, got.FailedRatio, tc.failures)
		})
	}
}
