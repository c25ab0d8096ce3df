package hints

import (
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/retry/retry"
)

// A quota is two header values: how many requests are left, and when there will be more.
type quota struct{ remaining, reset string }

// untilReset returns the longest time until a spent quota is renewed. If a 429 does not say which
// quota is spent, it returns the soonest reset of those that give no count.
func untilReset(resp *http.Response) (wait time.Duration, found bool) {
	var spent, uncounted []time.Duration
	date := resp.Header.Get("Date")
	date = date[:min(len(date), 100)] // it is read for each quota
	for _, q := range quotas(resp.Header) {
		switch wait, ok := untilTime(q.reset, date); {
		case ok && isZero(q.remaining):
			spent = append(spent, wait)
		case ok && q.remaining == "" && resp.StatusCode == http.StatusTooManyRequests:
			uncounted = append(uncounted, wait)
		}
	}
	switch {
	case len(spent) > 0:
		return slices.Max(spent), true
	case len(uncounted) > 0:
		return slices.Min(uncounted), true
	}
	return 0, false
}

func quotas(h http.Header) []quota {
	return append(parseRateLimit(strings.Join(h["Ratelimit"], ",")),
		quota{h.Get("Ratelimit-Remaining"), h.Get("Ratelimit-Reset")},
		quota{h.Get("X-Ratelimit-Remaining"), h.Get("X-Ratelimit-Reset")},
		quota{h.Get("X-Rate-Limit-Remaining"), h.Get("X-Rate-Limit-Reset")},                 // Okta, X
		quota{h.Get("X-Ratelimit-Remaining-Requests"), h.Get("X-Ratelimit-Reset-Requests")}, // OpenAI
		quota{h.Get("X-Ratelimit-Remaining-Tokens"), h.Get("X-Ratelimit-Reset-Tokens")},
	)
}

// untilTime reads a quota's reset, in a response with that Date.
func untilTime(reset, date string) (time.Duration, bool) {
	if wait, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(reset, " ", ""))); err == nil {
		return max(wait, 0), wait >= 0
	}
	return asRetryAfter(unixToDate(reset), date)
}

var quoted = regexp.MustCompile(`"(?:\\.|[^"\\])*"`)

// parseRateLimit reads both forms that the IETF drafts have given the header:
//
//	"hourly";r=0;t=30, "daily";r=900;t=7200
//	limit=100, remaining=0, reset=30
func parseRateLimit(header string) []quota {
	var quotas []quota
	var older quota
	for item := range strings.SplitSeq(quoted.ReplaceAllString(header, ""), ",") {
		var q quota
		for parameter := range strings.SplitSeq(item, ";") {
			switch name, value, _ := strings.Cut(parameter, "="); strings.ToLower(strings.TrimSpace(name)) {
			case "r":
				q.remaining = value
			case "t":
				q.reset = value
			case "remaining":
				older.remaining = value
			case "reset":
				older.reset = value
			}
		}
		if q.remaining != "" {
			quotas = append(quotas, q)
		}
	}
	return append(quotas, older)
}

// unixToDate rewrites a Unix time as a date, and leaves any other value alone. Size tells them apart:
// no quota is three years from its reset, and no reset is dated after the year 5000 or before 1973.
func unixToDate(value string) string {
	since, ok := seconds(value)
	if !ok || since < 1e8*time.Second {
		return value
	}
	date := time.Unix(0, 0).Add(since)
	if n, err := strconv.ParseInt(strings.TrimSpace(value), 10, 64); err == nil && n >= 1e11 {
		date = time.UnixMilli(min(n, 1e14))
	}
	return date.UTC().Format(time.RFC3339Nano)
}

// asRetryAfter reads value as it would be read in the Retry-After of a response with that Date.
func asRetryAfter(value, date string) (time.Duration, bool) {
	return retry.RetryAfter(&http.Response{Header: http.Header{"Retry-After": {value}, "Date": {date}}})
}

func seconds(value string) (time.Duration, bool) {
	if value == "" || strings.Contains(value, ":") { // a date
		return 0, false
	}
	return asRetryAfter(value, "")
}

func milliseconds(value string) (time.Duration, bool) {
	wait, ok := seconds(value)
	if wait < math.MaxInt64 {
		wait /= 1000
	}
	return wait, ok
}

func isZero(value string) bool {
	n, ok := seconds(value)
	return ok && n == 0
}
