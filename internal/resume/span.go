package resume

import (
	"net/http"
	"strconv"
	"strings"
)

const unknown = -1

// A span is the bytes [start, end) of a representation that is total bytes long.
// The end and the total may be unknown. The zero span holds no bytes.
type span struct{ start, end, total int64 }

// spanOf returns what the body of a 200 or a single-range 206 holds. It returns the zero span for any
// other response, and for one whose header contradicts itself.
func spanOf(resp *http.Response) span {
	length := max(resp.ContentLength, unknown)
	contentRange := joined(resp.Header["Content-Range"])
	if resp.StatusCode == http.StatusOK && contentRange == "" {
		return span{0, length, length}
	}

	// RFC 9110, section 14.4: "bytes first-last/total", where the total may be "*".
	unit, rest, _ := strings.Cut(contentRange, " ")
	first, rest, _ := strings.Cut(rest, "-")
	last, total, _ := strings.Cut(rest, "/")
	s := span{number(first), number(last) + 1, number(total)}
	wellFormed := strings.EqualFold(unit, "bytes") && 0 <= s.start && s.start < s.end && (s.end <= s.total || strings.TrimSpace(total) == "*")
	fitsStatus := resp.StatusCode == http.StatusPartialContent || resp.StatusCode == http.StatusOK && s.end-s.start == s.total
	// Middleware may compress a range after it was cut out, and Content-Range is then not about the body.
	fitsBody := length == s.end-s.start || length == unknown && encodingOf(resp.Header) == "" && !resp.Uncompressed
	if !wellFormed || !fitsStatus || !fitsBody {
		return span{}
	}
	return s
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
