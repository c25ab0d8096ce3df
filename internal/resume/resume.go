// Package resume continues a response body that was cut. It asks for the rest with a range, or else
// fetches the body again and skips what the caller has. No byte of a later response is handed on until
// that has proved to continue the first: proof.go says how.
package resume

import (
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"sync"
)

// Each part of a body uses up one credit, and each so many new bytes earn one back. With no credit
// left, a part does not count as progress. So tiny gains cannot keep a download going for ever.
const maxCredit, bytesPerCredit = 100, 512

// Possible reports whether the body of resp, the answer to a GET, could be resumed.
func Possible(resp *http.Response) bool {
	return HasValidator(resp) && resp.Body != http.NoBody && spanOf(resp) != span{} && !IsEventStream(resp) &&
		len(resp.Trailer) == 0 // a range has no trailers
}

// IsEventStream reports whether resp holds server-sent events, which are never fetched again.
func IsEventStream(resp *http.Response) bool {
	kind, _, _ := strings.Cut(joined(resp.Header["Content-Type"]), ";")
	return strings.EqualFold(strings.TrimSpace(kind), "text/event-stream")
}

// A Fetcher gets the rest of a body.
type Fetcher interface {
	// Fetch returns a response that the gap has aligned, or the error for the body's reader.
	// It must return once ctx ends, which is when the body is closed.
	Fetch(ctx context.Context, gap *Gap) (*http.Response, error)
}

// A Body is a response body that goes on after a cut.
type Body struct {
	ctx     context.Context
	fetcher Fetcher
	gap     Gap
	cut     bool  // the part has ended early
	err     error // the body has ended

	partStart, creditUsed int64

	mu     sync.Mutex // Close may come during a Read
	part   io.ReadCloser
	cancel context.CancelFunc // of the latest fetch
	closed bool
}

// Wrap makes the zero Body b the body of resp, for which Possible is true. If the rest may come from
// one of several servers, host names the one that gave resp, unless ServerOf does.
func (b *Body) Wrap(ctx context.Context, resp *http.Response, host string, fetcher Fetcher) {
	first := headOf(resp)
	b.ctx, b.fetcher, b.part, b.partStart = ctx, fetcher, resp.Body, first.span.start
	b.gap = Gap{first: first, host: host, server: ServerOf(resp), next: first.span.start, partEnd: first.span.end}
	resp.Body = b
}

func (b *Body) Read(p []byte) (n int, err error) {
	for n == 0 && b.err == nil && len(p) > 0 {
		if b.cut {
			b.err = b.resume()
		} else {
			n = b.readPart(p)
		}
	}
	return n, b.err
}

func (b *Body) readPart(p []byte) int {
	n, err := b.part.Read(p)
	b.err = b.gap.fill(p[:n])
	if b.err != nil {
		return 0
	}
	switch {
	case err == nil:
	case b.gap.EndsWith(err):
		b.err = io.EOF
	default:
		b.cut, b.gap.Cut, b.gap.Progress = true, AsCut(err), b.creditGain()
	}
	return n
}

// creditGain accounts for the part that was cut, and reports whether it counts as progress.
func (b *Body) creditGain() bool {
	gain, price := b.gap.next-b.partStart, int64(bytesPerCredit)
	if b.gap.asked.isRange {
		b.gap.rangeLength = b.gap.next - b.gap.asked.from
	} else { // the part began with all that the caller had
		price = max(price, (b.partStart-b.gap.first.span.start)/16)
	}
	b.creditUsed = min(max(b.creditUsed+1-gain/price, 0), maxCredit)
	b.partStart = b.gap.next
	return gain > 0 && b.creditUsed < maxCredit
}

func (b *Body) resume() error {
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
	resp, err := b.fetcher.Fetch(ctx, &b.gap)
	if err != nil {
		return err
	}
	if !b.swap(resp.Body, nil) {
		return http.ErrBodyReadAfterClose
	}
	b.cut = false
	return nil
}

// swap puts part, and cancel unless it is nil, in place of the last ones, which it ends.
// If the body is closed it ends the new ones instead, and returns false.
func (b *Body) swap(part io.ReadCloser, cancel context.CancelFunc) bool {
	b.mu.Lock()
	open := !b.closed
	if open {
		b.part, part = part, b.part
		if cancel != nil {
			b.cancel, cancel = cancel, b.cancel
		}
	}
	b.mu.Unlock()
	if cancel != nil {
		cancel()
	}
	_ = part.Close()
	return open
}

// Close ends the part being read, and any fetch.
func (b *Body) Close() error {
	b.mu.Lock()
	again, part, cancel := b.closed, b.part, b.cancel
	b.closed = true
	b.mu.Unlock()
	if again {
		return nil
	}
	if cancel != nil {
		cancel() // first, since Close alone does not end a Read of net/http's gzip reader
	}
	return part.Close()
}
