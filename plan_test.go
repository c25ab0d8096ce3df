package retry

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/upstream"
	"github.com/retry/retry/internal/upstream/health"
)

func TestThePlanOfARetry(t *testing.T) {
	const s, ms = time.Second, time.Millisecond
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	accepting := upstream.View{HasAccepted: true}
	for name, tc := range map[string]struct {
		// The call first failed at zero, and its last attempt has just failed.
		sent          int
		now, deadline time.Duration
		throttled     bool
		retryAfter    time.Duration
		option        CallOption
		view          upstream.View

		goes, givesUp time.Duration
		end           Decision
	}{
		"in the first window":             {sent: 1, goes: 125 * ms, givesUp: 23 * s},
		"in the last":                     {sent: 5, now: 10 * s, goes: 19 * s, givesUp: 23 * s},
		"after its delay, past a window":  {sent: 2, now: 4 * s, goes: 4*s + 100*ms, givesUp: 23 * s},
		"six attempts":                    {sent: 6, now: 20 * s, end: AttemptsUsed},
		"time is up":                      {sent: 3, now: 30 * s, end: AttemptsUsed},
		"but there are always three":      {sent: 2, now: 30 * s, goes: 30*s + 100*ms, givesUp: 30*s + 100*ms},
		"and all that the user gave":      {sent: 3, now: 30 * s, option: WithMaxAttempts(4), goes: 30*s + 100*ms, givesUp: 30*s + 100*ms},
		"a Retry-After":                   {sent: 1, retryAfter: 40 * s, goes: 40 * s, givesUp: 63 * s},
		"one that is too long":            {sent: 1, retryAfter: 61 * s, end: WaitTooLong},
		"one that passes the deadline":    {sent: 1, retryAfter: 5 * s, deadline: 5 * s, end: WaitTooLong},
		"a window is cut to the deadline": {sent: 4, now: 3 * s, deadline: 6650 * ms, goes: 6200 * ms, givesUp: 23 * s},
		"with room for a slow answer":     {sent: 4, now: 3 * s, deadline: 8400 * ms, view: upstream.View{AnswerTime: 2 * s}, goes: 6200 * ms, givesUp: 23 * s},
		"no room is left":                 {sent: 4, now: 7 * s, deadline: 8 * s, view: upstream.View{AnswerTime: 2 * s}, end: WaitTooLong},
		"a schedule has no windows":       {sent: 5, now: s, option: WithBackoff(backoff.Config{}), goes: s + 100*ms, givesUp: 23 * s},
		"throttled, alone":                {sent: 1, throttled: true, view: accepting, goes: 100 * ms, givesUp: 75 * s},
		"throttled, among others":         {sent: 1, throttled: true, view: upstream.View{HasAccepted: true, OthersThrottled: true}, goes: 100 * ms, givesUp: 300 * s},
		"another member is ready":         {sent: 3, now: s, view: upstream.View{InGroup: true, AtOnce: true}, goes: s, givesUp: 23 * s},
	} {
		settings := defaultSettings()
		if tc.option != nil {
			tc.option.applyTo(&settings)
		}
		used := newTally(&settings, 0)
		if tc.deadline > 0 {
			used.deadline = began.Add(tc.deadline)
		}
		v := verdict{class: health.Failed, at: began, serverWait: serverWait{tc.retryAfter, tc.retryAfter > 0}}
		if tc.throttled {
			v.class = health.Throttled
		}
		used.sent = tc.sent
		used.countSetback(v, tc.view)
		v.at = began.Add(tc.now)

		plan, end := planRetry(&used, &settings, v, tc.view, draw{delay: 100 * ms, place: 0.5})
		assert.Equal(t, tc.end, end, name)
		if end == goOn {
			assert.Equal(t, tc.goes, plan.NotBefore.Sub(began), name)
			assert.Equal(t, tc.givesUp, plan.GiveUp.Sub(began), name)
		}
	}
}
