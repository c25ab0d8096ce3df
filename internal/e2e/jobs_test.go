package e2e

import (
	"flag"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

// The jobs are the same in every run, but backoff is random, so the limits leave room for a few bad draws.
func TestDrawnRateLimits(t *testing.T) {
	skipIfShort(t)
	for name, tc := range map[string]struct {
		draw  func(uint64) stormtest.Job
		opt   retry.Option
		least stormtest.JobScore // or the most, for the load and the time
	}{
		"no options": {stormtest.DrawJob, nil, stormtest.JobScore{Whole: 0.85, Good: 0.55, MedianLoad: 1.45, MedianTime: 1.2, WorstTime: 4}},
		"paced":      {stormtest.DrawJob, retry.WithPacing(), stormtest.JobScore{Whole: 0.92, Good: 0.7, MedianLoad: 1.2, MedianTime: 1.25, WorstTime: 4}},
		"announced":  {stormtest.DrawAnnouncedJob, retry.WithPacing(), stormtest.JobScore{Whole: 0.95, Good: 0.85, MedianLoad: 1.03, MedianTime: 1.1, WorstTime: 2}},
	} {
		t.Run(name, func(t *testing.T) {
			got := stormtest.ScoreJobs(t, tc.draw, 0, 40, with(tc.opt))
			t.Logf("%+.3f", got)
			assert.GreaterOrEqual(t, got.Whole, tc.least.Whole)
			assert.GreaterOrEqual(t, got.Good, tc.least.Good)
			assert.GreaterOrEqual(t, got.WorstSuccess, 0.97)
			assert.LessOrEqual(t, got.MedianLoad, tc.least.MedianLoad)
			assert.LessOrEqual(t, got.MedianTime, tc.least.MedianTime)
			assert.LessOrEqual(t, got.WorstTime, tc.least.WorstTime)
		})
	}
}

var announcedFirst, announcedJobs = flag.Uint64("announced.first", 0, "the first seed"), flag.Uint64("announced.jobs", 35, "how many jobs")

func TestFollowingAnnouncementsIsNeverMuchWorseThanIgnoringThem(t *testing.T) {
	skipIfShort(t)
	slowest, mostLost := 0.0, 0.0
	for seed := *announcedFirst; seed < *announcedFirst+*announcedJobs; seed++ {
		announced, plain := stormtest.DrawJobTwice(seed)
		got, without := announced.Run(t, withPacing), plain.Run(t, withPacing)
		took, lost := float64(got.Took)/float64(without.Took), without.Success-got.Success
		assert.True(t, took <= 2 && lost <= 0.01, "seed %d, %s: %.2f times as long, %.1f points lost", seed, plain.Name, took, 100*lost)
		slowest, mostLost = max(slowest, took), max(mostLost, lost)
	}
	t.Logf("at worst %.2f times as long, and %.1f points lost", slowest, 100*mostLost)
}

func TestPacingTakesA503AsSlowDown(t *testing.T) {
	for name, tc := range map[string]struct {
		retryAfter time.Duration
		opt        retry.Option
	}{
		"with a Retry-After":    {time.Second, nil},
		"or by the user's word": {0, retry.WithRetryRefused(503)},
		"or by the manual's recipe": {0, retry.WithRetryAfter(func(resp *http.Response) (time.Duration, bool) {
			return 0, resp.StatusCode == http.StatusServiceUnavailable
		})},
	} {
		store := stormtest.Scenario{Calls: 3000, Workers: 60, Server: func() stormtest.Server {
			limit := stormtest.Bucket(50, 50, 50*time.Millisecond, tc.retryAfter)()
			return func(r stormtest.Request) stormtest.Answer {
				answer := limit(r)
				if answer.Status != http.StatusOK {
					answer.Status = http.StatusServiceUnavailable
				}
				return answer
			}
		}}
		got := store.Run(t, with(retry.WithPacing(), tc.opt))
		assert.InDelta(t, 1, got.Success, 0, name)
		assert.Less(t, len(got.Arrivals), 4000, name)
	}
}

func TestPacingDoesNotTakeABurstForTheRate(t *testing.T) {
	for name, server := range map[string]func() stormtest.Server{
		"a window": stormtest.Window(50, time.Second, false),
		"a bucket": stormtest.Bucket(50, 10, time.Millisecond, 0),
	} {
		got := stormtest.Scenario{Calls: 3000, Workers: 60, Server: server}.Run(t, withPacing)
		assert.InDelta(t, 1, got.Success, 0, name)
		assert.Less(t, len(got.Arrivals), 4000, name)
		assert.Less(t, got.Took, 100*time.Second, name)
	}
}
