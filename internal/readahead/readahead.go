// Package readahead reads the start of a response body into memory, and leaves the body whole.
package readahead

import (
	"errors"
	"io"
	"net/http"
	"sync"
	"time"
)

var errDropped = errors.New("retry: the rest of this response was dropped during a wait, to free its connection")

// mostAtOnce is the most room that is made on the word of a Content-Length.
const mostAtOnce = 2 << 20

// A Body gives what was read ahead, and then the rest. It is safe for concurrent use.
type Body struct {
	src    io.ReadCloser
	length int64 // the response's ContentLength

	mu           sync.Mutex
	idle         sync.Cond // signals that reading has become false, or that src was closed
	reading      bool      // a Read of src is in flight
	closed       bool      // src is
	buf          []byte    // read from src and not yet by the caller
	err          error     // what follows buf
	interrupt    func()    // see SetInterrupt
	peekDeadline time.Time
}

// Of makes the body of resp a Body, if it is not one already, and returns it.
func Of(resp *http.Response) *Body {
	b, ok := resp.Body.(*Body)
	if !ok {
		b = &Body{src: resp.Body, length: resp.ContentLength}
		b.idle.L = &b.mu
		resp.Body = b
	}
	return b
}

// Fill reads until n bytes are held or the body ends. It returns at most n of the bytes held, which
// must not be changed, and the error that ended the body, if any has.
func (b *Body) Fill(n int64) ([]byte, error) { return b.fill(n, n) }

// FillSome is like Fill, but waits only for the first of the n bytes.
func (b *Body) FillSome(n int64) ([]byte, error) { return b.fill(1, n) }

func (b *Body) fill(atLeast, n int64) ([]byte, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.err == nil && int64(len(b.buf)) < atLeast {
		if b.reading {
			b.idle.Wait()
			continue
		}
		held := len(b.buf)
		if held == cap(b.buf) {
			expected := min(min(b.length, mostAtOnce)+1, n) // one more, to meet the end
			b.buf = append(make([]byte, 0, max(int(expected), 2*held, 128)), b.buf...)
		}
		if got := b.read(b.buf[held:min(int64(cap(b.buf)), n)]); !b.closed {
			b.buf = b.buf[:len(b.buf)+got] // Read may have taken from the front meanwhile
		}
	}
	return b.buf[:min(int64(len(b.buf)), n)], b.err
}

// StartFill runs Fill on another goroutine, and closes the channel when that is over.
// Closing the Body ends it.
func (b *Body) StartFill(n int64) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		_, _ = b.Fill(n)
	}()
	return done
}

// HasEnded reports whether the source has been read to its end, or has failed.
func (b *Body) HasEnded() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.err != nil
}

// Peek is like Fill, but once the peek deadline has passed it returns what it has.
func (b *Body) Peek(n int64) []byte {
	b.mu.Lock()
	deadline := b.peekDeadline
	b.mu.Unlock()
	if deadline.IsZero() {
		start, _ := b.Fill(n)
		return start
	}
	select {
	case <-b.StartFill(n):
	case <-time.After(time.Until(deadline)):
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf[:min(int64(len(b.buf)), n)]
}

// SetPeekDeadline sets the deadline for Peek. Zero means none.
func (b *Body) SetPeekDeadline(deadline time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.peekDeadline = deadline
}

// SetInterrupt gives a way to end a Read of the source, for a source whose Close does not.
func (b *Body) SetInterrupt(interrupt func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.interrupt = interrupt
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

// DropRest closes the source, unless it has been read to its end. What was read ahead stays
// readable, and an error follows it.
func (b *Body) DropRest() {
	b.mu.Lock()
	if b.err != nil {
		b.mu.Unlock()
		return
	}
	b.err = errDropped
	_ = b.unlockAndCloseSource()
}

// Close closes the source. It never waits for a Read.
func (b *Body) Close() error {
	b.mu.Lock()
	b.buf, b.err = nil, http.ErrBodyReadAfterClose
	return b.unlockAndCloseSource()
}

func (b *Body) unlockAndCloseSource() error {
	again, reading, interrupt := b.closed, b.reading, b.interrupt
	b.closed = true
	b.idle.Broadcast()
	b.mu.Unlock()
	switch {
	case again:
		return nil
	case !reading:
		return b.src.Close()
	case interrupt != nil:
		interrupt()
	}
	go b.src.Close() // it may wait for the Read, and that for a server that has gone silent
	return nil
}
