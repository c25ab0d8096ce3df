package upstream

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestWhetherAServerKeepsUp(t *testing.T) {
	const quick, slow = 100 * time.Millisecond, 400 * time.Millisecond
	times := func(d time.Duration, n int) []time.Duration { return slices.Repeat([]time.Duration{d}, n) }
	for name, tc := range map[string]struct {
		answers []time.Duration // after a quick one, and each sent when the last has come
		want    bool
	}{
		"steady":                {times(quick, 50), true},
		"a little slower":       {times(140*time.Millisecond, 50), true},
		"a few slow answers":    {times(slow, slowInARow-1), true},
		"all are slow":          {times(slow, slowInARow), false},
		"it has caught up":      {append(times(slow, 20), quick), true},
		"one route is slow":     {slices.Repeat([]time.Duration{quick, slow, slow, slow}, 20), true},
		"it has long been slow": {times(slow, 60), true},
	} {
		var l latency
		now, keepsUp := start, false
		for _, took := range append([]time.Duration{quick}, tc.answers...) {
			l.record(took)
			keepsUp = l.judgeLoad(now, now.Add(took))
			now = now.Add(took)
		}
		assert.Equal(t, tc.want, keepsUp, name)
	}
}

func TestAnAnswerTimeCoversNearlyAllAnswers(t *testing.T) {
	var l latency
	assert.Zero(t, l.answerTime())
	for i := range 100 {
		l.record(time.Duration(100+i%2*100) * time.Millisecond)
	}
	assert.InDelta(t, 0.35, l.answerTime().Seconds(), 0.05)
}
