package retry_test

import (
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// served gives content with ranges. The header is pairs of name and value.
func served(content string, modified time.Time, header ...string) http.Handler {
	return handle(func(w http.ResponseWriter, r *http.Request) {
		for i := 0; i < len(header); i += 2 {
			w.Header().Set(header[i], header[i+1])
		}
		http.ServeContent(w, r, "", modified, strings.NewReader(content))
	})
}

func zipped(content string) string {
	var out strings.Builder
	zipper := gzip.NewWriter(&out)
	_, _ = io.WriteString(zipper, content)
	_ = zipper.Close()
	return out.String()
}

func nginxTag(modified time.Time, size int) string {
	return fmt.Sprintf(`"%x-%x"`, modified.Unix(), size)
}

// A validatorKind serves a file that was modified just now, or long ago.
type validatorKind func(content string, now, longAgo time.Time) http.Handler

// Two versions of a file that have the same size and the same second get the same headers from these.
var weakValidators = map[string]validatorKind{
	"a fresh Last-Modified": func(s string, now, _ time.Time) http.Handler { return served(s, now) },
	"a weak ETag":           func(s string, _, longAgo time.Time) http.Handler { return served(s, longAgo, "ETag", `W/"v1"`) },
	"nginx's ETag":          func(s string, now, _ time.Time) http.Handler { return served(s, now, "ETag", nginxTag(now, len(s))) },
	"nginx's ETag alone": func(s string, now, _ time.Time) http.Handler {
		return served(s, time.Time{}, "ETag", nginxTag(now, len(s)))
	},
	"an ETag of the time in decimal": func(s string, now, _ time.Time) http.Handler {
		return served(s, now, "ETag", fmt.Sprintf(`"%d-%d"`, len(s), now.Unix()))
	},
	"a time before 1990": func(s string, _, _ time.Time) http.Handler {
		return served(s, time.Date(1980, 1, 1, 0, 0, 1, 0, time.UTC))
	},
	"nginx's ETag of the first second": func(s string, _, _ time.Time) http.Handler {
		return served(s, time.Unix(1, 0), "ETag", nginxTag(time.Unix(1, 0), len(s)))
	},
	"Apache's ETag of a made-up time": func(s string, _, _ time.Time) http.Handler {
		return served(s, time.Unix(315532800, 0), "ETag", fmt.Sprintf(`"%x-%x"`, len(s), 315532800*int64(1e6)))
	},
	"no Date": func(s string, _, longAgo time.Time) http.Handler { return served(s, longAgo, "Date", "") },
	"another encoding, and an old time": func(s string, _, longAgo time.Time) http.Handler {
		return served(s, longAgo, "Content-Encoding", "br", "ETag", nginxTag(longAgo, len(s)))
	},
	"transparent gzip, and an old time": func(s string, _, longAgo time.Time) http.Handler {
		return served(zipped(s), longAgo, "Content-Encoding", "gzip")
	},
}

func TestHowADownloadIsResumed(t *testing.T) {
	content := noiseString(100_000)
	check := func(name string, kind validatorKind, wantRange string) {
		bubble(t, name, func(t *testing.T) {
			h := kind(content, time.Now(), time.Now().Add(-time.Minute))
			server := retrytest.NewPipeServer(t, retrytest.Cut(70_000, h), h)
			requireWhole(t, content, get(t.Context(), retry.New(server.Transport()), server.URL))
			requests := server.Requests()
			require.Len(t, requests, 2)
			if assert.Equal(t, wantRange, requests[1].Header.Get("Range")); wantRange == "" {
				assert.Equal(t, requests[0].Header, requests[1].Header)
			}
		})
	}
	for name, kind := range map[string]validatorKind{
		"a strong ETag":        func(s string, now, _ time.Time) http.Handler { return served(s, now, "ETag", `"v1"`) },
		"Azure's ETag":         func(s string, now, _ time.Time) http.Handler { return served(s, now, "ETag", "0x8DC1F2A3B4C5D6E") },
		"an old Last-Modified": func(s string, _, longAgo time.Time) http.Handler { return served(s, longAgo) },
		"nginx's ETag, once old": func(s string, _, longAgo time.Time) http.Handler {
			return served(s, longAgo, "ETag", nginxTag(longAgo, len(s)))
		},
	} {
		check(name, kind, fmt.Sprintf("bytes=%d-99999", 70_000-1024))
	}
	for name, kind := range weakValidators {
		check(name, kind, "")
	}
	check("no ranges", func(s string, _, _ time.Time) http.Handler {
		return chunked(200, s, "ETag", `"v1"`, "Accept-Ranges", "None")
	}, "")
	check("transparent gzip", func(s string, now, _ time.Time) http.Handler {
		return served(zipped(s), now, "Content-Encoding", "gzip", "ETag", `"v1"`)
	}, "")
}

func TestADownloadGivesOneVersionOrAnError(t *testing.T) {
	skipIfShort(t)
	const size = 80_000 // more than the window of gzip, so that a cut one still gives bytes
	original := noiseString(size)
	for name, kind := range weakValidators {
		t.Run(name, func(t *testing.T) {
			wholes, failures := 0, 0
			rapid.Check(t, func(rt *rapid.T) {
				versions, cuts := []string{original}, rapid.SliceOfN(rapid.Int64Range(0, size), 1, 4).Draw(rt, "cuts")
				for range cuts { // each request finds the last version, or one with a byte or two changed
					next := []byte(versions[len(versions)-1])
					for _, at := range rapid.SliceOfN(rapid.IntRange(0, size-1), 0, 2).Draw(rt, "changes") {
						next[at]++
					}
					versions = append(versions, string(next))
				}
				var r result
				synctest.Test(t, func(t *testing.T) {
					var steps []http.Handler
					for i, version := range versions {
						steps = append(steps, kind(version, time.Now(), time.Now().Add(-time.Hour)))
						if i < len(cuts) {
							steps[i] = retrytest.Cut(cuts[i], steps[i])
						}
					}
					server := retrytest.NewPipeServer(t, steps...)
					r = get(t.Context(), retry.New(server.Transport(), fast), server.URL)
				})
				require.NoError(rt, r.err)
				if r.readErr != nil {
					failures++
					require.NotEqual(rt, versions[0], versions[len(versions)-1], "a file that stays the same arrives: %v", r.readErr)
					return
				}
				wholes++
				require.True(rt, slices.Contains(versions, r.body), "a mix of versions")
			})
			assert.Positive(t, wholes)
			assert.Positive(t, failures)
		})
	}
}

func TestACutAfterTheLastByteIsNoFailure(t *testing.T) {
	const content = "0123456789"
	for _, etag := range []string{`"v1"`, `W/"v1"`} {
		bubble(t, etag, func(t *testing.T) {
			unended := handle(func(w http.ResponseWriter, r *http.Request) {
				chunked(200, content, "ETag", etag).ServeHTTP(w, r)
				panic(http.ErrAbortHandler)
			})
			server := retrytest.NewPipeServer(t, unended, file(content, etag))
			requireWhole(t, content, get(t.Context(), retry.New(server.Transport()), server.URL))
			assert.Len(t, server.Requests(), 2)
		})
	}
}

func TestADownloadThatGetsNowhereEnds(t *testing.T) {
	content := noiseString(10_000)
	weak := file(content, `W/"v1"`)
	var n atomic.Int64
	for name, tc := range map[string]struct {
		server   http.Handler
		opt      retry.Option
		requests int
		want     retry.Decision
	}{
		"always cut at the same byte": {retrytest.Cut(4000, weak), nil, 6, retry.AttemptsUsed},
		"with no budget left":         {retrytest.Cut(4000, weak), retry.WithBudget(retry.Budget{Tokens: 2, PerSecond: -1}), 3, retry.OverBudget},
		"a byte for each range":       {retrytest.Cut(1, file(content, `"v1"`)), nil, 105, retry.AttemptsUsed},
		"a byte more each time": {handle(func(w http.ResponseWriter, r *http.Request) {
			retrytest.Cut(n.Add(1), weak).ServeHTTP(w, r)
		}), nil, 104, retry.AttemptsUsed},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, tc.server)
			r := get(t.Context(), retry.New(server.Transport(), tc.opt), server.URL)
			assert.Equal(t, tc.want, retry.Outcome(nil, r.readErr))
			assert.Len(t, server.Requests(), tc.requests)
		})
	}
}

func TestSmallGainsThatAddUpGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content := noiseString(600_000)
		server := retrytest.NewPipeServer(t, retrytest.Cut(2000, file(content, `"v1"`)))
		requireWhole(t, content, get(t.Context(), retry.New(server.Transport()), server.URL))
	})
}

func TestARefusedRangeIsNotAskedForAgain(t *testing.T) {
	content := noiseString(9000)
	for _, refusal := range []int{400, 403, 416, 501} {
		bubble(t, strconv.Itoa(refusal), func(t *testing.T) {
			signed := file(content, `"v1"`)
			server := retrytest.NewPipeServer(t, retrytest.Cut(1000, signed), retrytest.Status(refusal), retrytest.Cut(2000, signed), signed)
			req := request(t.Context(), "GET", server.URL, nil)
			req.Header.Set("Range", "bytes=100-8099")
			requireWhole(t, content[100:8100], do(retry.New(server.Transport()), req))
			for _, r := range server.Requests()[2:] {
				assert.Equal(t, "bytes=100-8099", r.Header.Get("Range"))
			}
		})
	}
}

func TestAnExpiredSignedURLIsRenewed(t *testing.T) {
	content := noiseString(10_000)
	for name, tc := range map[string]struct {
		method, renewed string
		whole           bool
	}{
		"with a new query":      {"GET", "/blob?secret=", true},
		"not with a new path":   {"GET", "/other?secret=", false},
		"not with a new host":   {"GET", "http://other.test/blob?secret=", false},
		"not by repeating POST": {"POST", "/blob?secret=", false},
	} {
		bubble(t, name, func(t *testing.T) {
			var signature, starts atomic.Int64 // each signature is good for one request
			server := retrytest.NewPipeServer(t, handle(func(w http.ResponseWriter, r *http.Request) {
				current := strconv.FormatInt(signature.Load(), 10)
				switch {
				case r.URL.Path == "/start":
					starts.Add(1)
					http.Redirect(w, r, "/sign?ticket="+current, http.StatusFound)
				case r.URL.Path == "/sign" && r.URL.RawQuery == "ticket=0":
					http.Redirect(w, r, "/blob?secret=0", http.StatusFound)
				case r.URL.Path == "/sign":
					http.Redirect(w, r, tc.renewed+r.URL.Query().Get("ticket"), http.StatusFound)
				case r.URL.Query().Get("secret") != current:
					w.WriteHeader(http.StatusForbidden)
				default:
					signature.Add(1)
					retrytest.Cut(4000, file(content, `"v1"`)).ServeHTTP(w, r)
				}
			}))
			client := &http.Client{Transport: retry.New(server.Transport())}
			r := read(client.Do(request(t.Context(), tc.method, server.URL+"/start", nil)))
			if tc.whole {
				requireWhole(t, content, r)
				return
			}
			require.ErrorContains(t, r.readErr, "status 403")
			assert.NotContains(t, r.readErr.Error(), "secret")
			assert.EqualValues(t, 1, signature.Load())
			assert.Equal(t, tc.method == "POST", starts.Load() == 1)
		})
	}
}

func TestFetchingAgainTakesTheSameMemoryAtAnySize(t *testing.T) {
	cost := func(size int64) uint64 {
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, _ := status(200, "ETag", `W/"v1"`)(req)
			length := size
			if retry.Attempt(req) == 1 {
				length = size * 9 / 10
			}
			zeros := readerFunc(func(p []byte) (int, error) { clear(p); return len(p), nil })
			resp.Body, resp.ContentLength = io.NopCloser(io.LimitReader(zeros, length)), size
			return resp, nil
		}), fast)
		return allocated(func() {
			resp, err := rt.RoundTrip(request(t.Context(), "GET", someURL, nil))
			require.NoError(t, err)
			defer resp.Body.Close()
			n, err := io.Copy(io.Discard, resp.Body)
			require.NoError(t, err)
			require.Equal(t, size, n)
		})
	}
	assert.InDelta(t, cost(64<<20), cost(640<<20), 64<<10)
}
