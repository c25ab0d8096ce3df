package backoff_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/backoff"
)

var errBusy = errors.New("busy")

// script returns an op that gives the errors in turn, repeats the last, and counts its calls.
func script(errs ...error) func(context.Context) (int, error) {
	calls := 0
	return func(context.Context) (int, error) {
		calls++
		return calls, errs[min(calls, len(errs))-1]
	}
}

func TestRetry(t *testing.T) {
	for name, tc := range map[string]struct {
		errs  []error
		calls int
		took  time.Duration
		want  error
	}{
		"succeeds at once":         {[]error{nil}, 1, 0, nil},
		"succeeds later":           {[]error{errBusy, errBusy, nil}, 3, 3 * time.Second, nil},
		"runs out":                 {[]error{errBusy}, 4, 7 * time.Second, errBusy},
		"permanent":                {[]error{errBusy, backoff.Permanent(errBusy)}, 2, time.Second, errBusy},
		"permanent inside after":   {[]error{backoff.After(time.Hour, backoff.Permanent(errBusy))}, 1, 0, errBusy},
		"after replaces one delay": {[]error{backoff.After(time.Minute, errBusy), errBusy, nil}, 3, 62 * time.Second, nil},
		"after 0 is obeyed once":   {[]error{backoff.After(-1, errBusy)}, 4, 6 * time.Second, errBusy},
		"nil stays nil":            {[]error{backoff.Permanent(backoff.After(time.Hour, nil))}, 1, 0, nil},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				calls, err := backoff.Retry(t.Context(), backoff.Config{Base: time.Second, MaxRetries: 3}, script(tc.errs...))
				assert.Equal(t, tc.want, err)
				assert.Equal(t, tc.calls, calls)
				assert.Equal(t, tc.took, time.Since(start))
			})
		})
	}
}

func TestRetryEndsWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shutdown := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Second, func() { cancel(shutdown) })
		start := time.Now()
		_, err := backoff.Retry(ctx, backoff.Config{Base: time.Hour}, script(errBusy))
		assert.Equal(t, time.Second, time.Since(start))
		for _, want := range []error{context.Canceled, shutdown, errBusy} {
			require.ErrorIs(t, err, want)
		}

		calls, err := backoff.Retry(ctx, backoff.Config{}, script(nil))
		require.ErrorIs(t, err, context.Canceled)
		assert.Zero(t, calls)
	})
}

func TestTheLastWaitBeforeADeadlineIsShortened(t *testing.T) {
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			start := time.Now()
			var last time.Duration
			_, err := backoff.Retry(ctx, backoff.Default(), func(context.Context) (int, error) {
				last = time.Since(start)
				return 0, errBusy
			})
			assert.GreaterOrEqual(t, last, 54*time.Second, "in the last tenth of the time")
			assert.Equal(t, last, time.Since(start), "it does not wait for the deadline itself")
			require.ErrorIs(t, err, context.DeadlineExceeded)
			require.ErrorIs(t, err, errBusy)
		})
	}
}

func TestAWaitThatWasAskedForIsNeverShortened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		calls, err := backoff.Retry(ctx, backoff.Config{}, script(backoff.After(59*time.Second, errBusy)))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, 2, calls)
	})
}

func TestAMarkerEndsWithItsOwnLoop(t *testing.T) {
	for _, marked := range []error{backoff.After(time.Hour, errBusy), backoff.Permanent(errBusy)} {
		synctest.Test(t, func(t *testing.T) {
			start, outerTries := time.Now(), 0
			err := backoff.Loop{Backoff: backoff.Config{Base: time.Second}, MaxTries: 2}.Run(t.Context(), func(ctx context.Context) error {
				outerTries++
				return backoff.Loop{MaxTries: 1}.Run(ctx, func(context.Context) error { return fmt.Errorf("dial: %w", marked) })
			})
			require.ErrorIs(t, err, errBusy)
			assert.Equal(t, 2, outerTries)
			assert.Equal(t, time.Second, time.Since(start))
		})
	}
}

func TestATryThatIsCutShortKeepsTheReasonBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		tries := 0
		err := backoff.Loop{}.Run(ctx, func(ctx context.Context) error {
			if tries++; tries < 4 {
				return errBusy
			}
			<-ctx.Done()
			return ctx.Err()
		})
		require.EqualError(t, err, "context deadline exceeded: busy")
	})
}

func TestCancelingTheLastTryShowsInTheError(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	tries := 0
	_, err := backoff.Retry(ctx, backoff.Config{MaxRetries: 1}, func(context.Context) (int, error) {
		if tries++; tries == 2 {
			cancel()
		}
		return 0, errBusy
	})
	require.ErrorIs(t, err, context.Canceled)
	require.ErrorIs(t, err, errBusy)
}

func TestLoop(t *testing.T) {
	for name, tc := range map[string]struct {
		loop  backoff.Loop
		takes []time.Duration // each try; the last repeats
		waits string
		want  string
	}{
		"just once":                {backoff.Loop{MaxTries: 1}, []time.Duration{0}, "[-1ns]", "no tries are left: busy"},
		"an error that is final":   {backoff.Loop{Retryable: func(error) bool { return false }}, []time.Duration{0}, "[-1ns]", "busy"},
		"a limit on time":          {backoff.Loop{MaxElapsed: 5 * time.Second}, []time.Duration{0}, "[1s 2s 2s -1ns]", "no time is left: busy"},
		"which cuts no try":        {backoff.Loop{MaxElapsed: 5 * time.Second}, []time.Duration{time.Hour}, "[-1ns]", "no time is left: busy"},
		"a connection that flaps":  {backoff.Loop{ResetAfter: time.Minute, MaxTries: 4}, []time.Duration{time.Second}, "[1s 2s 4s -1ns]", "no tries are left: busy"},
		"one that was up for long": {backoff.Loop{ResetAfter: time.Minute, MaxTries: 3, MaxElapsed: time.Minute}, []time.Duration{0, 0, time.Hour, 0}, "[1s 2s 1s 2s -1ns]", "no tries are left: busy"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var waits []time.Duration
			tc.loop.Backoff.Base = time.Second
			tc.loop.OnFailure = func(try int, err error, wait time.Duration) {
				waits = append(waits, wait)
				assert.Len(t, waits, try)
				assert.Equal(t, errBusy, err)
			}
			err := tc.loop.Run(t.Context(), func(ctx context.Context) error {
				time.Sleep(tc.takes[min(len(waits), len(tc.takes)-1)])
				return cmp.Or(ctx.Err(), errBusy)
			})
			require.EqualError(t, err, tc.want, name)
			assert.Equal(t, tc.waits, fmt.Sprint(waits), name)
		})
	}
}
