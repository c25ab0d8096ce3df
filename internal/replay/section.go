package replay

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"net/http"
	"os"
	"reflect"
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
	file       *os.File    // nil for the other kinds
	info       fs.FileInfo // of file, when the call began
	current    io.Closer   // the latest attempt's reader

	mu    sync.Mutex
	users int // open readers, and the call until Release
}

// newSection returns nil unless body is one of the types whose Read and ReadAt are known to agree.
// Having ReadAt is not enough: a type that embeds a file and encrypts in Read has it too.
func newSection(body io.ReadCloser, share bool) *section {
	s := &section{body: body, share: share, users: 1}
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
	if s.start, err = seeker.Seek(0, io.SeekCurrent); err != nil {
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
	body, err := s.open()
	if err != nil {
		return err
	}
	if s.current != nil {
		_ = s.current.Close()
	} else if s.file != nil {
		body = fileReader{body.(*sectionReader)}
	}
	req.Body, s.current = body, body
	if s.share {
		req.GetBody = s.open
	}
	return nil
}

func (s *section) open() (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users == 0 {
		return nil, http.ErrBodyReadAfterClose
	}
	s.users++
	return &sectionReader{s: s, off: s.start}, nil
}

func (s *section) Release() {
	s.mu.Lock()
	s.users--
	last := s.users == 0
	s.mu.Unlock()
	if last {
		_ = s.body.Close()
	}
}

type sectionReader struct {
	s      *section
	off    int64
	closed atomic.Bool
}

func (r *sectionReader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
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
	if !r.closed.Swap(true) {
		r.s.Release()
	}
	return nil
}

// A fileReader is the first attempt's reader of a file. It alone uses the file's own offset, and
// so net/http can hand it to sendfile.
type fileReader struct{ *sectionReader }

func (r fileReader) Read(p []byte) (int, error) {
	if r.closed.Load() {
		return 0, http.ErrBodyReadAfterClose
	}
	return r.s.note(r.s.file.Read(p))
}

func (r fileReader) SyscallConn() (syscall.RawConn, error) { return r.s.file.SyscallConn() }
