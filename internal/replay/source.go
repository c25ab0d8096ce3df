// Package replay gives each attempt its own reader of one request body.
//
// A reader is never shared, since net/http may still be reading the last attempt's after RoundTrip
// has returned. For the same reason, the caller's body is rewound only when no Read is in flight.
package replay

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/retry/retry/internal/neterr"
)

// ErrReaderClosed is what a reader gives once it is closed. net/http meets it when an HTTP/2
// connection dies before the request is written: it closes the body, and then tries to send it again.
var ErrReaderClosed error = &neterr.Dropped{Err: fmt.Errorf("%w (this attempt's copy)", http.ErrBodyReadAfterClose)}

// A Source is a request body that can be read more than once. One goroutine calls its methods.
type Source interface {
	// Attach gives req, an attempt's own copy of the request, a reader at the body's start.
	// The first attempt's aside, it must follow a Reserve that returned true.
	Attach(req *http.Request) error
	// Reserve reports whether the body can be replayed, and keeps it so where it can.
	Reserve() bool
	// Err returns the error, if any, that reading the caller's body gave.
	Err() error
	// CloseReaders closes every reader that is open, for when nobody else is sure to.
	CloseReaders()
	// Release says that no attempt will follow. The caller's body is closed with its last reader.
	Release()
}

// Needs says what a call wants of its body.
type Needs struct {
	Replay bool  // a retry may follow
	Buffer int64 // how much to keep for that, of a body that cannot be read in place
	Share  bool  // a body that can be read in place gets a GetBody, for the transports below
}

// New takes over the body of req, which has no GetBody.
func New(req *http.Request, needs Needs) Source {
	if s := newSection(req.Body, needs.Share); s != nil {
		return s
	}
	s := newStream(req)
	if needs.Replay {
		s.limit = needs.Buffer
		s.rewinder = newRewinder(req.Body)
		if s.rewinder != nil {
			s.src = s.rewinder
		}
	}
	return s
}

// Seeks reports whether s, which may be nil, replays its body by a Seek. The readers that it gives
// out cannot Seek, so no transport below can do the same.
func Seeks(s Source) bool {
	stream, ok := s.(*stream)
	return ok && stream.rewinder != nil
}

// failure keeps the first read error of a body.
type failure struct{ first atomic.Pointer[error] }

func (f *failure) note(n int, err error) (int, error) {
	if err != nil && err != io.EOF { //nolint:errorlint // only a bare EOF is a clean end
		f.first.CompareAndSwap(nil, new(err))
	}
	return n, err
}

func (f *failure) Err() error {
	if err := f.first.Load(); err != nil {
		return *err
	}
	return nil
}
