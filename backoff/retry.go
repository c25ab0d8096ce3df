package backoff

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Retry calls op until it returns a nil error, waiting out cfg's delays in between. It returns
// what op last returned, without a [Permanent] or [After] wrapper around the error.
//
// It gives up when the error is Permanent, when the schedule stops, or when ctx ends. It does not
// begin a wait that would pass ctx's deadline. If ctx is the reason, the error wraps ctx's error
// and cause as well as op's.
func Retry[T any](ctx context.Context, cfg Config, op func(context.Context) (T, error)) (T, error) {
	var (
		result T
		err    error
	)
	for schedule := New(cfg); ctx.Err() == nil; {
		if result, err = op(ctx); err == nil {
			return result, nil
		}
		_, final := errors.AsType[permanentError](err)
		after, asked := errors.AsType[afterError](err)
		err = bare(err)

		wait := schedule.Next()
		if final || wait == Stop {
			return result, err
		}
		if asked {
			wait = after.wait
		}
		if deadline, ok := ctx.Deadline(); ok && ctx.Err() == nil && wait >= time.Until(deadline) {
			return result, fmt.Errorf("%w before the next try: %w", context.DeadlineExceeded, err)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	ended := ctx.Err()
	for _, detail := range []error{context.Cause(ctx), err} {
		if detail != nil && !errors.Is(ended, detail) {
			ended = fmt.Errorf("%w: %w", ended, detail)
		}
	}
	return result, ended
}

// Permanent wraps err so that [Retry] stops at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// After wraps err so that [Retry] waits d in place of the schedule's next delay, which is still
// used up. A negative d means 0. It returns nil for nil.
func After(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return afterError{err, max(d, 0)}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

type afterError struct {
	error
	wait time.Duration
}

func (e afterError) Unwrap() error { return e.error }

// bare strips our wrappers from the outside of err. One further in stays, as taking it out would
// lose what the caller wrapped around it.
func bare(err error) error {
	switch err.(type) { //nolint:errorlint // only the outermost error is meant
	case permanentError, afterError:
		return bare(errors.Unwrap(err))
	}
	return err
}
