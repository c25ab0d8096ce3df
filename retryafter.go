package retry

import (
	"net/http"
	"time"

	"github.com/retry/retry/internal/limitheader"
)

// RetryAfter returns how long the Retry-After header of resp asks to wait, and whether it has a
// usable value. It is the default for [WithRetryAfter].
//
// It reads seconds, with or without a fraction, and lengths with units, such as "1m30s". It reads dates
// in the three forms of RFC 9110, in RFC 3339, or with a numeric zone.
//
// A date is measured from the response's Date header, if there is one, so that a wrong clock does no harm.
// A date in the past gives zero. Of several values, the longest counts. A wait that is too long for a
// Duration gives the longest Duration.
func RetryAfter(resp *http.Response) (time.Duration, bool) { //nolint:revive // named for the header
	if resp == nil || resp.Header["Retry-After"] == nil {
		return 0, false
	}
	return limitheader.Wait(resp.Header["Retry-After"], limitheader.Date(resp.Header))
}

// A serverWait is a Retry-After. The zero value means that the server asked for none.
type serverWait struct {
	length time.Duration
	given  bool
}

// serverWait returns the wait that resp, which may be nil, asks for, by the call's policy.
func (s *settings) serverWait(resp *http.Response) serverWait {
	policy := s.retryAfter
	if policy == nil || resp == nil {
		policy = RetryAfter
	}
	if length, given := policy(resp); given {
		return serverWait{max(length, 0), true}
	}
	return serverWait{}
}
