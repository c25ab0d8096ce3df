package replay

import (
	"errors"
	"io"
	"net/http"
)

// FromGetBody returns the Source for the retries of a request that has GetBody.
// The first attempt needs none: it sends the request as it is.
func FromGetBody() Source { return &getBody{} }

type getBody struct{ failure }

func (*getBody) Reserve() bool { return true }
func (*getBody) Release()      {}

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
		req.Body = &notingReader{body, &s.failure}
	}
	return nil
}

type notingReader struct {
	io.ReadCloser
	failure *failure
}

func (r *notingReader) Read(p []byte) (int, error) { return r.failure.note(r.ReadCloser.Read(p)) }
