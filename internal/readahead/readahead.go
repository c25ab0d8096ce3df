// Package readahead reads the start of a response body into memory, and leaves the body whole.
package readahead

import (
	"io"
	"net/http"
	"slices"
	"sync"
)

// A Body gives what was read ahead, and then the rest. It is safe for concurrent use.
type Body struct {
	src io.ReadCloser

	mu      sync.Mutex
	idle    sync.Cond // signals that reading has become false
	reading bool      // a Read of src is in flight
	closed  bool
	buf     []byte // read from src and not yet by the caller
	err     error  // what follows buf
}

// Of makes the body of resp a Body, if it is not one already, and returns it.
func Of(resp *http.Response) *Body {
	b, ok := resp.Body.(*Body)
	if !ok {
		b = &Body{src: resp.Body}
		b.idle.L = &b.mu
		resp.Body = b
	}
	return b
}

// Fill reads until n bytes are held or the body ends. It returns at most n of the bytes held, which
// must not be changed, and the error that ended the body, if any has.
func (b *Body) Fill(n int64) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && int64(len(b.buf)) < n {
		if b.reading {
			b.idle.Wait()
			continue
		}
		held := len(b.buf)
		if held == cap(b.buf) {
			b.buf = slices.Grow(b.buf, max(held, 128))
		}
		if got := b.read(b.buf[held:min(int64(cap(b.buf)), n)]); !b.closed {
			b.buf = b.buf[:len(b.buf)+got] // Read may have taken from the front meanwhile
		}
	}
	return b.buf[:min(int64(len(b.buf)), n)], b.err
}

// read reads src once, with the lock let go.
func (b *Body) read(p []byte) int {
	b.reading = true
	b.mu.Unlock()
	n, err := b.src.Read(p)
	b.mu.Lock()
	b.reading = false
	b.idle.Broadcast()
	if b.err == nil {
		b.err = err
	}
	return n
}

func (b *Body) Read(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for len(b.buf) == 0 && b.reading && !b.closed {
		b.idle.Wait()
	}
	switch {
	case len(b.buf) > 0:
		n := copy(p, b.buf)
		b.buf = b.buf[n:]
		return n, nil
	case b.err != nil:
		return 0, b.err
	}
	n := b.read(p)
	return n, b.err
}

// Close closes the source, which ends a Read or Fill that is waiting for it.
func (b *Body) Close() error {
	b.mu.Lock()
	again := b.closed
	b.closed, b.buf, b.err = true, nil, http.ErrBodyReadAfterClose
	b.idle.Broadcast()
	b.mu.Unlock()
	if again {
		return nil
	}
	return b.src.Close()
}
