package replay

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
)

var errChanged = errors.New("retry: the request body's file changed during the call")

// A section is a body that is read in place, by offset.
type section struct {
	failure
	body       io.Closer
	at         io.ReaderAt
	start, end int64
	share      bool
	file       *os.File       // nil for the other kinds
	info       fs.FileInfo    // of file, when the call began
	current    *sectionReader // the latest attempt's reader

	mu       sync.Mutex
	readers  []*sectionReader // those that are open
	newest   *sectionReader
	released bool
}

// newSection returns nil unless body is one of the types whose Read and ReadAt are known to agree.
// Having ReadAt is not enough: a type that embeds a file and encrypts in Read has it too.
func newSection(body io.ReadCloser, share bool) *section {
	s := &section{body: body, share: share}
	var seeker io.Seeker
	switch r := unwrap(body).(type) {
	case *bytes.Reader:
		s.at, seeker, s.end = r, r, r.Size()
	case *strings.Reader:
		s.at, seeker, s.end = r, r, r.Size()
	case *io.SectionReader:
		s.at, seeker, s.end = r, r, r.Size()
	case *os.File:
		info, err := r.Stat()
		if err != nil || !info.Mode().IsRegular() || info.Size() == 0 { // files in /proc claim to be empty
			return nil
		}
		s.at, seeker, s.end, s.file, s.info = r, r, info.Size(), r, info
	default:
		return nil
	}
	var err error
	s.start, err = seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return s
}

// io.NopCloser returns one of two types, and has no way to ask what is inside.
var nopClosers = [...]reflect.Type{reflect.TypeOf(io.NopCloser(nil)), reflect.TypeOf(io.NopCloser(&bytes.Reader{}))}

func unwrap(r io.Reader) io.Reader {
	if t := reflect.TypeOf(r); t == nopClosers[0] || t == nopClosers[1] {
		inner, _ := reflect.TypeAssert[io.Reader](reflect.ValueOf(r).Field(0))
		return unwrap(inner)
	}
	return r
}

func (s *section) Reserve() bool {
	if s.file == nil {
		return true
	}
	info, err := s.file.Stat()
	return err == nil && info.Size() == s.info.Size() && info.ModTime().Equal(s.info.ModTime())
}

func (s *section) Attach(req *http.Request) error {
	first := s.current == nil
	s.CloseReaders()
	reader, err := s.open()
	if err != nil {
		return err
	}
	req.Body, s.current = reader, reader
	if first && s.file != nil {
		req.Body = fileReader{reader}
	}
	if s.share {
		req.GetBody = s.getBody
	}
	return nil
}

func (s *section) getBody() (io.ReadCloser, error) {
	reader, err := s.open()
	if err != nil {
		return nil, err
	}
	return reader, nil
}

func (s *section) open() (*sectionReader, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.released && len(s.readers) == 0 {
		return nil, ErrReaderClosed
	}
	r := &sectionReader{s: s, off: s.start}
	s.readers, s.newest = append(s.readers, r), r
	return r, nil
}

func (s *section) CloseReaders() {
	s.closeWhere(func(*sectionReader) bool { return true })
}

// Release also closes the readers that net/http has dropped: after a GOAWAY it may call GetBody,
// find no connection, and call GetBody again. Only the newest of those can be in use.
func (s *section) Release() {
	s.mu.Lock()
	s.released = true
	unused := len(s.readers) == 0
	s.mu.Unlock()
	if unused {
		_ = s.body.Close()
		return
	}
	s.closeWhere(func(r *sectionReader) bool {
		return !r.started.Load() && r != s.current && r != s.newest
	})
}

// closeWhere closes the readers that match, and the caller's body if nobody can need it again.
func (s *section) closeWhere(matches func(*sectionReader) bool) {
	s.mu.Lock()
	wasInUse := len(s.readers) > 0
	for _, r := range s.readers {
		r.closed.Store(matches(r))
	}
	s.readers = slices.DeleteFunc(s.readers, func(r *sectionReader) bool { return r.closed.Load() })
	last := s.released && wasInUse && len(s.readers) == 0
	s.mu.Unlock()
	if last {
		_ = s.body.Close()
	}
}

type sectionReader struct {
	s               *section
	off             int64
	started, closed atomic.Bool
}

func (r *sectionReader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, ErrReaderClosed
	}
	r.started.Store(true)
	if r.off >= r.s.end {
		return 0, io.EOF
	}
	n, err := r.s.at.ReadAt(p[:min(int64(len(p)), r.s.end-r.off)], r.off)
	r.off += int64(n)
	// Withholding the last bytes keeps the server from taking a mix of two versions for the file.
	if (r.off == r.s.end || err == io.EOF) && !r.s.Reserve() {
		n, err = 0, errChanged
	}
	return r.s.note(n, err)
}

func (r *sectionReader) Close() error {
	r.s.closeWhere(func(open *sectionReader) bool { return open == r })
	return nil
}

// A fileReader is the first attempt's reader of a file. It alone uses the file's own offset, and
// so net/http can hand it to sendfile.
type fileReader struct{ *sectionReader }

func (r fileReader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, ErrReaderClosed
	}
	return r.s.note(r.s.file.Read(p))
}

func (r fileReader) SyscallConn() (syscall.RawConn, error) { return r.s.file.SyscallConn() }
