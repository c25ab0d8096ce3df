package backoff_test

import (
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
	nested := fmt.Errorf("dial: %w", backoff.Permanent(errBusy))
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
		"permanent, wrapped":       {[]error{nested}, 1, 0, nested},
		"permanent inside after":   {[]error{backoff.After(time.Hour, backoff.Permanent(errBusy))}, 1, 0, errBusy},
		"after replaces one delay": {[]error{backoff.After(time.Minute, errBusy), errBusy, nil}, 3, 62 * time.Second, nil},
		"after still runs out":     {[]error{backoff.After(-1, errBusy)}, 4, 0, errBusy},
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

func TestRetrySkipsAWaitPastTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		start := time.Now()
		_, err := backoff.Retry(ctx, backoff.Config{Base: time.Second}, script(errBusy))
		assert.Equal(t, time.Second, time.Since(start))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.ErrorIs(t, err, errBusy)
	})
}
