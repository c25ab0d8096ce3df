package resume

import (
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
)

// A Gap is the part of a body that is still missing, and what is known of the part before it.
type Gap struct {
	Cut      error // what ended the last part
	Progress bool  // whether the last part got far enough to be worth fresh attempts

	whole   span  // what the first response was to hold
	next    int64 // the first byte that the caller does not have
	partEnd int64 // where the part being read should end

	version     version
	server      string        // the one that version describes
	given       *maphash.Hash // of the caller's bytes; nil if the validator is proof enough
	eventStream bool

	rangesFailed, askedForRange bool
}

// A Misfit says why a response cannot fill a gap.
type Misfit struct {
	reason string

	Refused    bool // its status is a client error, as for a signed URL that has expired
	RangeFault bool // it may be only the range that failed, so that the first request would do
}

func (m *Misfit) Error() string { return m.reason }

var errChanged = &Misfit{reason: "the file has changed"}

// Ask makes h, a copy of the first request's header, ask server for the gap. Unless a range will do,
// it leaves h as it is.
func (g *Gap) Ask(h http.Header, server string) {
	g.askedForRange = g.eventStream || g.version.allowsRanges() && !g.rangesFailed && server == g.server
	if !g.askedForRange {
		return
	}
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range")
	})
	bytes := "bytes=" + strconv.FormatInt(g.next, 10) + "-"
	if g.whole.end != g.whole.total {
		bytes += strconv.FormatInt(g.whole.end-1, 10)
	}
	h.Set("Range", bytes)
	if validator, ok := g.version.ifRange(); ok {
		h.Set("If-Range", validator)
	}
}

// GiveUpRanges makes Ask repeat the first request from now on.
func (g *Gap) GiveUpRanges() { g.rangesFailed = true }

// Align checks that resp, which server gave to the last Ask, can fill the gap. It leaves the body at
// the gap's start. The error is a *Misfit, or else that of reading the body.
func (g *Gap) Align(resp *http.Response, server string) error {
	theirs := versionOf(resp)
	got, hasBytes := spanOf(resp)
	sameServer := server == g.server
	sameVersion := sameServer && theirs.validator() == g.version.validator()
	// Servers that hold the same file may each have their own validator for it.
	otherVersion := sameServer && !sameVersion && theirs.validator() != ""
	mayBeRange := g.askedForRange && !g.eventStream

	switch status := resp.StatusCode; {
	case g.askedForRange && !otherVersion && g.whole.end == unknown && lengthIn416(resp) == g.next:
		_ = resp.Body.Close() // the cut came after the last byte
		resp.Body, g.whole.end, g.partEnd = http.NoBody, g.next, g.next
		return nil
	case status != http.StatusOK && status != http.StatusPartialContent:
		refused, gone := status/100 == 4, status == http.StatusNotFound || status == http.StatusGone
		return &Misfit{fmt.Sprintf("the server answered with status %d", status), refused, mayBeRange && refused && !gone}
	case otherVersion:
		return errChanged
	case !hasBytes || theirs.encoding != g.version.encoding || !agree(got.total, g.whole.total):
		return &Misfit{reason: "the server sent another length or encoding", RangeFault: mayBeRange}
	case g.askedForRange && sameVersion && status == http.StatusPartialContent && !theirs.decompressed &&
		got.start == g.next && (g.whole.end == unknown || got.end <= g.whole.end):
		g.whole, g.partEnd = g.whole.with(got), got.end
		return nil
	case got.start != g.whole.start || !agree(got.end, g.whole.end) || g.eventStream:
		return &Misfit{reason: "the server sent another range", RangeFault: mayBeRange}
	case !sameVersion && g.given == nil:
		return &Misfit{reason: "the server no longer names the file's version", RangeFault: mayBeRange}
	}

	// The response starts where the first one did.
	if err := g.skipGiven(resp.Body); err != nil {
		return err
	}
	g.whole = g.whole.with(got)
	g.partEnd, g.version, g.server = g.whole.end, theirs, server
	return nil
}

// skipGiven reads from body as many bytes as the caller has, and checks that they are the same.
func (g *Gap) skipGiven(body io.Reader) error {
	var again maphash.Hash
	sink := io.Discard
	if g.given != nil {
		again.SetSeed(g.given.Seed())
		sink = &again
	}
	if _, err := io.CopyN(sink, body, g.next-g.whole.start); err != nil {
		return AsCut(err)
	}
	if g.given != nil && again.Sum64() != g.given.Sum64() {
		return errChanged
	}
	return nil
}

// EndsWith reports whether err, from reading the current part, is the end of the whole body.
func (g *Gap) EndsWith(err error) bool {
	// With no length to go by, a clean end counts only for a response that was to hold everything.
	return err != nil && g.next == g.whole.end || err == io.EOF && g.partEnd == unknown //nolint:errorlint // only a bare EOF is a clean end
}

var errTooLong = errors.New("retry: response body is longer than its Content-Range")

// fill notes that the caller is getting p.
func (g *Gap) fill(p []byte) error {
	if g.next += int64(len(p)); g.partEnd != unknown && g.next > g.partEnd {
		return errors.Join(g.Cut, errTooLong)
	}
	if g.given != nil {
		_, _ = g.given.Write(p)
	}
	return nil
}

// AsCut returns the error for a part that ended too soon. Even a clean end is a cut then: a server
// may send less than it was asked for.
func AsCut(err error) error {
	if err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return io.ErrUnexpectedEOF
	}
	return err
}
