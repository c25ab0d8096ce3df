package retry

import (
	"math"
	"net/http"
	"strings"
	"time"
)

// RetryAfter returns how long the Retry-After header of resp asks to wait, and whether it has a
// usable value. It is the default for [WithRetryAfter].
//
// It reads seconds, with or without a fraction, and dates in the three forms of RFC 9110, in
// RFC 3339, or with a numeric zone. A date is measured from the response's Date header, if it has
// one, so that a wrong clock does no harm; a past date gives zero. Of several values the longest
// counts. A wait too long for a Duration gives the longest Duration.
func RetryAfter(resp *http.Response) (time.Duration, bool) { //nolint:revive // named for the header
	if resp == nil || resp.Header["Retry-After"] == nil {
		return 0, false
	}
	longest, found, now := time.Duration(0), false, dated(resp.Header)
	for _, line := range resp.Header["Retry-After"] {
		// A proxy may have joined lines with commas. Splitting also parts a date from its weekday.
		for value := range strings.SplitSeq(line, ",") {
			if wait, ok := parseSeconds(value); ok {
				longest, found = max(longest, wait), true
			} else if date, ok := parseDate(value); ok {
				longest, found = max(longest, date.Sub(now)), true
			}
		}
	}
	return longest, found
}

// dated returns the time in h's Date header, or else now.
func dated(h http.Header) time.Time {
	value := h.Get("Date")
	if date, ok := parseDate(value[strings.LastIndexByte(value, ',')+1:]); ok {
		return date
	}
	return time.Now()
}

func parseSeconds(s string) (time.Duration, bool) {
	s = strings.TrimSpace(s)
	if rest := strings.Trim(s, "0123456789"); s == "" || s == "." || rest != "" && rest != "." {
		return 0, false
	}
	wait, err := time.ParseDuration(s + "s")
	if err != nil { // the form is right, so it overflowed
		return math.MaxInt64, true
	}
	return wait, true
}

// The zones are spelled out, because time.Parse reads a name that it does not know as UTC.
var dateLayouts = [...]string{
	"2 Jan 2006 15:04:05 GMT", "2 Jan 2006 15:04:05 -0700",
	"2-Jan-06 15:04:05 GMT", "2-Jan-2006 15:04:05 GMT",
	"Mon Jan 2 15:04:05 2006", time.RFC3339,
}

// parseDate reads a date, less the weekday and comma that may have led it.
func parseDate(s string) (time.Time, bool) {
	if s = strings.TrimSpace(s); len(s) < 16 || len(s) > 64 {
		return time.Time{}, false
	}
	s = strings.Replace(strings.ToUpper(strings.Join(strings.Fields(s), " ")), "UTC", "GMT", 1)
	for _, layout := range dateLayouts {
		if date, err := time.Parse(layout, s); err == nil {
			return date, true
		}
	}
	return time.Time{}, false
}

// A serverWait is a Retry-After. The zero value means that the server asked for none.
type serverWait struct {
	length time.Duration
	given  bool
}

// serverWait returns the wait that resp asks for, by the call's policy.
func (s *settings) serverWait(resp *http.Response) serverWait {
	policy := s.retryAfter
	if policy == nil {
		policy = RetryAfter
	}
	length, given := policy(resp)
	if !given {
		return serverWait{}
	}
	return serverWait{max(length, 0), true}
}
