package upstream

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// drain takes tokens until there are none, and returns how many it got.
func drain(b *bucket, now time.Time) (tokens int) {
	for _, paid := b.take(now, false); paid; _, paid = b.take(now, false) {
		tokens++
	}
	return tokens
}

func TestWhatRefillsABucket(t *testing.T) {
	for name, tc := range map[string]struct {
		successes, refunds int
		later              time.Duration
		want               int
	}{
		"nothing":        {0, 0, 0, 0},
		"successes":      {10, 0, 0, 1},
		"refunds":        {0, 3, 0, 3},
		"time":           {0, 0, 2 * time.Second, 10},
		"up to its size": {0, 0, time.Hour, 100},
		"no time back":   {0, 0, -time.Hour, 0},
	} {
		b := &bucket{Budget: Budget{Tokens: 100, PerSuccess: 0.1, PerSecond: 5}}
		assert.Equal(t, 100, drain(b, start))
		b.streak.Add(int64(tc.successes))
		for range tc.refunds {
			b.settle(true)
		}
		assert.Equal(t, tc.want, drain(b, start.Add(tc.later)), name)
	}
}

func TestWhenARetryNeedsNoToken(t *testing.T) {
	for name, tc := range map[string]struct {
		lenient             bool
		successes, failures int // in each of ten rounds
		want                bool
	}{
		"half succeed":               {true, 1, 1, true},
		"but the budget is strict":   {false, 1, 1, false},
		"a third succeed":            {true, 1, 2, false},
		"most did, but none lately":  {true, 100, 20, false},
		"twenty in a row, if strict": {false, 2, 0, true},
	} {
		b := &bucket{Budget: Budget{Lenient: tc.lenient}}
		for range 10 {
			b.streak.Add(int64(tc.successes))
			for range tc.failures {
				b.failed(start)
			}
		}
		allowed, paid := b.take(start, false)
		assert.Equal(t, tc.want, allowed, name)
		assert.False(t, paid, name)
	}
}
