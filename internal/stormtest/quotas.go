package stormtest

import (
	"net/http"
	"time"
)

const refusalTakes, serviceTakes = 20 * ms, 100 * ms

// A Quota is a job against a rate limit. Its MinSuccess and MaxLoad are for a Transport with no options.
type Quota struct {
	Scenario
	Least                float64 // the seconds that the job must take, given the limit
	PacedLoad, PacedTime float64 // the most with WithPacing; the time is a multiple of Least
}

// Time returns how long the job took, as a multiple of the least that the limit allows.
func (q Quota) Time(r Result) float64 { return r.Took.Seconds() / q.Least }

func job(name string, calls, workers int, server func() Server, minSuccess, maxLoad float64) Scenario {
	return Scenario{Name: name, Calls: calls, Workers: workers, Server: server, MinSuccess: minSuccess, MaxLoad: maxLoad}
}

// Steady is the plainest job, and Changing one whose limit falls and rises again.
var (
	Steady   = Quota{job("steady", 3_000, 50, Bucket(20, 20, serviceTakes, 0), 0.98, 1.3), 149.1, 1.12, 1.10}
	Changing = Quota{job("changing", 13_200, 50, changing, 0.99, 1.3), 179.9, 1.15, 1.10}
)

// Quotas are the jobs that the line is held to.
var Quotas = []Quota{
	Steady,
	{job("steady, told", 3_000, 50, Bucket(20, 20, serviceTakes, time.Second), 0.98, 1.3), 149.1, 1.12, 1.10},
	{job("fast", 60_000, 200, Bucket(1000, 100, 50*ms, 0), 0.999, 1.3), 59.95, 1.2, 1.15},
	{job("slow", 600, 20, Bucket(1, 10, 3*time.Second, 0), 0.85, 1.9), 593, 1.45, 1.10},
	{job("window", 6_000, 50, Window(600, time.Minute, false), 0.95, 1.3), 541.2, 1.15, 1.15},
	{job("window, told", 6_000, 50, Window(600, time.Minute, true), 1, 1.3), 541.2, 1.12, 1.10},
	{job("slots", 5_000, 50, Slots(8), 0.98, 1.3), 125, 1.12, 1.35},
	{job("all at once", 2_000, 0, Bucket(50, 50, serviceTakes, 0), 0.99, 2.4), 39.1, 2.1, 1.15},
	{Scenario{Name: "five clients", Calls: 6_000, Workers: 100, Clients: 5, Server: Bucket(50, 50, serviceTakes, 0), MinSuccess: 0.97, MaxLoad: 1.3}, 119.1, 1.2, 1.10},
	Changing,
	{job("noise", 20_000, 50, Noise(0.05, 0), 1, 1.3), 40, 1.1, 1.2},
}

func admit(ok bool, takes, retryAfter time.Duration) Answer {
	if ok {
		return Answer{Status: http.StatusOK, Takes: takes}
	}
	return Answer{Status: http.StatusTooManyRequests, Takes: refusalTakes, RetryAfter: retryAfter}
}

// A bucket is a server's token bucket. The zero value is full.
type bucket struct {
	spent float64
	at    time.Duration
}

func (b *bucket) take(now time.Duration, rate, burst float64) bool {
	b.spent, b.at = max(b.spent-rate*(now-b.at).Seconds(), 0), now
	if b.spent+1 > burst+1e-9 {
		return false
	}
	b.spent++
	return true
}

// Bucket accepts so many requests a second, and a burst of so many.
func Bucket(rate, burst float64, takes, retryAfter time.Duration) func() Server {
	return func() Server {
		var b bucket
		return func(r Request) Answer { return admit(b.take(r.At, rate, burst), takes, retryAfter) }
	}
}

func changing() Server {
	var b bucket
	return func(r Request) Answer {
		rate := 100.0
		if r.At/time.Minute == 1 {
			rate = 20
		}
		return admit(b.take(r.At, rate, 20), serviceTakes, 0)
	}
}

// Window accepts n requests in each window. If told, a refusal gives the time to the window's end.
func Window(n int, length time.Duration, told bool) func() Server {
	return func() Server {
		used := map[time.Duration]int{}
		return func(r Request) Answer {
			var retryAfter time.Duration
			if told {
				retryAfter = length - r.At%length
			}
			used[r.At/length]++
			return admit(used[r.At/length] <= n, serviceTakes, retryAfter)
		}
	}
}

// Slots serves n requests at a time, for 100 to 300 ms each.
func Slots(n int) func() Server {
	return func() Server {
		busy, random := make(slots, n), seeded()
		return func(r Request) Answer {
			takes := 100*ms + time.Duration(random.Int64N(int64(200*ms)))
			return admit(busy.take(r.At, takes), takes, 0)
		}
	}
}

// Noise has no limit, but refuses a share of the requests at random.
func Noise(share float64, retryAfter time.Duration) func() Server {
	return func() Server {
		random := seeded()
		return func(Request) Answer { return admit(random.Float64() >= share, serviceTakes, retryAfter) }
	}
}
