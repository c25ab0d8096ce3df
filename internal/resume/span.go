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

// strongETag returns the entity tag in h, or "" if it is missing, weak or malformed.
func strongETag(h http.Header) string {
	values := h["Etag"]
	if len(values) != 1 {
		return ""
	}
	tag := strings.TrimSpace(values[0])
	if len(tag) < 2 || tag[0] != '"' || strings.IndexByte(tag[1:], '"') != len(tag)-2 {
		return ""
	}
	return tag
}

func encoding(h http.Header) string {
	name := strings.ToLower(strings.ReplaceAll(strings.Join(h["Content-Encoding"], ","), " ", ""))
	if name == "identity" {
		return ""
	}
	return name
}
