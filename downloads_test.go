package retry_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// file serves content with ranges, as net/http does it.
func file(content, etag string) http.Handler {
	return handle(func(w http.ResponseWriter, r *http.Request) {
		if etag != "" {
			w.Header().Set("ETag", etag)
		}
		http.ServeContent(w, r, "", time.Unix(1, 0), strings.NewReader(content))
	})
}

// without hides a request header from h.
func without(name string, h http.Handler) http.Handler {
	return handle(func(w http.ResponseWriter, r *http.Request) {
		r.Header.Del(name)
		h.ServeHTTP(w, r)
	})
}

// chunked answers with no Content-Length. The header is pairs of name and value.
func chunked(code int, body string, header ...string) http.Handler {
	return handle(func(w http.ResponseWriter, _ *http.Request) {
		for pair := range slices.Chunk(header, 2) {
			w.Header().Set(pair[0], pair[1])
		}
		w.WriteHeader(code)
		flush(w, "")
		flush(w, body)
	})
}

func requireWhole(t require.TestingT, want string, r result) {
	require.NoError(t, r.err)
	require.NoError(t, r.readErr)
	require.Equal(t, hashOf(strings.NewReader(want)), hashOf(strings.NewReader(r.body)), "%d bytes of %d", len(r.body), len(want))
}

func TestADownloadCutTenTimesArrivesWhole(t *testing.T) {
	content := noiseString(1_050_000)
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, stacked := range []bool{false, true} {
			server, seen := serve(t, p, retrytest.Cut(100_000, file(content, `"v1"`))), events{}
			rt := retry.New(server.base, fast, retry.WithMaxAttempts(2), seen.option())
			if stacked {
				rt = retry.New(middleware(rt))
			}
			r := get(t.Context(), rt, server.URL)
			requireWhole(t, content, r)
			r.requireOK(t, 1)
			assert.Len(t, server.Requests(), 11)
			assert.Equal(t, append(slices.Repeat([]retry.Decision{retry.Done, retry.Resuming}, 10), retry.Done), seen.decisions())
		}
	})
}

func TestCutsAtRandomOffsets(t *testing.T) {
	content := noiseString(50_000)
	eachProtocol(t, func(t *testing.T, p protocol) {
		var cuts atomic.Pointer[[]int64]
		server := serve(t, p, handle(func(w http.ResponseWriter, r *http.Request) {
			h := file(content, `"v1"`)
			if left := *cuts.Load(); len(left) > 0 {
				h = retrytest.Cut(left[0], h)
				cuts.Store(new(left[1:]))
			}
			h.ServeHTTP(w, r)
		}))
		rt := retry.New(server.base, fast, retry.WithoutBudget())
		rapid.Check(t, func(t *rapid.T) {
			cuts.Store(new(rapid.SliceOfN(rapid.Int64Range(0, 50_000), 0, 5).Draw(t, "cuts")))
			from := rapid.IntRange(0, len(content)-1).Draw(t, "from")
			to := rapid.IntRange(from, len(content)-1).Draw(t, "to")
			req, want := request(t.Context(), "GET", server.URL, nil), content
			switch rapid.IntRange(0, 3).Draw(t, "range") {
			case 1:
				req.Header["Range"], want = []string{fmt.Sprintf("bytes=%d-%d", from, to)}, content[from:to+1]
			case 2:
				req.Header["range"], want = []string{fmt.Sprintf("bytes=%d-", from)}, content[from:]
			case 3:
				req.Header["Range"], want = []string{fmt.Sprintf("bytes=-%d", len(content)-from)}, content[from:]
			}
			requireWhole(t, want, do(rt, req))
		})
	})
}

func TestADownloadIsNeverSpliced(t *testing.T) {
	const content, other = "0123456789", "abcdefghij"
	good := file(content, `"v1"`)
	part := func(contentRange, body string, header ...string) http.Handler {
		return chunked(206, body, append([]string{"ETag", `"v1"`, "Content-Range", contentRange}, header...)...)
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, tc := range map[string]struct {
			first, then http.Handler
			requests    int
			why         string
		}{
			"changed file":           {good, file(other, `"v2"`), 2, "the file has changed"},
			"If-Range ignored":       {good, without("If-Range", file(other, `"v2"`)), 2, "the file has changed"},
			"validator now weak":     {good, without("If-Range", file(other, `W/"v1"`)), 2, "the file has changed"},
			"validator now missing":  {good, chunked(200, other), 3, "no longer names"},
			"a range of other bytes": {good, part("bytes 0-9/10", other), 3, "the file has changed"},
			"later range":            {good, part("bytes 5-9/10", "fghij"), 3, "another range"},
			"range with no overlap":  {good, part("bytes 4-9/10", "efghij"), 3, "another range"},
			"other total":            {good, part("bytes 0-9/11", "0123efghij"), 3, "another length"},
			"past the end":           {good, part("bytes 0-10/*", "0123efghijk"), 3, "another range"},
			"past the total":         {good, part("bytes 0-10/10", "0123efghijk"), 3, "another length"},
			"other unit":             {good, part("items 0-9/10", "0123efghij"), 3, "another length"},
			"no Content-Range":       {good, part("", "0123efghij"), 3, "another length"},
			"other length":           {good, part("bytes 0-9/10", "0123efghi", "Content-Length", "9"), 3, "another length"},
			"longer than its range":  {good, part("bytes 0-9/10", "0123efghijk"), 2, "longer than its Content-Range"},
			"other encoding":         {good, part("bytes 0-9/10", "0123efghij", "Content-Encoding", "br"), 3, "or encoding"},
			"a 200 that is a range":  {good, chunked(200, "0123efg", "ETag", `"v1"`, "Content-Range", "bytes 3-9/10"), 3, "another length"},
			"an empty ETag":          {served(content, time.Unix(8e8, 0), "ETag", `""`), served("0123efghij", time.Unix(9e8, 0), "ETag", `""`), 2, "the file has changed"},
			"weak, with a new time":  {file(content, `W/"v1"`), served("0123efghij", time.Unix(9e8, 0), "ETag", `W/"v1"`), 2, "the file has changed"},
			"416 for a shorter file": {chunked(200, content, "ETag", `"v1"`), chunked(416, "", "Content-Range", "bytes */3"), 3, "status 416"},
			"gone":                   {good, retrytest.Status(404), 2, "status 404"},
			"forbidden":              {good, retrytest.Status(403), 3, "status 403"},
			"redirected":             {good, http.RedirectHandler("/", http.StatusFound), 2, "status 302"},
			"same weak validator":    {file(content, `W/"v1"`), file(other, `W/"v1"`), 2, "the file has changed"},
			"no validator":           {chunked(200, content), nil, 1, ""},
			"trailers":               {chunked(200, content, "ETag", `"v1"`, "Trailer", "Sum"), nil, 1, ""},
			"events":                 {chunked(200, content, "ETag", `W/"v1"`, "Content-Type", "Text/Event-Stream"), nil, 1, ""},
			"events, strong ETag":    {chunked(200, content, "ETag", `"v1"`, "Content-Type", "text/event-stream"), good, 1, ""},
		} {
			t.Run(name, func(t *testing.T) {
				server, seen := serve(t, p, retrytest.Cut(4, tc.first), tc.then), events{}
				r := get(t.Context(), retry.New(server.base, fast, seen.option()), server.URL)
				require.NoError(t, r.err)
				assert.Equal(t, content[:4], r.body)
				assert.Regexp(t, `^unexpected EOF|^stream error`, r.readErr, "the original error")
				require.ErrorContains(t, r.readErr, tc.why)
				assert.Len(t, server.Requests(), tc.requests)
				if last := seen[len(seen)-1]; last.Decision == retry.Final {
					require.ErrorContains(t, last.Err, tc.why)
				}
			})
		}
	})
}

func TestContinuationsThatAreAccepted(t *testing.T) {
	const content = "0123456789"
	good := file(content, `"v1"`)
	for name, steps := range map[string][]http.Handler{
		"after transient failures": {retrytest.Cut(4, good), retrytest.Throttle(503, 9*time.Second), retrytest.Reset(), retrytest.Cut(0, good), good},
		"of an unknown length":     {retrytest.Cut(4, chunked(200, content, "ETag", `"v1"`)), retrytest.Cut(2, good), good},
		"shorter than asked for":   {retrytest.Cut(4, good), chunked(206, "012345", "ETag", `"v1"`, "Content-Range", "bytes 0-5/10"), good},
		"with no total":            {retrytest.Cut(4, good), chunked(206, content, "ETag", `"v1"`, "Content-Range", "bytes 0-9/*")},
		"with no total or length":  {retrytest.Cut(4, chunked(200, content, "ETag", `"v1"`)), chunked(206, "012345", "ETag", `"v1"`, "Content-Range", "bytes 0-5/*"), good},
		"with the range ignored":   {retrytest.Cut(4, good), without("Range", good)},
		"with the range refused":   {retrytest.Cut(4, good), retrytest.Status(403), good},
		"spelled otherwise":        {retrytest.Cut(4, good), chunked(206, content, "ETag", `"v1"`, "Content-Range", "Bytes  0-9 / 10", "Content-Encoding", "Identity")},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, steps...)
			requireWhole(t, content, get(t.Context(), retry.New(server.Transport()), server.URL))
			require.Len(t, server.Requests(), len(steps))
			wantRange := "bytes=0-9"
			if name == "of an unknown length" || name == "with no total or length" {
				wantRange = "bytes=0-"
			}
			assert.Equal(t, wantRange, server.Requests()[1].Header.Get("Range"))
			assert.Equal(t, `"v1"`, server.Requests()[1].Header.Get("If-Range"))
		})
	}
}

func TestWhenAResumeGivesUp(t *testing.T) {
	good := file("0123456789", `"v1"`)
	for name, tc := range map[string]struct {
		then     http.Handler
		opt      retry.CallOption
		requests int
		want     retry.Decision
	}{
		"no progress":   {retrytest.Cut(0, good), nil, 6, retry.AttemptsUsed},
		"server down":   {retrytest.Reply(503, "down"), nil, 6, retry.AttemptsUsed},
		"server gone":   {retrytest.Reset(), nil, 6, retry.AttemptsUsed},
		"wait too long": {retrytest.Throttle(429, time.Hour), nil, 2, retry.WaitTooLong},
		"turned off":    {good, retry.WithoutResume(), 1, retry.Final},
		"one attempt":   {good, retry.WithMaxAttempts(1), 1, retry.Final},
		"by the policy": {good, retry.WithRetryable(func(*http.Request, *http.Response, error) bool { return false }), 1, retry.Final},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, retrytest.Cut(4, good), tc.then)
			r := get(retry.Override(t.Context(), tc.opt), retry.New(retry.New(server.Transport())), server.URL)
			assert.Equal(t, "0123", r.body)
			require.ErrorIs(t, r.readErr, io.ErrUnexpectedEOF)
			assert.Equal(t, tc.want, retry.Outcome(nil, r.readErr))
			assert.Len(t, server.Requests(), tc.requests)
		})
	}
}

func TestANewByteResetsTheLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Cut(1, file("0123456789", `"v1"`)))
		start := time.Now()
		rt := retry.New(server.Transport(), retry.WithMaxAttempts(3), retry.WithMaxElapsed(3*time.Second), doubling(time.Second))
		resp, err := rt.RoundTrip(request(t.Context(), "GET", server.URL, nil))
		require.NoError(t, err)
		defer resp.Body.Close()
		require.NoError(t, iotest.TestReader(resp.Body, []byte("0123456789")))
		assert.Equal(t, (9+2)*time.Second, time.Since(start), "a second for each byte, and two for the range that brought only its overlap")
	})
}

func TestAResumeEndsAtOnce(t *testing.T) {
	good := file("0123456789", `"v1"`)
	stalls := func(code int, header ...string) http.Handler {
		return handle(func(w http.ResponseWriter, r *http.Request) {
			chunked(code, "01234", append(header, "ETag", `"v1"`)...).ServeHTTP(w, r)
			retrytest.Hang().ServeHTTP(w, r)
		})
	}
	for where, steps := range map[string][]http.Handler{
		"first part": {stalls(200)},
		"wait":       {retrytest.Cut(4, good), retrytest.Throttle(503, time.Minute)},
		"request":    {retrytest.Cut(4, good), retrytest.Hang()},
		"later part": {retrytest.Cut(4, good), stalls(206, "Content-Range", "bytes 0-9/10")},
	} {
		for _, how := range []string{"close", "cancel"} {
			// interrupt stops a download, after the given pause, that would otherwise not end.
			interrupt := func(t *testing.T, base http.RoundTripper, url string, pause func()) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				resp, err := retry.New(base, fast).RoundTrip(request(ctx, "GET", url, nil))
				require.NoError(t, err)
				go func() {
					if pause(); how == "close" {
						_ = resp.Body.Close()
					} else {
						cancel()
					}
				}()
				r := read(resp, nil)
				require.Error(t, r.readErr)
				if how == "cancel" {
					require.ErrorIs(t, r.readErr, context.Canceled)
				}
			}
			bubble(t, how+" in the "+where, func(t *testing.T) {
				server, start := retrytest.NewPipeServer(t, steps...), time.Now()
				interrupt(t, server.Transport(), server.URL, func() { time.Sleep(time.Second) })
				assert.Equal(t, time.Second, time.Since(start))
				assert.Len(t, server.Requests(), len(steps))
			})
			t.Run(how+" in the "+where, func(t *testing.T) {
				eachProtocol(t, func(t *testing.T, p protocol) {
					server := serve(t, p, steps...)
					interrupt(t, server.base, server.URL, func() {
						assert.Eventually(t, func() bool { return len(server.Requests()) == len(steps) }, time.Minute, time.Millisecond)
					})
					assert.Len(t, server.Requests(), len(steps))
				})
			})
		}
	}
}

func TestResponseBuffer(t *testing.T) {
	const content = "0123456789"
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, tc := range map[string]struct {
			method string
			first  http.Handler
			size   int64
			want   string
		}{
			"a cut inside is retried":       {"PUT", retrytest.Reply(200, "abcdefghij"), 100, content},
			"a cut past it is not":          {"PUT", retrytest.Reply(200, content), 3, "0123"},
			"nor that of a POST":            {"POST", retrytest.Reply(200, content), 100, "0123"},
			"nor one in a stream of events": {"GET", chunked(200, content, "Content-Type", "Text/Event-Stream; charset=utf-8"), 100, "0123"},
		} {
			server := serve(t, p, retrytest.Cut(4, tc.first), retrytest.Reply(200, content))
			r := do(retry.New(server.base, fast, retry.WithResponseBuffer(tc.size)), request(t.Context(), tc.method, server.URL, nil))
			require.NoError(t, r.err, name)
			assert.Equal(t, tc.want, r.body, name)
			assert.Equal(t, tc.want == content, r.readErr == nil, name)
		}
		server := serve(t, p, retrytest.Cut(4, file(content, `"v1"`)))
		requireWhole(t, content, get(t.Context(), retry.New(server.base, fast, retry.WithResponseBuffer(2)), server.URL))
		assert.Equal(t, retry.AttemptsUsed, get(t.Context(), retry.New(server.base, fast, retry.WithResponseBuffer(9)), server.URL).outcome())
	})
}

func TestANewByteForgivesSkippedRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := noiseString(10_000)
		good := retrytest.Cut(4500, file(content, `"v1"`))
		// Before each new part, one retry fails and one is skipped, which leaves no attempt to spare.
		server := retrytest.NewPipeServer(t, good, retrytest.Status(503), good, retrytest.Status(503), good)
		rt := retry.New(server.Transport(), every(time.Second), retry.WithMaxAttempts(4), retry.WithBudget(retry.Budget{Tokens: 1, PerSecond: 0.5}))
		requireWhole(t, content, get(t.Context(), rt, server.URL))
	})
}
