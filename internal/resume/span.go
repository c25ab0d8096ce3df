package resume

import (
	"net/http"
	"strconv"
	"strings"
)

const unknown = -1

// A span is the bytes [start, end) of a representation that is total bytes long.
// The end and the total may be unknown.
type span struct{ start, end, total int64 }

// spanOf returns what the body of a 200 or a single-range 206 holds.
func spanOf(resp *http.Response) (span, bool) {
	if resp.StatusCode == http.StatusOK {
		length := max(resp.ContentLength, unknown)
		return span{0, length, length}, true
	}
	values := resp.Header["Content-Range"]
	if resp.StatusCode != http.StatusPartialContent || len(values) != 1 {
		return span{}, false
	}
	// RFC 9110, section 14.4: "bytes first-last/total", where the total may be "*".
	unit, rest, _ := strings.Cut(strings.TrimSpace(values[0]), " ")
	first, rest, _ := strings.Cut(rest, "-")
	last, total, _ := strings.Cut(rest, "/")
	s := span{number(first), number(last) + 1, number(total)}
	return s, strings.EqualFold(unit, "bytes") && 0 <= s.start && s.start < s.end &&
		(s.end <= s.total || strings.TrimSpace(total) == "*") &&
		(resp.ContentLength < 0 || resp.ContentLength == s.end-s.start)
}

func number(s string) int64 {
	n, err := strconv.ParseUint(strings.TrimSpace(s), 10, 62)
	if err != nil {
		return unknown
	}
	return int64(n)
}

// with returns s, with what it did not know taken from the total of other.
func (s span) with(other span) span {
	if s.total == unknown {
		s.total = other.total
	}
	if s.end == unknown {
		s.end = s.total
	}
	return s
}

// agree reports whether two offsets are equal, as far as they are known.
func agree(a, b int64) bool { return a == b || a == unknown || b == unknown }

// lengthIn416 returns the length that a "Range Not Satisfiable" gives as "bytes */length".
func lengthIn416(resp *http.Response) int64 {
	unit, length, _ := strings.Cut(strings.ReplaceAll(joined(resp.Header["Content-Range"]), " ", ""), "*/")
	if resp.StatusCode != http.StatusRequestedRangeNotSatisfiable || !strings.EqualFold(unit, "bytes") {
		return unknown
	}
	return number(length)
}
