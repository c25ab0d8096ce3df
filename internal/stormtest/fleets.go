package stormtest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/retry/retry"
)

// A Fleet is replicas, some of which fall ill for a while. Like jobs, fleets are drawn at random.
type Fleet struct {
	Scenario
	Origins []string
}

// An illness changes the answers of one host, or of all if host is empty, for a time.
type illness struct {
	host        string
	from, until time.Duration
	share       float64 // of the requests that it strikes
	change      func(Answer) Answer
}

var symptoms = []func(Answer) Answer{
	func(Answer) Answer { return refusing },
	func(Answer) Answer { return failing },
	func(Answer) Answer { return silent },
	func(a Answer) Answer { return Answer{Status: http.StatusNotFound, Takes: a.Takes / 10} },
	func(a Answer) Answer { return Answer{Status: a.Status, Takes: a.Takes * 30} },
}

// DrawFleet returns the fleet of a seed.
func DrawFleet(seed uint64) Fleet {
	random := rand.New(rand.NewPCG(seed, 21))
	f := Fleet{Origins: []string{Origin}}
	for i := range 1 + random.IntN(6) {
		f.Origins = append(f.Origins, fmt.Sprintf("http://%c.test", 'b'+i))
	}
	usual := inSeconds(spread(random, 0.003, 0.3))
	f.Calls, f.Every = 1500, inSeconds(spread(random, 0.004, 2))
	f.Deadline = time.Duration(float64(usual) * spread(random, 10, 300))
	f.Name = fmt.Sprintf("%d replicas that take %v, a call every %v", len(f.Origins), usual.Round(ms), f.Every.Round(ms))

	var illnesses []illness
	for range 1 + random.IntN(3) {
		length := float64(f.Calls) * float64(f.Every)
		ill := illness{from: time.Duration(random.Float64() * length / 2), change: symptoms[random.IntN(len(symptoms))]}
		ill.until, ill.share = ill.from+time.Duration(length*spread(random, 0.02, 1)), min(spread(random, 0.1, 4), 1)
		if random.IntN(4) > 0 {
			ill.host = strings.TrimPrefix(f.Origins[random.IntN(len(f.Origins))], "http://")
		}
		illnesses = append(illnesses, ill)
	}
	f.Server = func() Server {
		dice := seeded()
		return func(r Request) Answer {
			answer := Answer{Status: http.StatusOK, Takes: about(dice, usual)}
			for _, ill := range illnesses {
				if ill.from <= r.At && r.At < ill.until && (ill.host == "" || ill.host == r.Host) && dice.Float64() < ill.share {
					return ill.change(answer)
				}
			}
			return answer
		}
	}
	return f
}

// A roundRobin sends each request to the next of origins.
type roundRobin struct {
	base    http.RoundTripper
	origins []string
	sent    atomic.Int64
}

func (r *roundRobin) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.URL.Host = strings.TrimPrefix(r.origins[int(r.sent.Add(1))%len(r.origins)], "http://")
	return r.base.RoundTrip(req)
}

// A FleetScore compares a client with a baseline over many fleets.
type FleetScore struct {
	Better, Worse float64 // the shares of the fleets in which the share of calls that succeed differs by over a point
	WorstLoss     float64 // in points
	FailedRatio   float64 // of all the calls that failed, to the baseline's
}

// A FleetClient returns the transport for a fleet's origins.
type FleetClient func(base http.RoundTripper, origins []string) http.RoundTripper

// OverRoundRobin is a Transport with opts, above plain round robin. With none it is the baseline.
func OverRoundRobin(opts ...retry.Option) FleetClient {
	return func(base http.RoundTripper, origins []string) http.RoundTripper {
		return retry.New(&roundRobin{base: base, origins: origins}, opts...)
	}
}

// AsReplicas is a Transport with opts, that has the origins as its replicas.
func AsReplicas(opts ...retry.Option) FleetClient {
	return func(base http.RoundTripper, origins []string) http.RoundTripper {
		return retry.New(base, append(opts, retry.WithReplicas(origins...))...)
	}
}

// ScoreFleets plays count fleets, from the seed first.
func ScoreFleets(t *testing.T, first, count uint64, client, baseline FleetClient) (score FleetScore) {
	var failed, baselineFailed float64
	for seed := first; seed < first+count; seed++ {
		f := DrawFleet(seed)
		run := func(c FleetClient) float64 {
			return f.Run(t, func(base http.RoundTripper) http.RoundTripper { return c(base, f.Origins) }).Success
		}
		got, want := run(client), run(baseline)
		switch {
		case got > want+0.01:
			score.Better += 1 / float64(count)
		case got < want-0.01:
			score.Worse += 1 / float64(count)
			t.Logf("seed %d, %s: %.1f%% against %.1f%%", seed, f.Name, 100*got, 100*want)
		}
		score.WorstLoss = math.Max(score.WorstLoss, 100*(want-got))
		failed, baselineFailed = failed+1-got, baselineFailed+1-want
	}
	score.FailedRatio = failed / baselineFailed
	return score
}
