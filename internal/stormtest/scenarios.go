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
	{"dead", 30_000, ms, Outage(0, forever), 0, 1.05},
	{"dead and slow", 30_000, ms, slowlyDead, 0, 1.15},
	{"blip", 1_000, ms, Outage(0, time.Second), 0.98, 2.3},
	{"flaky", 10_000, ms, Flaky(0.2), 0.998, 1.28},
	{"sparse", 2_000, 10 * time.Second, Flaky(0.3), 0.995, 1.5},
	{"overload", 30_000, ms, Capacity(10), 0.48, 1.3},
	{"fan-out", 5_000, 0, secondTry, 0.99, 2.05},
	{"fan-out blip", 5_000, 0, Outage(0, 200*ms), 0.99, 2.2},
}

// Varied are other rates and outages. They have no figures to meet: they show where a budget is weak.
var Varied = []Scenario{
	{Name: "dead, 1 call/s", Calls: 300, Every: time.Second, Server: Outage(0, forever)},
	{Name: "dead, 10 calls/s", Calls: 3_000, Every: 100 * ms, Server: Outage(0, forever)},
	{Name: "dead, 100 calls/s", Calls: 6_000, Every: 10 * ms, Server: Outage(0, forever)},
	{Name: "down for 3 s, 100 calls/s", Calls: 300, Every: 10 * ms, Server: Outage(0, 3*time.Second)},
	{Name: "down for 3 s, 1,000 calls/s", Calls: 3_000, Every: ms, Server: Outage(0, 3*time.Second)},
	{Name: "down for 10 s, 10 calls/s", Calls: 100, Every: 100 * ms, Server: Outage(0, 10*time.Second)},
	{Name: "down for 2 s, 5,000 at once", Calls: 5_000, Server: Outage(0, 2*time.Second)},
	{Name: "40% fail, 1,000 calls/s", Calls: 10_000, Every: ms, Server: Flaky(0.4)},
	{Name: "60% fail, 1,000 calls/s", Calls: 10_000, Every: ms, Server: Flaky(0.6)},
	{Name: "60% fail, 10 calls/s", Calls: 3_000, Every: 100 * ms, Server: Flaky(0.6)},
	Recovery,
}

// Recovery is steady traffic through an outage and after it.
var Recovery = Scenario{Name: "down for 10 s of 30, 1,000 calls/s", Calls: 30_000, Every: ms, Server: Outage(5*time.Second, 15*time.Second)}

func answer(ok bool) (int, time.Duration) {
	if ok {
		return http.StatusOK, successTakes
	}
	return http.StatusServiceUnavailable, failureTakes
}

// Outage fails every request from one time until another.
func Outage(from, until time.Duration) func() Server {
	return func() Server {
		return func(now time.Duration, _ int) (int, time.Duration) { return answer(now < from || now >= until) }
	}
}

// Flaky fails a share of the requests, at random.
func Flaky(share float64) func() Server {
	return func() Server {
		random := rand.New(rand.NewPCG(1, 1))
		return func(time.Duration, int) (int, time.Duration) { return answer(random.Float64() >= share) }
	}
}

// Capacity serves n requests at a time, and refuses the rest.
func Capacity(n int) func() Server {
	return func() Server {
		busyUntil := make([]time.Duration, n)
		return func(now time.Duration, _ int) (int, time.Duration) {
			free := slices.IndexFunc(busyUntil, func(until time.Duration) bool { return until <= now })
			if free >= 0 {
				busyUntil[free] = now + successTakes
			}
			return answer(free >= 0)
		}
	}
}

func slowlyDead() Server {
	return func(time.Duration, int) (int, time.Duration) { return http.StatusServiceUnavailable, 2 * time.Second }
}

func secondTry() Server {
	return func(_ time.Duration, earlier int) (int, time.Duration) {
		if earlier == 0 {
			return answer(false)
		}
		return http.StatusOK, 500 * ms
	}
}
