package replay

import (
	"errors"
	"hash/maphash"
	"io"
)

var errDiffers = errors.New("retry: the request body gave other bytes after a Seek to its start")

// A rewinder reads a body that can Seek, and checks that each pass gives the bytes of the passes
// before. They may not: a wrapper that encrypts in Read can have a Seek that only moves its file.
type rewinder struct {
	io.ReadCloser
	seeker io.Seeker
	start  int64

	hash maphash.Hash // of this pass
	read int64

	// The furthest that a pass has got, the hash of the bytes up to there, and whether they were all.
	known    int64
	knownSum uint64
	knownEnd bool
}

// newRewinder returns nil unless body can Seek. A pipe has the method, but it fails.
func newRewinder(body io.ReadCloser) *rewinder {
	seeker, ok := unwrap(body).(io.Seeker)
	if !ok {
		return nil
	}
	start, err := seeker.Seek(0, io.SeekCurrent)
	if err != nil {
		return nil
	}
	return &rewinder{ReadCloser: body, seeker: seeker, start: start}
}

// rewind starts another pass. No Read may be in flight.
func (r *rewinder) rewind() error {
	if r.read > r.known {
		r.known, r.knownSum = r.read, r.hash.Sum64()
	}
	r.read = 0
	r.hash.Reset()
	_, err := r.seeker.Seek(r.start, io.SeekStart)
	return err
}

// Read withholds the last of the known bytes if they differ, so that the server has no whole request.
func (r *rewinder) Read(p []byte) (int, error) {
	repeating := r.read < r.known
	if repeating {
		p = p[:min(int64(len(p)), r.known-r.read)]
	}
	n, err := r.ReadCloser.Read(p)
	_, _ = r.hash.Write(p[:n])
	r.read += int64(n)
	ended := err == io.EOF
	switch {
	case repeating && r.read == r.known && r.hash.Sum64() != r.knownSum,
		ended && r.read < r.known,
		r.knownEnd && r.read > r.known:
		return 0, errDiffers
	}
	if ended {
		r.known, r.knownSum, r.knownEnd = r.read, r.hash.Sum64(), true
	}
	return n, err
}
