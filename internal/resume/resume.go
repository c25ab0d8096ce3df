// Package resume continues a response body that was cut, with a range request for the rest.
// It hands on a byte only if that provably follows the one before.
package resume

import (
	"context"
	"errors"
	"io"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
)

var errTooLong = errors.New("retry: response body is longer than its Content-Range")

// Tagged reports whether resp has an ETag, without which nothing is Possible. It is much cheaper.
func Tagged(resp *http.Response) bool { return resp.Header["Etag"] != nil }

// Possible reports whether the body of resp, the answer to a GET, could be resumed.
func Possible(resp *http.Response) bool {
	// Offsets in a decompressed body mean nothing to the server, and a range has no trailers.
	if resp.ContentLength == 0 || resp.Body == http.NoBody || resp.Uncompressed || len(resp.Trailer) > 0 ||
		strongETag(resp.Header) == "" || strings.EqualFold(resp.Header.Get("Accept-Ranges"), "none") {
		return false
	}
	_, ok := spanOf(resp)
	return ok
}

// A Gap is the part of a body that is still missing.
type Gap struct {
	Cut      error // what ended the last part
	Progress bool  // whether the last part gave a byte

	missing        span
	etag, encoding string
}

// Ask makes h, a copy of the first request's header, ask for the gap.
func (g *Gap) Ask(h http.Header) {
	maps.DeleteFunc(h, func(name string, _ []string) bool {
		return strings.EqualFold(name, "Range") || strings.EqualFold(name, "If-Range")
	})
	bytes := "bytes=" + strconv.FormatInt(g.missing.start, 10) + "-"
	if g.missing.end != g.missing.total {
		bytes += strconv.FormatInt(g.missing.end-1, 10)
	}
	h.Set("Range", bytes)
	h.Set("If-Range", g.etag)
}

// Fits reports whether the body of resp is the gap, or the start of it.
func (g *Gap) Fits(resp *http.Response) bool {
	got, ok := spanOf(resp)
	want := g.missing.with(got)
	return ok && resp.StatusCode == http.StatusPartialContent && !resp.Uncompressed &&
		strongETag(resp.Header) == g.etag && encoding(resp.Header) == g.encoding &&
		got.start == want.start && got.end <= want.end && got.total == want.total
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

// A Fetch returns a response that fits the gap, or the error for the body's reader.
// It must return once ctx ends, which is when the body is closed.
type Fetch func(ctx context.Context, gap *Gap) (*http.Response, error)

// Wrap makes the body of resp, for which Possible is true, go on after a cut.
func Wrap(ctx context.Context, resp *http.Response, fetch Fetch) {
	whole, _ := spanOf(resp)
	resp.Body = &body{
		ctx: ctx, fetch: fetch, part: resp.Body, partEnd: whole.end,
		gap: Gap{missing: whole, etag: strongETag(resp.Header), encoding: encoding(resp.Header)},
	}
}

type body struct {
	ctx     context.Context
	fetch   Fetch
	gap     Gap
	partEnd int64
	cut     bool  // the part has ended early
	err     error // the body has ended

	mu     sync.Mutex // Close may come during a Read
	part   io.ReadCloser
	cancel context.CancelFunc // of the latest fetch
	closed bool
}

func (b *body) Read(p []byte) (n int, err error) {
	for n == 0 && b.err == nil && len(p) > 0 {
		if b.cut {
			b.err = b.resume()
		} else {
			n = b.readPart(p)
		}
	}
	return n, b.err
}

func (b *body) readPart(p []byte) int {
	missing := &b.gap.missing
	n, err := b.part.Read(p)
	missing.start += int64(n)
	b.gap.Progress = b.gap.Progress || n > 0
	switch {
	case b.partEnd != unknown && missing.start > b.partEnd:
		n, b.err = 0, errors.Join(b.gap.Cut, errTooLong)
	case err == nil:
	case missing.start == missing.end, err == io.EOF && missing.end == unknown:
		b.err = io.EOF
	default:
		b.cut, b.gap.Cut = true, AsCut(err)
	}
	return n
}

// AsCut returns the error for a part that ended too soon. Even a clean end is a cut then: a server
// may send less than it was asked for.
func AsCut(err error) error {
	if err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return io.ErrUnexpectedEOF
	}
	return err
}

func (b *body) resume() error {
	if ended := b.ctx.Err(); ended != nil {
		if errors.Is(b.gap.Cut, ended) || errors.Is(b.gap.Cut, context.Cause(b.ctx)) {
			return b.gap.Cut
		}
		return ended // the connection's end can be seen before its reason
	}
	ctx, cancel := context.WithCancel(b.ctx)
	if !b.swap(http.NoBody, cancel) {
		return b.gap.Cut
	}
	resp, err := b.fetch(ctx, &b.gap)
	if err != nil {
		return err
	}
	if !b.swap(resp.Body, nil) {
		return http.ErrBodyReadAfterClose
	}
	got, _ := spanOf(resp)
	b.gap.missing, b.gap.Progress = b.gap.missing.with(got), false
	b.partEnd, b.cut = got.end, false
	return nil
}

// swap puts part, and cancel unless it is nil, in place of the last ones, which it ends.
// If the body is closed it ends the new ones instead, and returns false.
func (b *body) swap(part io.ReadCloser, cancel context.CancelFunc) bool {
	b.mu.Lock()
	open := !b.closed
	if open {
		b.part, part = part, b.part
		if cancel != nil {
			b.cancel, cancel = cancel, b.cancel
		}
	}
	b.mu.Unlock()
	_ = part.Close()
	if cancel != nil {
		cancel()
	}
	return open
}

func (b *body) Close() error {
	b.mu.Lock()
	again, part, cancel := b.closed, b.part, b.cancel
	b.closed = true
	b.mu.Unlock()
	if again {
		return nil
	}
	if cancel != nil {
		defer cancel()
	}
	return part.Close()
}
