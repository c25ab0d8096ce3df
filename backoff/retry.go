package backoff

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// Retry calls op until it returns a nil error, waiting out cfg's delays in between. It returns
// what op last returned, without a [Permanent] or [After] wrapper around the error.
//
// It gives up when the error is Permanent, when the schedule stops, or when ctx ends. A wait that would
// pass ctx's deadline is shortened, for one last try. If ctx is the reason, the error wraps ctx's error
// and cause as well as op's. For a hook, more limits, or a function with no result, use a [Loop].
func Retry[T any](ctx context.Context, cfg Config, op func(context.Context) (T, error)) (result T, _ error) {
	why, err := Loop{Backoff: cfg}.run(ctx, func(ctx context.Context) (err error) {
		result, err = op(ctx)
		return err
	})
	if why == ErrTriesUsed { //nolint:errorlint // run gives it bare
		return result, err
	}
	return result, because(why, err)
}

// A Loop is [Retry] with more settings. It can be kept and shared. Each limit is off if it is zero or less.
type Loop struct {
	Backoff    Config
	MaxTries   int           // 1 tries just once
	MaxElapsed time.Duration // no try begins later than this after the first; unlike a deadline, it cuts none short

	// ResetAfter is for a function that stays connected until it fails. After a try that has lasted so long,
	// the delays and the limits start afresh.
	ResetAfter time.Duration

	// Retryable, if set, says which errors are worth another try. The others are like [Permanent] ones.
	Retryable func(error) bool

	// OnFailure, if set, is told of each try that fails, numbered from 1. wait is [Stop] if no other follows.
	OnFailure func(try int, err error, wait time.Duration)
}

// The error of [Loop.Run] wraps one of these, or the context's error, unless the function's own was final.
var (
	ErrTriesUsed = errors.New("no tries are left") // MaxTries, or the Backoff's MaxRetries
	ErrTimeUsed  = errors.New("no time is left")   // MaxElapsed
)

var errNoTimeForTry = fmt.Errorf("%w before the next try", context.DeadlineExceeded)

// Run calls op until it returns nil. If it gives up, the error wraps op's last one, and says why.
func (l Loop) Run(ctx context.Context, op func(context.Context) error) error {
	return because(l.run(ctx, op))
}

// run returns why it gave up, which is nil after a success or a final error, and op's last error.
func (l Loop) run(ctx context.Context, op func(context.Context) error) (why, last error) {
	_, hasDeadline := ctx.Deadline()
	s := series{Loop: l, schedule: Schedule{cfg: l.Backoff}}
	for try := 1; ctx.Err() == nil; try++ {
		if hasDeadline || l.MaxElapsed > 0 || l.ResetAfter > 0 { // otherwise no clock is needed
			s.tryBegan = time.Now()
		}
		marked := op(ctx)
		if marked == nil {
			return nil, nil
		}
		m, _ := errors.AsType[marker](marked)
		err, wait := unmarked(marked), Stop
		switch {
		case m.final:
			last = err
		case ctx.Err() != nil && errors.Is(err, ctx.Err()):
			why, last = ended(ctx), because(err, last) // the try before may tell more than one that was cut short
		case ctx.Err() != nil:
			why, last = ended(ctx), err
		case l.Retryable != nil && !l.Retryable(err):
			last = err
		default:
			last = err
			wait, why = s.nextWait(ctx, m)
		}
		if l.OnFailure != nil {
			l.OnFailure(try, err, wait)
		}
		if wait == Stop {
			return why, last
		}
		s.sleep(ctx, wait)
	}
	return ended(ctx), last
}

// A series is the state of one run of a Loop.
type series struct {
	Loop
	schedule        Schedule
	tries           int
	began, tryBegan time.Time
	obeyedNow       bool // an After has asked for next to no wait, and had its way
	shortened       bool // a wait has been, for a last try
	timer           *time.Timer
}

// nextWait returns the wait after a try whose error has the marker m, or else Stop and why.
func (s *series) nextWait(ctx context.Context, m marker) (time.Duration, error) {
	if s.ResetAfter > 0 && time.Since(s.tryBegan) >= s.ResetAfter {
		*s = series{Loop: s.Loop, schedule: Schedule{cfg: s.Backoff}, tryBegan: time.Now()}
	}
	s.tries++
	if s.tries == 1 {
		s.began = s.tryBegan
	}
	wait := s.schedule.Next()
	if wait == Stop || s.tries == s.MaxTries {
		return Stop, ErrTriesUsed
	}
	const nextToNone = 10 * time.Millisecond
	if m.asked && (m.wait >= nextToNone || !s.obeyedNow) {
		wait, s.obeyedNow = m.wait, s.obeyedNow || m.wait < nextToNone
	}

	longest, why := time.Duration(math.MaxInt64), error(nil)
	if deadline, ok := ctx.Deadline(); ok { // leave the try as long as the last one took, and a tenth of the time at least
		left := time.Until(deadline)
		longest, why = left-max(left/10, time.Since(s.tryBegan)), errNoTimeForTry
		if m.wait < left {
			longest = max(longest, m.wait)
		}
	}
	if s.MaxElapsed > 0 && s.MaxElapsed-time.Since(s.began) < longest {
		longest, why = s.MaxElapsed-time.Since(s.began), ErrTimeUsed
	}
	switch {
	case wait <= longest:
		return wait, nil
	case s.shortened || m.wait > longest:
		return Stop, why
	}
	s.shortened = true
	return longest, nil
}

func (s *series) sleep(ctx context.Context, wait time.Duration) {
	if s.timer == nil {
		s.timer = time.NewTimer(wait)
	} else {
		s.timer.Reset(wait)
	}
	select {
	case <-s.timer.C:
	case <-ctx.Done():
	}
}

func ended(ctx context.Context) error { return because(ctx.Err(), context.Cause(ctx)) }

// because returns an error that wraps both, but says nothing twice. Either may be nil.
func because(why, err error) error {
	switch {
	case why == nil, errors.Is(err, why):
		return err
	case err == nil, errors.Is(why, err):
		return why
	}
	return fmt.Errorf("%w: %w", why, err)
}
