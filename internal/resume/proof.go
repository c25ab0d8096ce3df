package resume

import (
	"fmt"
	"net/http"
)

// What counts as proof that a later response continues the first:
//
//  1. It names the same version, length and encoding, and starts where it was asked to.
//  2. It repeats bytes that the caller already has, and they are the same. A range repeats the last
//     of them, which is called the overlap. Any other response repeats them all.
//
// The header alone is never proof, since servers and middleware get ranges wrong in many ways.

// A question is how a later response was asked for.
type question struct {
	isRange     bool
	from        int64 // where the range starts
	otherServer bool  // it did not go to the server of the first response
}

// A Misfit says why a response does not continue the first.
type Misfit struct {
	reason string

	Refused    bool // its status is a client error, as for a signed URL that has expired
	RangeFault bool // it may be only the range that failed, so that the first request would do
}

func (m *Misfit) Error() string { return m.reason }

// continues is the only judge of whether later, the answer to q, continues first. It returns nil if so.
// repeats reports whether later's body starts with the bytes that the caller has from an offset on.
func continues(first, later head, q question, repeats func(from int64) bool) *Misfit {
	isRange := q.isRange && later.status == http.StatusPartialContent // a server may ignore the range
	whole, got := first.span.with(later.span), later.span
	from := whole.start
	if isRange {
		from = q.from
	}
	// Servers that hold the same file may each have their own validator for it.
	changed, unnamed := compareVersions(first, later, isRange)
	// A 206 need not repeat Content-Encoding: RFC 9110, section 15.3.7.
	sameEncoding := later.encoding == first.encoding || isRange && later.encoding == ""

	switch status := later.status; {
	case status != http.StatusOK && status != http.StatusPartialContent:
		refused, gone := status/100 == 4, status == http.StatusNotFound || status == http.StatusGone
		return &Misfit{fmt.Sprintf("the server answered with status %d", status), refused, q.isRange && refused && !gone}
	case changed && !q.otherServer:
		return &Misfit{reason: "the file has changed"}
	case unnamed && !q.otherServer:
		return &Misfit{reason: "the server no longer names the file's version", RangeFault: q.isRange}
	case got == span{}, !agree(got.total, whole.total), !sameEncoding:
		return &Misfit{reason: "the server sent another length or encoding", RangeFault: q.isRange}
	case got.start != from, isRange && got.end > whole.end, !isRange && !agree(got.end, whole.end):
		return &Misfit{reason: "the server sent another range", RangeFault: q.isRange}
	case !repeats(from):
		return &Misfit{reason: "the file has changed", RangeFault: q.isRange}
	}
	return nil
}

// compareVersions reports whether later names another version than first, or else names none.
// A range need not repeat Last-Modified: RFC 9110, section 15.3.7.
func compareVersions(first, later head, isRange bool) (changed, unnamed bool) {
	otherETag := first.etag != "" && later.etag != "" && first.etag != later.etag
	otherTime := first.modified != "" && later.modified != "" && !sameTime(first.modified, later.modified)
	if first.etag == "" {
		return otherTime, first.modified != "" && later.modified == "" && !isRange
	}
	return otherETag || otherTime && !first.hasStrongETag(), later.etag == ""
}
