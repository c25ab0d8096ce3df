package backoff

import (
	"errors"
	"time"
)

// Permanent wraps err so that [Retry] stops at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return marker{error: err, final: true}
}

// After wraps err so that [Retry] waits d in place of the schedule's next delay, which is still used up.
// So that a loop cannot spin, a d under 10 ms is obeyed only once. It returns nil for nil.
func After(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	inner, _ := errors.AsType[marker](err)
	return marker{error: err, final: inner.final, asked: true, wait: max(d, 0)}
}

// A marker tells a loop what to do about an error. Only the outermost one counts.
type marker struct {
	error
	final, asked bool
	wait         time.Duration
}

func (m marker) Unwrap() error { return m.error }

// unmarked returns err with no marker that a loop around this one would obey. One that the caller has
// wrapped cannot be taken out, so it is covered with one that says nothing.
func unmarked(err error) error {
	if m, ok := err.(marker); ok { //nolint:errorlint // only the outermost error is meant
		return unmarked(m.error)
	}
	if _, holdsOne := errors.AsType[marker](err); holdsOne {
		return marker{error: err}
	}
	return err
}
