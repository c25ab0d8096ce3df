package stormtest

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"testing"
	"time"
)

// An Overload is steady calls that meet a rate limit.
type Overload struct {
	Scenario
	Limit float64 // in requests a second
}

const overloadLasts = time.Minute

func drawLimit(random *rand.Rand) (limit float64, server func() Server) {
	limit = spread(random, 2, 30)
	retryAfter := time.Duration(random.IntN(2)) * time.Second
	return limit, Bucket(limit, 1+limit*random.Float64(), inSeconds(spread(random, 0.02, 0.5)), retryAfter)
}

// DrawTooMany returns an overload with more calls than the limit allows. Each has a deadline.
func DrawTooMany(seed uint64) Overload {
	random := rand.New(rand.NewPCG(seed, 35))
	limit, server := drawLimit(random)
	every := inSeconds(1 / (limit * spread(random, 1.2, 4)))
	return Overload{Scenario{Calls: int(overloadLasts / every), Every: every, Deadline: inSeconds(spread(random, 2, 30)), Server: server}, limit}
}

// DrawHopeless returns an overload with room for all calls, but in which a few are always throttled. None has a deadline.
func DrawHopeless(seed uint64) Overload {
	random := rand.New(rand.NewPCG(seed, 36))
	limit, server := drawLimit(random)
	every, oneIn := inSeconds(1/(limit*spread(random, 0.2, 0.5))), int(spread(random, 10, 100))
	return Overload{Scenario{Calls: int(overloadLasts / every), Every: every, Server: func() Server {
		limited := server()
		return func(r Request) Answer {
			if r.Call%oneIn == 1 {
				return Answer{Status: http.StatusTooManyRequests, Takes: refusalTakes}
			}
			return limited(r)
		}
	}}, limit}
}

// An OverloadScore is how a client fares over many overloads. Each figure is that of the median one.
type OverloadScore struct {
	// With too many calls:
	Goodput float64 // the calls that succeed, as a share of what the limit allows while calls come; at most 1
	Load    float64

	// With hopeless calls:
	GoodCallTakes  time.Duration // the 90th percentile of those that succeed
	LongestFailure time.Duration
}

// ScoreOverloads plays count overloads of each kind, from the seed first. A client may use the true limit.
func ScoreOverloads(t *testing.T, first, count uint64, client func(base http.RoundTripper, limit float64) http.RoundTripper) OverloadScore {
	play := func(o Overload) Result {
		return o.Run(t, func(base http.RoundTripper) http.RoundTripper { return client(base, o.Limit) })
	}
	var goodputs, loads []float64
	var goodCalls, longestFailures []time.Duration
	for seed := first; seed < first+count; seed++ {
		tooMany := DrawTooMany(seed)
		got := play(tooMany)
		goodputs = append(goodputs, min(got.Success*float64(tooMany.Calls)/(tooMany.Limit*overloadLasts.Seconds()), 1))
		loads = append(loads, got.Load)

		var good, failed Result
		for _, call := range play(DrawHopeless(seed)).Calls {
			if call.OK {
				good.Calls = append(good.Calls, call)
			} else {
				failed.Calls = append(failed.Calls, call)
			}
		}
		goodCalls = append(goodCalls, good.Latency(0.9))
		longestFailures = append(longestFailures, failed.Latency(1))
	}
	return OverloadScore{middle(goodputs), middle(loads), middle(goodCalls), middle(longestFailures)}
}

func middle[T float64 | time.Duration](values []T) T {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
