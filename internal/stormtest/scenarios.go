package stormtest

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"time"
)

const (
	ms      = time.Millisecond
	forever = time.Duration(math.MaxInt64)

	successTakes, failureTakes = 20 * ms, 5 * ms
)

// Standard are the scenarios that the default budget is held to.
var Standard = []Scenario{
	{Name: "dead", Calls: 30_000, Every: ms, Server: Outage(0, forever), MaxLoad: 1.05},
	{Name: "dead and slow", Calls: 30_000, Every: ms, Server: always(http.StatusServiceUnavailable, 2*time.Second), MaxLoad: 1.15},
	{Name: "blip", Calls: 1_000, Every: ms, Server: Outage(0, time.Second), MinSuccess: 0.98, MaxLoad: 2.3},
	{Name: "flaky", Calls: 10_000, Every: ms, Server: Flaky(0.2), MinSuccess: 0.998, MaxLoad: 1.28},
	{Name: "lossy", Calls: 20_000, Every: ms, Server: Flaky(0.4), MinSuccess: 0.99, MaxLoad: 1.7},
	{Name: "one of two backends dead", Calls: 20_000, Every: ms, Server: Flaky(0.5), MinSuccess: 0.93, MaxLoad: 2.05},
	{Name: "sparse", Calls: 2_000, Every: 10 * time.Second, Server: Flaky(0.3), MinSuccess: 0.995, MaxLoad: 1.5},
	{Name: "overload", Calls: 30_000, Every: ms, Server: Capacity(10), MinSuccess: 0.85, MaxLoad: 2.2},
	{Name: "fan-out", Calls: 5_000, Server: secondTry(failureTakes, 500*ms), MinSuccess: 0.99, MaxLoad: 2.05},
	{Name: "fan-out blip", Calls: 5_000, Server: Outage(0, 200*ms), MinSuccess: 0.99, MaxLoad: 2.2},
	{Name: "slow fan-out", Calls: 1_000, Server: secondTry(5*time.Second, 5*time.Second), MinSuccess: 0.99, MaxLoad: 2.05},
	Always429,
}

// Always429 refuses everything.
var Always429 = Scenario{Name: "always 429", Calls: 30_000, Every: ms, Server: always(http.StatusTooManyRequests, refusalTakes), MaxLoad: 1.05}

// Varied are other rates and outages. They have no figures to meet: they show where a budget is weak.
var Varied = []Scenario{
	{Name: "dead, 1 call/s", Calls: 300, Every: time.Second, Server: Outage(0, forever)},
	{Name: "60% fail, 1,000 calls/s", Calls: 10_000, Every: ms, Server: Flaky(0.6)},
	Restart,
}

// Restart is an ordinary deploy: steady calls with time to spare, and a server that is away for ten seconds.
var Restart = Scenario{Name: "a restart of 10 s", Calls: 4_000, Every: 5 * ms, Deadline: time.Minute, Server: Outage(5*time.Second, 15*time.Second)}

// Recovery is steady traffic through an outage and after it.
var Recovery = Scenario{Name: "down for 10 s of 30, 1,000 calls/s", Calls: 30_000, Every: ms, Server: Outage(5*time.Second, 15*time.Second)}

func answer(ok bool) Answer {
	if ok {
		return Answer{Status: http.StatusOK, Takes: successTakes}
	}
	return Answer{Status: http.StatusServiceUnavailable, Takes: failureTakes}
}

func seeded() *rand.Rand { return rand.New(rand.NewPCG(1, 1)) }

// Outage fails every request from one time until another.
func Outage(from, until time.Duration) func() Server {
	return func() Server {
		return func(r Request) Answer { return answer(r.At < from || r.At >= until) }
	}
}

// Flaky fails a share of the requests, at random.
func Flaky(share float64) func() Server {
	return func() Server {
		random := seeded()
		return func(Request) Answer { return answer(random.Float64() >= share) }
	}
}

// Capacity serves n requests at a time, and fails the rest.
func Capacity(n int) func() Server {
	return func() Server {
		busy := make(slots, n)
		return func(r Request) Answer { return answer(busy.take(r.At, successTakes)) }
	}
}

// slots has the time until which each of a server's workers is busy.
type slots []time.Duration

func (s slots) take(now, length time.Duration) bool {
	free := slices.IndexFunc(s, func(until time.Duration) bool { return until <= now })
	if free >= 0 {
		s[free] = now + length
	}
	return free >= 0
}

func always(status int, takes time.Duration) func() Server {
	return func() Server { return func(Request) Answer { return Answer{Status: status, Takes: takes} } }
}

// secondTry fails the first request of every call, and no other.
func secondTry(failureTakes, successTakes time.Duration) func() Server {
	return func() Server {
		return func(r Request) Answer {
			if r.Earlier == 0 {
				return Answer{Status: http.StatusServiceUnavailable, Takes: failureTakes}
			}
			return Answer{Status: http.StatusOK, Takes: successTakes}
		}
	}
}
