package stormtest

import (
	"math"
	"math/rand/v2"
	"net/http"
	"time"
)

// about returns d, give or take a quarter or so.
func about(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(float64(d) * math.Exp(0.25*random.NormFloat64()))
}

// A Tail is a scenario for hedging, with the most that its 99th percentile of latency may be.
type Tail struct {
	Scenario
	MaxP99 time.Duration
}

// Stragglers is a fast server with a few very slow answers.
var Stragglers = Tail{Scenario{Name: "stragglers", Calls: 30_000, Every: ms, Server: straggling(10*ms, 0.02, time.Second), MaxLoad: 1.03}, 35 * ms}

// Tails are the scenarios that hedging is held to.
var Tails = []Tail{
	Stragglers,
	{Scenario{Name: "slow stragglers", Calls: 10_000, Every: 100 * ms, Server: straggling(400*ms, 0.03, 20*time.Second), MaxLoad: 1.045}, 1500 * ms},
	{Scenario{Name: "even", Calls: 30_000, Every: ms, Server: straggling(10*ms, 0, 0), MaxLoad: 1.01}, 19 * ms},
	{Scenario{Name: "all turn slow", Calls: 30_000, Every: ms, Server: turningSlow, MaxLoad: 1.02}, 1800 * ms},
}

func straggling(usual time.Duration, share float64, slow time.Duration) func() Server {
	return func() Server {
		random := seeded()
		return func(Request) Answer {
			if random.Float64() < share {
				return Answer{Status: http.StatusOK, Takes: slow}
			}
			return Answer{Status: http.StatusOK, Takes: about(random, usual)}
		}
	}
}

func turningSlow() Server {
	random := seeded()
	return func(r Request) Answer {
		if r.At >= 10*time.Second {
			return Answer{Status: http.StatusOK, Takes: about(random, time.Second)}
		}
		return Answer{Status: http.StatusOK, Takes: about(random, 10*ms)}
	}
}

// The ways in which a server can be unwell.
var (
	refusing = Answer{}
	failing  = Answer{Status: http.StatusServiceUnavailable, Takes: failureTakes}
	sluggish = Answer{Status: http.StatusOK, Takes: time.Second}
	silent   = Answer{Takes: time.Hour}
)

// unwell gives bad from one time until another, at host or at all hosts if that is empty.
func unwell(bad Answer, host string, from, until, usual time.Duration) func() Server {
	return func() Server {
		random := seeded()
		return func(r Request) Answer {
			if from <= r.At && r.At < until && (host == "" || r.Host == host) {
				return bad
			}
			return Answer{Status: http.StatusOK, Takes: about(random, usual)}
		}
	}
}

// A Downtime is a scenario for the breaker. Every call that begins at BackBy or later must succeed.
type Downtime struct {
	Scenario
	BackBy, MaxP90 time.Duration
}

// Downtimes are the scenarios that the breaker is held to.
var Downtimes = []Downtime{
	{Scenario{Name: "down", Calls: 40_000, Every: ms, Server: unwell(failing, "", 5*time.Second, 30*time.Second, 20*ms), MaxLoad: 0.40}, 32 * time.Second, 50 * ms},
	{Scenario{Name: "silent", Calls: 40_000, Every: ms, Deadline: 2 * time.Second, Server: unwell(silent, "", 5*time.Second, 30*time.Second, 20*ms), MaxLoad: 0.45}, 33 * time.Second, forever},
	{Scenario{Name: "quiet", Calls: 1_200, Every: time.Second, Server: unwell(refusing, "", 100*time.Second, 1000*time.Second, 20*ms), MaxLoad: 0.45}, 1015 * time.Second, forever},
	{Scenario{Name: "lossy", Calls: 30_000, Every: ms, Server: Flaky(0.3), MinSuccess: 0.998, MaxLoad: 1.45}, forever, forever},
}

// Replicas are the origins of a group. Calls are addressed to the first, and it is the one that falls ill.
var Replicas = []string{Origin, "http://b.test", "http://c.test"}

func replicaIs(name string, bad Answer) Scenario {
	return Scenario{
		Name: name, Calls: 40_000, Every: ms, Deadline: 2 * time.Second,
		Server: unwell(bad, "a.test", 5*time.Second, 25*time.Second, 10*ms), MinSuccess: 0.999, MaxLoad: 1.01,
	}
}

// BadReplicas are the scenarios that a group is held to.
var BadReplicas = []Scenario{
	replicaIs("one refuses connections", refusing), replicaIs("one answers 503", failing),
	replicaIs("one takes 1 s", sluggish), replicaIs("one is silent", silent),
}

// DeadReplicas has no member that works.
var DeadReplicas = Scenario{Name: "all are dead", Calls: 40_000, Every: ms, Deadline: 2 * time.Second, Server: unwell(refusing, "", 0, forever, 0), MaxLoad: 1.05}
