package stormtest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"
)

// A Backend has a limited number of workers, restarts once, and comes back cold. It finishes
// the work of callers that have left, as most servers do.
type Backend struct {
	Workers int
	Takes   time.Duration // for a request, when it is warm

	DownFrom, DownFor time.Duration
	Coldness          float64       // at first a request takes so many times as long
	WarmUp            time.Duration // until it is warm again

	// With more requests than workers, it queues them. Zero means no limit.
	ShedsAt   int // with so many at once, it answers 503
	CrashesAt int // with so many at once, it restarts again
}

// A BackendRun is a Backend at work.
type BackendRun struct {
	Backend
	Crashes int
	Peak    int // the most requests that it has held at once

	dice    *rand.Rand
	free    []time.Duration // when each worker will be
	held    []time.Duration // when each request that it holds will be answered
	upSince time.Duration   // the end of its last restart, which may be still to come
}

// Start returns b with no requests yet.
func (b Backend) Start() *BackendRun {
	return &BackendRun{Backend: b, dice: seeded(), free: make([]time.Duration, b.Workers), upSince: b.DownFrom + b.DownFor}
}

// Serve is the run's [Server].
func (b *BackendRun) Serve(r Request) Answer {
	if r.At >= b.DownFrom && r.At < b.upSince {
		return Answer{Status: http.StatusBadGateway, Takes: ms}
	}
	b.held = slices.DeleteFunc(b.held, func(answered time.Duration) bool { return answered <= r.At })
	b.Peak = max(b.Peak, len(b.held)+1)
	switch {
	case b.ShedsAt > 0 && len(b.held) >= b.ShedsAt:
		return Answer{Status: http.StatusServiceUnavailable, Takes: ms}
	case b.CrashesAt > 0 && len(b.held) >= b.CrashesAt:
		b.Crashes++
		b.upSince, b.held = r.At+b.DownFor, nil
		clear(b.free)
		return Answer{Status: http.StatusBadGateway, Takes: ms}
	}
	worker := slices.Index(b.free, slices.Min(b.free))
	begins := max(r.At, b.free[worker])
	b.free[worker] = begins + about(b.dice, b.takesAt(begins))
	b.held = append(b.held, b.free[worker])
	return Answer{Status: http.StatusOK, Takes: b.free[worker] - r.At}
}

func (b *BackendRun) takesAt(now time.Duration) time.Duration {
	if now < b.upSince {
		return b.Takes
	}
	stillCold := max(1-float64(now-b.upSince)/float64(b.WarmUp), 0)
	return time.Duration(float64(b.Takes) * (1 + (b.Coldness-1)*stillCold))
}

// A Comeback is steady calls to a Backend.
type Comeback struct {
	Scenario // with no Server
	Backend  Backend
}

// ColdStart is 200 calls a second to a backend that is down for 10 s. It comes back able to serve 320 a second, and later 800.
var ColdStart = Comeback{
	Scenario{Name: "a cold start", Calls: 9000, Every: 5 * ms, Deadline: 15 * time.Second},
	Backend{Workers: 16, Takes: 20 * ms, DownFrom: 5 * time.Second, DownFor: 10 * time.Second, Coldness: 2.5, WarmUp: 15 * time.Second},
}

// DrawComeback returns the recovery of a seed. Even while it is cold, its backend can do more than the usual traffic,
// so any harm is the retries' doing.
func DrawComeback(seed uint64) Comeback {
	random := rand.New(rand.NewPCG(seed, 34))
	rate := spread(random, 10, 200)
	b := Backend{
		Takes: inSeconds(spread(random, 0.02, 0.5)), DownFrom: 2 * time.Second, DownFor: inSeconds(spread(random, 2, 15)),
		Coldness: spread(random, 1, 4), WarmUp: inSeconds(spread(random, 3, 20)),
	}
	b.Workers = int(math.Ceil(rate * b.Takes.Seconds() * b.Coldness * spread(random, 1.5, 4)))
	limit := max(int(float64(b.Workers)*spread(random, 4, 16)), 50)
	kind := []string{"queues", "sheds", "crashes"}[seed%3]
	switch kind {
	case "sheds":
		b.ShedsAt = limit
	case "crashes":
		b.CrashesAt = limit
	}
	s := Scenario{Every: inSeconds(1 / rate), Clients: 1 + random.IntN(3), Deadline: inSeconds(spread(random, 8, 60))}
	s.Calls = int((b.DownFrom + b.DownFor + 25*time.Second) / s.Every)
	s.Name = fmt.Sprintf("a backend that %s, down for %v, %.0f calls a second, %d workers", kind, b.DownFor.Round(ms), rate, b.Workers)
	return Comeback{s, b}
}

// A ComebackResult is how a client and its backend fared.
type ComebackResult struct {
	Result
	Crashes, Peak int
	Hurt          float64 // the share of the calls that began after the restart, and failed or were over a second late
}

// Play runs c through the transports that wrap puts around its backend.
func (c Comeback) Play(t *testing.T, wrap func(http.RoundTripper) http.RoundTripper) ComebackResult {
	run := c.Backend.Start()
	c.Server = func() Server { return run.Serve }
	result := c.Run(t, wrap)
	late := time.Duration(float64(c.Backend.Takes)*c.Backend.Coldness) + time.Second
	var newCalls, hurt float64
	for _, call := range result.Calls {
		if call.Began < c.Backend.DownFrom+c.Backend.DownFor {
			continue
		}
		newCalls++
		if !call.OK || call.Took > late {
			hurt++
		}
	}
	return ComebackResult{Result: result, Crashes: run.Crashes, Peak: run.Peak, Hurt: hurt / newCalls}
}

// A ComebackScore is how a client fares over many recoveries.
type ComebackScore struct {
	Harmed        float64 // the share of the recoveries in which over 1% more new calls are hurt than with no retries
	Crashed       float64 // the share of the backends that can crash which do
	Success, Load float64 // their means
}

// ScoreComebacks plays count recoveries, from the seed first, and logs each in which the client does harm.
func ScoreComebacks(t *testing.T, first, count uint64, client func(http.RoundTripper) http.RoundTripper) (score ComebackScore) {
	noRetries := func(base http.RoundTripper) http.RoundTripper { return base }
	each, canCrash := 1/float64(count), 0.0
	for seed := first; seed < first+count; seed++ {
		c := DrawComeback(seed)
		got := c.Play(t, client)
		if got.Hurt > 0.01 && got.Hurt > c.Play(t, noRetries).Hurt+0.01 {
			score.Harmed += each
			t.Logf("seed %d, %s: %.1f%% of new calls hurt", seed, c.Name, 100*got.Hurt)
		}
		if c.Backend.CrashesAt > 0 {
			canCrash++
			score.Crashed += float64(min(got.Crashes, 1))
		}
		score.Success += each * got.Success
		score.Load += each * got.Load
	}
	score.Crashed /= canCrash
	return score
}
