package bench

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"
	"gonum.org/v1/plot/plotter"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

var withPacing = oursWith("retry, WithPacing", retry.WithPacing())

func recoveryFigures(t *testing.T) {
	scores := table{{"Client", "Harmed", "Crashed", "Calls that succeed, and load"}}
	for _, l := range append(slices.Clone(withOwnDefaults), withPacing) {
		s := stormtest.ScoreComebacks(t, firstSeed, 280, l.wrap)
		scores.add(l.name, percent(s.Harmed), percent(s.Crashed), outcome(stormtest.Result{Success: s.Success, Load: s.Load}))
	}
	publish(t, "docs/benchmarks.md", "recoveries", scores.String())

	c := newChart(t, "200 calls a second through a restart from 5 s to 15 s, with each library's defaults", "seconds", "requests that the backend holds")
	for _, l := range withOwnDefaults {
		r := stormtest.ColdStart.Play(t, l.wrap)
		c.line(fmt.Sprintf("%s: %s succeed", l.name, percent(r.Success)), held(r.Arrivals, 45*time.Second))
	}
	c.X.Min, c.Y.Min, c.X.Tick.Marker, c.Y.Tick.Marker = 0, 0, ticksEvery(5), ticksEvery(200)
	c.Legend.XOffs = 340
	c.save("outage")
}

// held returns how many requests the server was working on or queueing, at each moment of the first span of time.
func held(arrivals []stormtest.Arrival, span time.Duration) (points plotter.XYs) {
	for at := time.Duration(0); at < span; at += time.Second / 4 {
		point := plotter.XY{X: at.Seconds()}
		for _, a := range arrivals {
			if a.Status == http.StatusOK && a.At <= at && at < a.At+a.Takes {
				point.Y++
			}
		}
		points = append(points, point)
	}
	return points
}

func overloadFigures(t *testing.T) {
	scores := table{{"Client", "Too many: goodput", "Load", "Hopeless: a good call's p90", "The longest failure"}}
	add := func(name string, client func(base http.RoundTripper, limit float64) http.RoundTripper) {
		s := stormtest.ScoreOverloads(t, firstSeed, 100, client)
		scores.add(name, percent(s.Goodput), fmt.Sprintf("%.2f×", s.Load), s.GoodCallTakes.Round(time.Millisecond).String(), s.LongestFailure.Round(time.Second).String())
	}
	for _, l := range append(slices.Clone(withOwnDefaults), withPacing) {
		add(l.name, func(base http.RoundTripper, _ float64) http.RoundTripper { return l.wrap(base) })
	}
	add("retry, WithRateLimit", func(base http.RoundTripper, limit float64) http.RoundTripper {
		return retry.New(base, retry.WithRateLimit(rate.Limit(limit), 1))
	})
	publish(t, "docs/benchmarks.md", "overloads", scores.String())
}
