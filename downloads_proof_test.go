package retry_test

// These tests are of the proof that a later response continues a download.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// A drawnServer serves one file, in ways that may be wrong. It never names two files alike unless
// their bytes differ throughout, since nothing could show a change that lies in the missing part alone.
type drawnServer struct {
	validator string // how it names a version
	encoding  string // whether it compresses before or after it cuts out a range
	ranges    string // how it answers a Range
	terse     bool   // a 206 has only the headers that RFC 9110 requires
	chunked   bool
	changeAt  int   // the request from which on it has another file of the same size; zero for never
	cuts      []int // after how many bytes each response breaks off

	requests int
}

func drawServer(random *rand.Rand, size int) *drawnServer {
	s := &drawnServer{
		validator: pick(random, "strong", "unquoted", "weak", "empty", "nginx", "old time", "fresh time", "one time for all", "1980"),
		encoding:  pick(random, "none", "none", "before", "after", "not in ranges"),
		ranges:    pick(random, "true", "true", "ignored", "no If-Range", "200", "200 with no Content-Range", "from the start", "shifted", "short"),
		terse:     random.IntN(3) == 0, chunked: random.IntN(2) == 0, changeAt: pick(random, 0, 0, 2, 3),
	}
	for range 1 + random.IntN(3) {
		s.cuts = append(s.cuts, random.IntN(size+100))
	}
	return s
}

func (s *drawnServer) name(h http.Header, version int) {
	old := time.Now().Add(-time.Hour).Truncate(time.Hour).Add(time.Duration(version) * time.Second)
	etag, modified := "", old
	switch s.validator {
	case "strong":
		etag = fmt.Sprintf(`"v%d"`, version)
	case "unquoted":
		etag = fmt.Sprint("0x8D", version)
	case "weak":
		etag = `W/"v"`
	case "empty":
		etag = `""`
	case "nginx":
		etag = nginxTag(old, 1)
	case "fresh time":
		modified = time.Now()
	case "one time for all":
		modified = time.Date(1995, 1, 1, 0, 0, 0, 0, time.UTC)
	case "1980":
		modified = time.Date(1980, 1, 1, 0, 0, 1, 0, time.UTC)
	}
	if etag != "" {
		h.Set("ETag", etag)
	}
	h.Set("Last-Modified", modified.UTC().Format(http.TimeFormat))
	h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
}

// encoded stands for a compression: it starts with a header, and no byte stays as it was.
func encoded(plain []byte) []byte {
	out := []byte("zip:")
	for _, b := range plain {
		out = append(out, ^b)
	}
	return out
}

// answer returns the response to req for a file, with no cut.
func (s *drawnServer) answer(req *http.Request, file []byte, version int) (*http.Response, []byte) {
	resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Request: req}
	s.name(resp.Header, version)
	if s.encoding == "before" {
		file = encoded(file)
	}
	body, from := file, 0
	ifRange := req.Header.Get("If-Range")
	current := ifRange == "" || ifRange == resp.Header.Get("ETag") || ifRange == resp.Header.Get("Last-Modified")
	_, err := fmt.Sscanf(req.Header.Get("Range"), "bytes=%d-", &from)
	isRange := err == nil && from < len(file) && s.ranges != "ignored" && (current || s.ranges == "no If-Range")
	if isRange {
		resp.StatusCode, body = http.StatusPartialContent, file[from:]
		switch s.ranges {
		case "200", "200 with no Content-Range":
			resp.StatusCode = http.StatusOK
		case "from the start":
			body = file[:len(body)]
		case "shifted":
			body = file[max(from-7, 0):][:len(body)]
		case "short":
			body = body[:min(len(body), 6000)]
		}
		if s.ranges != "200 with no Content-Range" {
			resp.Header.Set("Content-Range", fmt.Sprintf("bytes %d-%d/%d", from, from+len(body)-1, len(file)))
		}
	}
	encodesNow := s.encoding == "after" || s.encoding == "not in ranges" && !isRange
	if encodesNow {
		body = encoded(body)
	}
	if encodesNow || s.encoding == "before" {
		resp.Header.Set("Content-Encoding", "br")
	}
	if s.terse && resp.StatusCode == http.StatusPartialContent {
		resp.Header.Del("Last-Modified")
		resp.Header.Del("Content-Encoding")
	}
	if resp.ContentLength = int64(len(body)); s.chunked {
		resp.ContentLength = -1
	}
	return resp, body
}

// serving returns a base that has the first of two files until it changes.
func (s *drawnServer) serving(files [2][]byte) baseFunc {
	return func(req *http.Request) (*http.Response, error) {
		s.requests++
		version := 0
		if s.changeAt > 0 && s.requests >= s.changeAt {
			version = 1
		}
		resp, body := s.answer(req, files[version], version)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		if s.requests <= len(s.cuts) {
			part := body[:min(len(body), s.cuts[s.requests-1])]
			resp.Body = io.NopCloser(io.MultiReader(bytes.NewReader(part), iotest.ErrReader(io.ErrUnexpectedEOF)))
		}
		return resp, nil
	}
}

func TestADownloadIsAPrefixOfTheFirstVersionOnDrawnServers(t *testing.T) {
	skipIfShort(t)
	const size, servers = 20_000, 5000
	both := []byte(noiseString(2 * size))
	files := [2][]byte{both[:size], both[size:]}
	failures := 0
	for seed := range uint64(servers) {
		s := drawServer(rand.New(rand.NewPCG(seed, 206)), size)
		synctest.Test(t, func(t *testing.T) {
			_, want := s.answer(request(t.Context(), "GET", someURL, nil), files[0], 0)
			r := get(t.Context(), retry.New(s.serving(files), fast), someURL)
			require.NoError(t, r.err)
			if r.readErr == nil && s.cuts[0] < len("zip:") && s.changeAt > 0 {
				return // the caller had no byte by which to tell the files apart
			}
			require.True(t, strings.HasPrefix(string(want), r.body), "seed %d: wrong bytes from %+v", seed, s)
			if r.readErr != nil {
				failures++
				require.NotZero(t, s.changeAt, "seed %d: a file that stays the same arrives from %+v: %v", seed, s, r.readErr)
				return
			}
			require.Len(t, r.body, len(want), "seed %d: a clean end too soon from %+v", seed, s)
		})
	}
	assert.Greater(t, failures, servers/10, "too few files changed for the test to mean much")
}

func TestA206NeedNotRepeatEveryHeader(t *testing.T) {
	file := []byte(noiseString(20_000))
	for name, s := range map[string]*drawnServer{
		"Last-Modified":    {validator: "old time"},
		"Content-Encoding": {validator: "strong", encoding: "before"},
	} {
		bubble(t, name, func(t *testing.T) {
			s.terse, s.cuts = true, []int{6000, 6000, 6000, 6000, 6000, 6000, 6000}
			_, want := s.answer(request(t.Context(), "GET", someURL, nil), file, 0)
			resp, err := retry.New(s.serving([2][]byte{file}), fast).RoundTrip(request(t.Context(), "GET", someURL, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			got := make([]byte, len(want))
			_, err = io.ReadFull(resp.Body, got)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		})
	}
}

func TestAnErrorAtTheLastByteReachesTheCaller(t *testing.T) {
	mismatch := errors.New("checksum mismatch")
	r := get(t.Context(), retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
		resp, _ := reply(200, "damaged", "ETag", `"v1"`)(req)
		resp.Body = io.NopCloser(io.MultiReader(resp.Body, iotest.ErrReader(mismatch)))
		return resp, nil
	})), someURL)
	require.ErrorIs(t, r.readErr, mismatch)
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }
