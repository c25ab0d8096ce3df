package resume

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
)

// maxOverlap is how many of the caller's last bytes a range repeats.
const maxOverlap = 1 << 10

// A Gap is the part of a body that is still missing, and what is known of the part before it.
type Gap struct {
	Cut      error // what ended the last part
	Progress bool  // whether the last part got far enough to be worth fresh attempts

	first   head   // of the response that the caller's bytes are measured against
	host    string // the member of a group that sent it, if any
	server  string // see ServerOf
	next    int64  // the first byte that the caller does not have
	partEnd int64  // where the part being read should end

	given digest // of the caller's bytes
	tail  []byte // the last maxOverlap of them

	asked        question // by the last Ask
	rangeLength  int64    // how many bytes the last range brought; zero if none has brought any
	rangesFailed bool
}

// Ask makes h, a copy of the first request's header, ask host for the gap. Unless a range will do,
// it leaves h as it is.
func (g *Gap) Ask(h http.Header, host string) {
	g.asked = question{from: g.next - g.overlap(), otherServer: host != g.host}
	g.asked.isRange = g.first.allowsRanges() && !g.rangesFailed && !g.asked.otherServer
	if !g.asked.isRange {
		return
	}
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range")
	})
	value := "bytes=" + strconv.FormatInt(g.asked.from, 10) + "-"
	if whole := g.first.span; whole.end != unknown { // older versions of Azure's API ignore an open range
		value += strconv.FormatInt(whole.end-1, 10)
	}
	h.Set("Range", value)
	if validator, ok := g.first.ifRange(); ok {
		h.Set("If-Range", validator)
	}
}

// overlap returns how many bytes the next range must repeat. A link that cuts every range short would
// bring nothing but the overlap, so that gives way if a strong ETag vouches for the bytes.
func (g *Gap) overlap() int64 {
	if g.rangeLength > 0 && g.first.hasStrongETag() {
		return min(int64(len(g.tail)), g.rangeLength/2)
	}
	return int64(len(g.tail))
}

// GiveUpRanges makes Ask repeat the first request from now on.
func (g *Gap) GiveUpRanges() { g.rangesFailed = true }

// Align checks that resp, which host gave to the last Ask, can fill the gap. It leaves the body at
// the gap's start. The error is a *Misfit, or else that of reading the body.
func (g *Gap) Align(resp *http.Response, host string) error {
	server := ServerOf(resp)
	// Which server behind a name would answer was not known. Its own validator will do if it repeats all bytes.
	if server != g.server && (resp.StatusCode == http.StatusOK || !g.asked.isRange) {
		g.asked.otherServer = true
	}
	var readErr error
	later := headOf(resp)
	misfit := continues(g.first, later, g.asked, func(from int64) (same bool) {
		same, readErr = g.readRepeat(resp.Body, g.next-from)
		return same
	})
	switch {
	case misfit != nil:
		return misfit
	case readErr != nil:
		return AsCut(readErr)
	}
	whole := g.first.span.with(later.span)
	g.partEnd = whole.end
	if later.span.end != unknown {
		g.partEnd = later.span.end
	}
	if g.asked.otherServer {
		g.first, g.host, g.server = later, host, server
	}
	g.first.span = whole
	return nil
}

// readRepeat reads from body the last n bytes that the caller has. It reports whether they are the
// same, as far as they came and can be compared.
func (g *Gap) readRepeat(body io.Reader, n int64) (same bool, err error) {
	if n <= int64(len(g.tail)) {
		var again bytes.Buffer
		if _, err = io.CopyN(&again, body, n); again.Len() > 0 {
			g.rangeLength = int64(again.Len())
		}
		return bytes.HasPrefix(g.tail[len(g.tail)-int(n):], again.Bytes()), err
	}
	var again digest
	_, err = io.CopyN(&again, body, n)
	wasCut := err != nil && err != io.EOF //nolint:errorlint // a bare EOF means that the body is shorter
	return wasCut || again.equals(&g.given), err
}

// EndsWith reports whether err, from reading the current part, is the end of the whole body.
// Only a clean end is: a transport below may find at the last byte that a checksum does not fit.
func (g *Gap) EndsWith(err error) bool {
	return err == io.EOF && agree(g.next, g.first.span.end) //nolint:errorlint // only a bare EOF is a clean end
}

var errTooLong = errors.New("retry: response body is longer than its Content-Range")

// fill notes that the caller is getting p.
func (g *Gap) fill(p []byte) error {
	g.next += int64(len(p))
	if g.partEnd != unknown && g.next > g.partEnd {
		return errors.Join(g.Cut, errTooLong)
	}
	_, _ = g.given.Write(p)
	p = p[max(len(p)-maxOverlap, 0):]
	kept := copy(g.tail, g.tail[max(len(g.tail)+len(p)-maxOverlap, 0):])
	g.tail = append(g.tail[:kept], p...)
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
