package e2e

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/stormtest"
)

func TestDrawnOutages(t *testing.T) {
	skipIfShort(t)
	// These are the defaults of go-retryablehttp. The benchmarks run that library itself.
	baseline := with(retry.WithoutBudget(), retry.WithMaxAttempts(5), retry.WithBackoff(backoff.Config{Base: time.Second}))
	theirs := stormtest.ScoreOutages(t, 0, 100, baseline, baseline)
	for name, tc := range map[string]struct {
		opt              retry.Option
		worse, muchWorse float64
	}{"no options": {nil, 0.05, 0.015}, "paced": {retry.WithPacing(), 0.1, 0.05}} {
		t.Run(name, func(t *testing.T) {
			got := stormtest.ScoreOutages(t, 0, 100, with(tc.opt), baseline)
			t.Logf("%+.3f against %+.3f", got, theirs)
			assert.LessOrEqual(t, got.Worse, tc.worse)
			assert.LessOrEqual(t, got.MuchWorse, tc.muchWorse)
			assert.Greater(t, got.Success, theirs.Success)
			assert.Less(t, got.Load, theirs.Load)
		})
	}
}

func TestAServerThatComesBackGetsAboutTwiceWhatItCanTake(t *testing.T) {
	skipIfShort(t)
	const servedPerWorker = 50 // in a second
	for _, workers := range []int{24, 40, 100} {
		s := stormtest.Recovery
		s.Server = func() stormtest.Server {
			restart, capacity := stormtest.Recovery.Server(), stormtest.Capacity(workers)()
			return func(r stormtest.Request) stormtest.Answer {
				if answer := restart(r); answer.Status != http.StatusOK {
					return answer
				}
				return capacity(r)
			}
		}
		got := s.Run(t, withDefaults)
		perSecond := make([]int, got.Arrivals[len(got.Arrivals)-1].At/time.Second+1)
		for _, arrival := range got.Arrivals {
			perSecond[arrival.At/time.Second]++
		}
		assert.LessOrEqual(t, slices.Max(perSecond), 2*workers*servedPerWorker, "%d workers", workers)
		assert.GreaterOrEqual(t, got.Success, 0.9, "%d workers", workers)
	}
}
