// Package replay gives each attempt its own reader of one request body.
//
// A reader is never shared or rewound, since net/http may still be reading the last attempt's
// after RoundTrip has returned.
package replay

import (
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
)

// ErrReaderClosed is what a reader gives once it is closed. net/http meets it when an HTTP/2
// connection dies before the request is written: it closes the body, and then tries to send it again.
var ErrReaderClosed = fmt.Errorf("%w (this attempt's copy)", http.ErrBodyReadAfterClose)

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

// New takes over the body of req, which has no GetBody. Of a body that can only be read once, it
// keeps up to limit bytes. If share is set, a body that can be read in place also gets a GetBody,
// for the transports below.
func New(req *http.Request, limit int64, share bool) Source {
	if s := newSection(req.Body, share); s != nil {
		return s
	}
	return newStream(req, limit)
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
