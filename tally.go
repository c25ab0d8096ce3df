package retry

import (
	"cmp"
	"math/rand/v2"
	"time"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/upstream"
)

// mostThrottledSends ends a call that is always throttled while others keep getting through.
const mostThrottledSends = 30

var defaultBackoff = backoff.Default()

// A tally is what a call has used of its attempts and its time. It reads no clock.
type tally struct {
	sent      int  // attempts
	limit     int  // on those that count
	hardLimit bool // all count, since the limit is the user's or that of a Transport above
	throttled int  // attempts that were told to slow down
	excused   int  // attempts that do not count

	deadline, maxElapsed time.Time // each is upstream.Never if there is none

	troubleBegan time.Time     // when the first attempt failed or was throttled
	windowsFrom  time.Time     // when the first failed, moved on by each wait that a server has asked for since
	queued       time.Duration // in all, beyond the call's own delays
	quickest     time.Duration // of its responses that were timed; zero if none was

	delays backoff.Schedule
}

// newTally returns the tally of a call that may make no more than limitAbove attempts, unless that is zero.
func newTally(s *settings, limitAbove int) tally {
	return tally{
		limit: min(s.maxAttempts, cmp.Or(limitAbove, Unlimited)), hardLimit: s.attemptsGiven || limitAbove > 0,
		deadline: upstream.Never, maxElapsed: upstream.Never,
		delays: *backoff.New(*cmp.Or(s.backoff, &defaultBackoff)),
	}
}

// attemptsLeft returns how many more attempts the call may make.
func (t *tally) attemptsLeft() int { return t.limit - t.sent + t.excused }

// countSetback notes a transient failure, which is a 429 or the like if v is throttled.
func (t *tally) countSetback(v verdict, view upstream.View) {
	t.troubleBegan = cmp.Or(t.troubleBegan, v.at)
	if v.took > 0 {
		t.quickest = min(v.took, cmp.Or(t.quickest, v.took))
	}
	if v.isThrottled() {
		t.countThrottle(v.at, view)
	} else {
		t.windowsFrom = cmp.Or(t.windowsFrom, v.at)
	}
	if !t.windowsFrom.IsZero() {
		t.windowsFrom = t.windowsFrom.Add(v.serverWait.length)
	}
}

// countThrottle excuses all of the call's 429s while its quota accepts other calls, and its patience lasts.
func (t *tally) countThrottle(now time.Time, view upstream.View) {
	hasPatience := now.Before(t.patienceEnds(view))
	t.throttled++
	t.excused = 0
	if view.HasAccepted && hasPatience && !t.hardLimit && t.sent < mostThrottledSends {
		t.excused = t.throttled
	}
}

// patienceEnds returns when a throttled call stops waiting for its turn.
func (t *tally) patienceEnds(view upstream.View) time.Time {
	since := upstream.Later(t.troubleBegan, view.LastGotThrough)
	if view.HasAccepted && view.OthersThrottled {
		return since.Add(upstream.Patience)
	}
	return since.Add(patienceAlone)
}

// A draw is the random part of a plan.
type draw struct {
	delay time.Duration // the schedule's next, or backoff.Stop
	place float64       // in the retry's window or its jitter, from 0 to 1
	rest  time.Duration // the sum of the delays after this one; zero unless the user gave a schedule or a number of attempts
}

// within returns the draw's place between two lengths of time.
func (d draw) within(least, most time.Duration) time.Duration {
	return least + time.Duration(d.place*float64(most-least))
}

// draw uses up one delay of the schedule.
func (t *tally) draw(s *settings) draw {
	d := draw{delay: t.delays.Next(), place: rand.Float64()}
	if t.hardLimit || s.backoff != nil {
		d.rest = sumOfDelays(t.delays, t.attemptsLeft()-1)
	}
	return d
}

// sumOfDelays draws the next n delays from a copy of a schedule.
func sumOfDelays(delays backoff.Schedule, n int) time.Duration {
	const (
		mostDrawn = 16                         // any further delays are taken to be like the last of these
		forever   = 100 * 365 * 24 * time.Hour // the sum stops here, so that it cannot overflow
	)
	var sum, last float64
	for range min(n, mostDrawn) {
		last = float64(max(delays.Next(), 0))
		sum += last
	}
	sum += last * float64(max(n-mostDrawn, 0))
	return time.Duration(min(sum, float64(forever)))
}
