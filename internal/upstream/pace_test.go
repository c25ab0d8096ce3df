package upstream

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/internal/limitheader"
)

// play gives turns at p's rate for a time, and returns how many were accepted and refused.
func play(p *pace, from, until time.Duration, accepts func(now time.Duration) bool) (accepted, refused float64) {
	for now := from; now < until && p.rate < 1e4; now += seconds(1 / p.rate) {
		if p.turn(true); accepts(now) {
			p.accepted(now)
			accepted++
		} else {
			p.throttled(time.Millisecond, false)
			refused++
		}
	}
	return accepted, refused
}

// limitOf accepts so many requests a second, and a burst of ten.
func limitOf(rate float64) func(time.Duration) bool {
	var free time.Duration
	return func(now time.Duration) bool {
		if free = max(free, now-seconds(10/rate)); free > now {
			return false
		}
		free += seconds(1 / rate)
		return true
	}
}

func TestAPaceFindsALimitAndFollowsIt(t *testing.T) {
	p := pace{share: 1}
	p.start()
	for i, limit := range []float64{100, 5, 400, 50} {
		const length = 10 * time.Minute
		from := time.Duration(i) * length
		accepted, refused := play(&p, from, from+length, limitOf(limit))
		assert.InEpsilon(t, limit*length.Seconds(), accepted, 0.1, "at %v a second", limit)
		assert.Less(t, refused, accepted/3, "at %v a second", limit)
	}
}

func TestRandomRefusalsDoNotSlowAPace(t *testing.T) {
	for seed := range uint64(20) {
		p := pace{share: 1}
		p.start()
		random := rand.New(rand.NewPCG(seed, 0))
		play(&p, 0, time.Minute, func(time.Duration) bool { return random.Float64() > 0.2 })
		assert.Greater(t, p.rate, 1000.0, "seed %d", seed)
	}
}

func TestWhenAnAllowanceLetsTheNextRequestGo(t *testing.T) {
	const s = time.Second
	for name, tc := range map[string]struct {
		announced limitheader.Quota
		turns     []time.Duration
	}{
		"a window":                 {limitheader.Quota{Remaining: 1, Reset: 10 * s}, []time.Duration{0, 10 * s, 10 * s, 20 * s}},
		"a bucket":                 {limitheader.Quota{Remaining: 1, Reset: 2 * s, Refills: true}, []time.Duration{0, 2 * s, 4 * s, 6 * s}},
		"one that is not credible": {limitheader.Quota{Reset: time.Hour}, []time.Duration{30 * s, 60 * s, 90 * s}},
	} {
		var a allowance
		a.announce(tc.announced, a.take(0, 0), 0, 0)
		var lastTurn time.Duration
		for _, want := range tc.turns {
			now := max(a.due(lastTurn), lastTurn)
			assert.Equal(t, want, now, name)
			a.take(lastTurn, now)
			lastTurn = now
		}
	}
}
