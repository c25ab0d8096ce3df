package backoff_test

import (
	"flag"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retry/retry/backoff"
)

func TestMain(m *testing.M) {
	_ = flag.Set("rapid.seed", "1") // pass -rapid.seed to explore other cases
	m.Run()
}

const ms = time.Millisecond

func take(s *backoff.Schedule, n int) []time.Duration {
	delays := make([]time.Duration, n)
	for i := range delays {
		delays[i] = s.Next()
	}
	return delays
}

func TestKnownDelays(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg  backoff.Config
		want []time.Duration
	}{
		"capped": {backoff.Config{Base: 100 * ms, Factor: 2, MaxDelay: 350 * ms}, []time.Duration{100 * ms, 200 * ms, 350 * ms, 350 * ms}},
		"stops": {
			backoff.Config{Base: 10 * ms, Factor: 2, MaxDelay: time.Second, MaxRetries: 10},
			[]time.Duration{10 * ms, 20 * ms, 40 * ms, 80 * ms, 160 * ms, 320 * ms, 640 * ms, 1000 * ms, 1000 * ms, 1000 * ms, backoff.Stop, backoff.Stop},
		},
		"zero config grows":        {backoff.Config{}, []time.Duration{0, ms, 2 * ms, 4 * ms}},
		"negative base":            {backoff.Config{Base: -ms}, []time.Duration{0, ms, 2 * ms}},
		"zero base without growth": {backoff.Config{Factor: 1}, []time.Duration{0, 0, 0}},
		"factor below one":         {backoff.Config{Base: ms, Factor: 0.5}, []time.Duration{ms, ms, ms}},
		"factor NaN":               {backoff.Config{Base: ms, Factor: math.NaN()}, []time.Duration{ms, ms, ms}},
		"factor infinite":          {backoff.Config{Factor: math.Inf(1)}, []time.Duration{0, ms, 1 << 62, 1 << 62}},
		"base over the cap":        {backoff.Config{Base: time.Hour, MaxDelay: ms}, []time.Duration{ms, ms}},
		"slow growth adds up":      {backoff.Config{Base: 1, Factor: 1.2}, []time.Duration{1, 1, 1, 2, 2, 2, 3}},
	} {
		t.Run(name, func(t *testing.T) {
			s := backoff.New(tc.cfg)
			assert.Equal(t, tc.want, take(s, len(tc.want)))
			s.Reset()
			assert.Equal(t, tc.want, take(s, len(tc.want)), "after Reset")
		})
	}
}

func TestDefault(t *testing.T) {
	assert.Equal(t, backoff.Config{Base: 250 * ms, Factor: 2, MaxDelay: 30 * time.Second, Strategy: backoff.JitterFull}, backoff.Default())
}

func TestRangeAndMean(t *testing.T) {
	// With 50,000 samples, 2% of the mean is at least six standard errors in every row.
	const samples = 50_000
	for name, tc := range map[string]struct {
		strategy        backoff.JitterStrategy
		limit           time.Duration
		nth             int
		low, high, mean time.Duration
	}{
		"additive":            {backoff.JitterAdditive, 0, 3, 400 * ms, 450*ms - 1, 425 * ms},
		"additive past cap":   {backoff.JitterAdditive, 100 * ms, 3, 100 * ms, 150*ms - 1, 125 * ms},
		"full":                {backoff.JitterFull, 0, 3, 0, 400*ms - 1, 200 * ms},
		"invalid is full":     {99, 0, 3, 0, 400*ms - 1, 200 * ms},
		"equal":               {backoff.JitterEqual, 0, 3, 200 * ms, 400*ms - 1, 300 * ms},
		"decorrelated first":  {backoff.JitterDecorrelated, 0, 1, 100 * ms, 300 * ms, 200 * ms},
		"decorrelated second": {backoff.JitterDecorrelated, 0, 2, 100 * ms, 900 * ms, 350 * ms},
		"decorrelated capped": {backoff.JitterDecorrelated, 200 * ms, 1, 100 * ms, 200 * ms, 175 * ms},
		"slotted":             {backoff.JitterSlotted, 0, 3, 0, 700 * ms, 350 * ms},
		"slotted capped":      {backoff.JitterSlotted, 450 * ms, 5, 0, 400 * ms, 200 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			cfg := backoff.Config{Base: 100 * ms, Jitter: 50 * ms, MaxDelay: tc.limit, Strategy: tc.strategy}
			low, high, sum := time.Duration(math.MaxInt64), time.Duration(0), time.Duration(0)
			for range samples {
				d := take(backoff.New(cfg), tc.nth)[tc.nth-1]
				low, high, sum = min(low, d), max(high, d), sum+d
				if tc.strategy == backoff.JitterSlotted {
					require.Zero(t, d%cfg.Base, "a whole number of slots")
				}
			}
			assert.GreaterOrEqual(t, low, tc.low)
			assert.LessOrEqual(t, high, tc.high)
			assert.InEpsilon(t, float64(tc.high-tc.low), float64(high-low), 0.05, "the range is used")
			assert.InEpsilon(t, float64(tc.mean), float64(sum/samples), 0.02)
		})
	}
}

func TestZeroBaseDoesNotStayZero(t *testing.T) {
	for s := backoff.JitterAdditive; s.Valid(); s++ {
		delays := take(backoff.New(backoff.Config{Strategy: s, MaxDelay: time.Second}), 1000)
		var sum time.Duration
		for _, d := range delays {
			require.LessOrEqual(t, d, time.Second)
			sum += d
		}
		assert.Greater(t, sum, time.Second, s)
	}
}

func durations() *rapid.Generator[time.Duration] {
	return rapid.Map(rapid.Int64(), func(n int64) time.Duration { return time.Duration(n) })
}

func TestNoConfigMisbehaves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		odd := rapid.SampledFrom([]float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, 1, 2})
		cfg := backoff.Config{
			Base:       durations().Draw(t, "base"),
			Factor:     rapid.OneOf(rapid.Float64(), odd).Draw(t, "factor"),
			Jitter:     durations().Draw(t, "jitter"),
			MaxDelay:   durations().Draw(t, "cap"),
			Strategy:   backoff.JitterStrategy(rapid.IntRange(-1, 5).Draw(t, "strategy")),
			MaxRetries: rapid.IntRange(-1, 1100).Draw(t, "retries"),
		}
		ceiling := uint64(1 << 62)
		if cfg.MaxDelay > 0 {
			ceiling = min(ceiling, uint64(cfg.MaxDelay))
		}
		if cfg.Strategy == backoff.JitterAdditive {
			ceiling += uint64(max(cfg.Jitter, 0))
		}
		var previous time.Duration
		for i, d := range take(backoff.New(cfg), 1000) {
			switch stopped := cfg.MaxRetries > 0 && i >= cfg.MaxRetries; {
			case stopped != (d == backoff.Stop), !stopped && (d < 0 || uint64(d) > ceiling):
				t.Fatalf("delay %d is %d", i, d)
			case !stopped && cfg.Strategy == backoff.JitterAdditive && cfg.Jitter <= 0 && d < previous:
				t.Fatalf("delay %d fell from %d to %d", i, previous, d)
			}
			previous = d
		}
	})
}

func TestAddJitterStaysInRange(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		base, ceil := durations().Draw(t, "base"), durations().Draw(t, "ceil")
		added := backoff.AddJitter(base, ceil) - max(base, 0)
		require.GreaterOrEqual(t, added, time.Duration(0))
		require.Less(t, added, max(ceil, 1))
	})
	assert.EqualValues(t, int64(math.MaxInt64), backoff.AddJitter(math.MaxInt64, math.MaxInt64))
}

func TestNextDoesNotAllocate(t *testing.T) {
	for s := backoff.JitterAdditive; s.Valid(); s++ {
		schedule := backoff.New(backoff.Config{Base: ms, Jitter: ms, Strategy: s})
		assert.Zero(t, testing.AllocsPerRun(100, func() { schedule.Next() }), s)
	}
}

func TestStrategyNames(t *testing.T) {
	assert.Equal(t, "additive", backoff.JitterAdditive.String())
	assert.Equal(t, "slotted", backoff.JitterSlotted.String())
	assert.Equal(t, "JitterStrategy(-1)", backoff.JitterStrategy(-1).String())
	assert.False(t, (backoff.JitterSlotted + 1).Valid())
}
