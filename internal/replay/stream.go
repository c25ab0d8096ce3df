package replay

import (
	"context"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
)

// A stream is a body that can be read only once. It keeps what passes, and reads nothing that a
// reader has not asked for.
type stream struct {
	src   io.ReadCloser
	limit int64
	// The caller may write to its trailer until the body ends, so attempts get copies.
	trailer, declared http.Header

	mu       sync.Mutex
	changed  sync.Cond
	current  *streamReader
	kept     []byte
	err      error // what follows kept
	reading  bool  // a Read of src is in flight
	reserved bool  // a retry is planned, so no more is read until then
	final    bool  // no retry can follow
	closed   bool
}

// spares holds the buffers of finished streams. Touching a fresh mebibyte would show in the time of a
// fast upload.
var spares = sync.Pool{New: func() any { return new([]byte) }}

const maxSpare = 2 << 20

// forget drops what was kept.
func (s *stream) forget() {
	if size := cap(s.kept); !s.reading && 0 < size && size <= maxSpare {
		spares.Put(new(s.kept[:0]))
	}
	s.kept = nil
}

func newStream(req *http.Request, limit int64) *stream {
	s := &stream{src: req.Body, limit: limit, trailer: req.Trailer, declared: req.Trailer.Clone()}
	s.changed.L = &s.mu
	return s
}

func (s *stream) Attach(req *http.Request) error {
	if s.current != nil {
		_ = s.current.Close()
	}
	if err := s.Err(); err != nil {
		return err
	}
	r := &streamReader{s: s, trailer: s.declared.Clone()}
	req.Body, req.Trailer = r, r.trailer
	s.mu.Lock()
	defer s.mu.Unlock()
	s.current, s.reserved = r, false
	// Over HTTP/1.1 a canceled RoundTrip waits for a blocked Read to return.
	r.unwatch = context.AfterFunc(req.Context(), func() { _ = r.Close() })
	return nil
}

func (s *stream) Reserve() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reserved = s.reserved || !s.final && int64(len(s.kept)) <= s.limit
	return s.reserved
}

func (s *stream) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		return nil
	}
	return s.err
}

func (s *stream) Release() {
	s.mu.Lock()
	s.final, s.reserved = true, false
	s.unlockAndTidy()
}

// unlockAndTidy wakes the reader, and closes the source if nobody can need it again.
func (s *stream) unlockAndTidy() {
	done := s.final && !s.closed && (s.current == nil || s.current.closed)
	if done {
		s.closed = true
		s.forget()
	}
	reading := s.reading
	s.changed.Broadcast()
	s.mu.Unlock()
	switch {
	case done && reading:
		go s.src.Close() // a server's request body does not close until its Read returns
	case done:
		_ = s.src.Close()
	}
}

// room returns up to n bytes of the spare capacity of kept, which it makes if there is none.
func (s *stream) room(n int) []byte {
	if s.kept == nil {
		s.kept = *spares.Get().(*[]byte)
	}
	size := len(s.kept)
	if size == cap(s.kept) { // the last step goes just past the limit, to see whether the stream does
		s.kept = slices.Grow(s.kept, int(min(3*int64(size), s.limit-int64(size)))+4<<10)
	}
	return s.kept[size:min(size+n, cap(s.kept))]
}

// fill reads the source once, into room. It has its own goroutine, so that the
// reader who asked can be closed meanwhile; the bytes then go to the next one.
func (s *stream) fill(room []byte) {
	n, err := s.src.Read(room)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.kept, s.err = s.kept[:len(s.kept)+n], err
	}
	s.reading = false
	s.changed.Broadcast()
}

type streamReader struct {
	s       *stream
	off     int // in s.kept
	closed  bool
	trailer http.Header
	unwatch func() bool
}

func (r *streamReader) Read(p []byte) (int, error) {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(p) > 0 {
		switch size := len(s.kept); {
		case r.closed:
			return 0, http.ErrBodyReadAfterClose
		case r.off < size:
			n := copy(p, s.kept[r.off:])
			r.off += n
			return n, nil
		case s.err != nil:
			if s.err == io.EOF && r.trailer != nil { //nolint:errorlint // only a bare EOF is a clean end
				maps.Copy(r.trailer, s.trailer)
			}
			return 0, s.err
		case s.reading || s.reserved:
			s.changed.Wait()
		case !s.final && int64(size) <= s.limit:
			s.reading = true
			go s.fill(s.room(len(p)))
		default:
			if n := r.readThrough(p); n > 0 {
				return n, nil
			}
		}
	}
	return 0, nil
}

// readThrough reads the source with no copy, once nothing need be kept. Closing the reader then
// closes the source, as it would without us.
func (r *streamReader) readThrough(p []byte) int {
	s := r.s
	s.forget()
	s.final, s.reading, r.off = true, true, 0
	s.mu.Unlock()
	n, err := s.src.Read(p)
	s.mu.Lock()
	s.reading = false
	if !s.closed { // else the error is of our making
		s.err = err
	}
	return n
}

func (r *streamReader) Close() error {
	r.s.mu.Lock()
	r.closed = true
	r.unwatch()
	r.s.unlockAndTidy()
	return nil
}
