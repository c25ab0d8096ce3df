// Package limitheader reads what the headers of a response say about waits and quotas.
package limitheader

import (
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// Wait reads the lines of a Retry-After, and returns the longest wait. A date is measured from now.
func Wait(lines []string, now time.Time) (longest time.Duration, found bool) {
	for _, line := range lines {
		// A proxy may have joined lines with commas. Splitting also parts a date from its weekday.
		for value := range strings.SplitSeq(line, ",") {
			if wait, ok := length(value); ok {
				longest, found = max(longest, wait), true
			} else if date, ok := parseDate(value); ok {
				longest, found = max(longest, date.Sub(now)), true
			}
		}
	}
	return longest, found
}

// Date returns the time in h's Date header, or else now.
func Date(h http.Header) time.Time {
	value := h.Get("Date")
	if date, ok := parseDate(value[strings.LastIndexByte(value, ',')+1:]); ok {
		return date
	}
	return time.Now()
}

// Seconds reads a number of seconds, with or without a fraction.
func Seconds(s string) (time.Duration, bool) {
	s = strings.TrimSpace(s)
	if rest := strings.Trim(s, "0123456789"); s == "" || s == "." || rest != "" && rest != "." {
		return 0, false
	}
	return parseWellFormed(s + "s"), true
}

var (
	// Outside the RFC, some servers give a length with units, as Go prints one or in words.
	withUnits = regexp.MustCompile(`^(\d+(\.\d+)?(h|m|s|ms|us|µs|ns))+$`)
	unitWords = strings.NewReplacer(" ", "", "hours", "h", "hour", "h", "minutes", "m", "minute", "m", "mins", "m", "min", "m",
		"milliseconds", "ms", "seconds", "s", "second", "s", "secs", "s", "sec", "s")
)

// length reads a number of seconds, or a length of time with units, such as "1m30s" or "30 seconds".
func length(s string) (time.Duration, bool) {
	isDate := strings.Contains(s, ":")
	if wait, ok := Seconds(s); ok || isDate || len(s) > 64 {
		return wait, ok
	}
	s = unitWords.Replace(strings.ToLower(strings.TrimSpace(s)))
	if !withUnits.MatchString(s) {
		return 0, false
	}
	return parseWellFormed(s), true
}

// parseWellFormed reads a Duration whose form is known to be right, so that it can only overflow.
func parseWellFormed(s string) time.Duration {
	wait, err := time.ParseDuration(s)
	if err != nil {
		return math.MaxInt64
	}
	return wait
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
