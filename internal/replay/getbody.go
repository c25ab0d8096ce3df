package replay

import (
	"errors"
	"io"
	"net/http"
	"sync/atomic"
)

// FromGetBody returns the Source for the retries of a request that has GetBody.
// The first attempt needs none: it sends the request as it is.
func FromGetBody() Source { return &getBody{} }

type getBody struct {
	failure
	current *getBodyReader
}

func (*getBody) Reserve() bool { return true }
func (*getBody) Release()      {}

func (s *getBody) CloseReaders() {
	if s.current != nil {
		_ = s.current.Close()
	}
}

func (s *getBody) Attach(req *http.Request) error {
	body, err := req.GetBody()
	switch {
	case err != nil:
		return err
	case body == nil:
		return errors.New("retry: GetBody returned no body")
	case body == http.NoBody:
		req.Body = body
	default:
		s.current = &getBodyReader{src: body, failure: &s.failure}
		req.Body = s.current
	}
	return nil
}

// A getBodyReader notes the errors of the caller's reader, and closes it only once.
type getBodyReader struct {
	src     io.ReadCloser
	failure *failure
	closed  atomic.Bool
}

func (r *getBodyReader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, ErrReaderClosed
	}
	n, err := r.src.Read(p)
	if err != nil && r.closed.Load() { // the Close may have caused it, so the caller is not to blame
		return n, ErrReaderClosed
	}
	return r.failure.note(n, err)
}

func (r *getBodyReader) Close() error {
	if r.closed.Swap(true) {
		return nil
	}
	return r.src.Close()
}
