package watchdog

import (
	"context"
	"time"
)

// Ended returns why a caller has ended its request, which has this context and Cancel channel, or else nil.
// That is [context.DeadlineExceeded] or [context.Canceled]. http.Client.Timeout can close the channel
// before the context has an error.
func Ended(ctx context.Context, cancel <-chan struct{}) error {
	select {
	case <-cancel:
	default:
		if ctx.Err() == nil {
			return nil
		}
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		return context.DeadlineExceeded
	}
	return context.Canceled
}
