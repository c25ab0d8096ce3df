package replay

import (
	"context"
	"io"
	"maps"
	"net/http"
	"sync"
)

// A stream is a body that can only be read in order. It keeps what passes, up to a limit, and reads
// nothing that a reader has not asked for. Past the limit it can be replayed only if it can Seek.
type stream struct {
	src      io.ReadCloser
	limit    int64
	rewinder *rewinder // the same as src, or nil if that cannot Seek
	// The caller may write to its trailer until the body ends, so attempts get copies.
	trailer, declared http.Header

	mu       sync.Mutex
	changed  sync.Cond
	current  *streamReader
	kept     blocks
	err      error // what follows kept
	reading  bool  // a Read of src is in flight
	reserved bool  // a retry is planned, so no more is read until then
	final    bool  // no retry can follow
	closed   bool

	pastLimit  bool // nothing is kept any more
	mustRewind bool // as soon as no Read is in flight
}

// forget drops what was kept.
func (s *stream) forget() {
	if !s.reading { // a Read in flight still writes to the last block
		s.kept.recycle()
	}
	s.kept = blocks{}
}

func newStream(req *http.Request) *stream {
	s := &stream{src: req.Body, trailer: req.Trailer, declared: req.Trailer.Clone()}
	s.changed.L = &s.mu
	return s
}

func (s *stream) CloseReaders() {
	if s.current != nil {
		_ = s.current.Close()
	}
}

func (s *stream) Attach(req *http.Request) error {
	s.CloseReaders()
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
	if s.pastLimit && !s.final {
		s.current.overtaken, s.mustRewind = true, true
	}
	if s.mustRewind && !s.reading && s.rewind() != nil {
		s.final, s.reserved = true, false
		s.changed.Broadcast()
	}
	s.reserved = s.reserved || !s.final && (int64(s.kept.size) <= s.limit || s.rewinder != nil)
	return s.reserved
}

// rewind puts the source back at its start.
func (s *stream) rewind() error {
	s.forget()
	s.pastLimit, s.mustRewind = false, false
	if s.err == io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		s.err = nil
	}
	return s.rewinder.rewind()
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

// fill reads the source once, into room. It has its own goroutine, so that the
// reader who asked can be closed meanwhile; the bytes then go to the next one.
func (s *stream) fill(room []byte) {
	n, err := s.src.Read(room)
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.closed {
		s.kept.size += n
		s.err = err
	}
	s.reading = false
	s.changed.Broadcast()
}

type streamReader struct {
	s         *stream
	off       int // in s.kept
	closed    bool
	overtaken bool // the source is rewound for the next reader, so this one cannot go on
	trailer   http.Header
	unwatch   func() bool
}

func (r *streamReader) Read(p []byte) (int, error) {
	s := r.s
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(p) > 0 {
		switch {
		case r.closed, r.overtaken && !s.reserved:
			return 0, ErrReaderClosed
		case r.overtaken, s.mustRewind && s.reading:
			s.changed.Wait()
		case s.mustRewind:
			if err := s.rewind(); err != nil {
				s.err = err
			}
		case r.off < s.kept.size:
			n := s.kept.copyTo(p, r.off)
			r.off += n
			return n, nil
		case s.err != nil:
			if s.err == io.EOF && r.trailer != nil { //nolint:errorlint // only a bare EOF is a clean end
				maps.Copy(r.trailer, s.trailer)
			}
			return 0, s.err
		case s.reading || s.reserved:
			s.changed.Wait()
		case !s.final && !s.pastLimit && int64(s.kept.size) <= s.limit:
			s.reading = true
			go s.fill(s.kept.room(len(p)))
		default:
			if n := r.readThrough(p); n > 0 {
				return n, nil
			}
		}
	}
	return 0, nil
}

// readThrough reads the source with no copy, once nothing need be kept. Unless the source can Seek,
// no retry can follow, and closing the reader then closes the source, as it would without us.
func (r *streamReader) readThrough(p []byte) int {
	s := r.s
	s.forget()
	s.final = s.final || s.rewinder == nil
	s.pastLimit, s.reading, r.off = true, true, 0
	s.mu.Unlock()
	n, err := s.src.Read(p)
	s.mu.Lock()
	s.reading = false
	if !s.closed { // our own Close may have caused the error, and then the caller is not to blame
		s.err = err
	}
	s.changed.Broadcast()
	return n
}

func (r *streamReader) Close() error {
	r.s.mu.Lock()
	r.closed = true
	r.unwatch()
	r.s.unlockAndTidy()
	return nil
}
