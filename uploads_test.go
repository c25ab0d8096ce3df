package retry_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func hashOf(r io.Reader) string {
	h := sha256.New()
	if _, err := io.Copy(h, r); err != nil {
		return err.Error()
	}
	return hex.EncodeToString(h.Sum(nil))
}

var (
	hashOfBody    = handle(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, hashOf(r.Body)) })
	readThenFails = handle(func(w http.ResponseWriter, r *http.Request) {
		http.Error(w, hashOf(r.Body), http.StatusServiceUnavailable)
	})
	// failsAtOnce answers 503, and goes on reading the body bit by bit.
	failsAtOnce = handle(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		w.WriteHeader(http.StatusServiceUnavailable)
		flush(w, "busy")
		for buf := make([]byte, 16<<10); ; time.Sleep(100 * time.Microsecond) {
			if _, err := r.Body.Read(buf); err != nil {
				return
			}
		}
	})
)

func tempFile(tb testing.TB, content io.Reader) *os.File {
	f, err := os.Create(filepath.Join(tb.TempDir(), "upload"))
	require.NoError(tb, err)
	tb.Cleanup(func() { _ = f.Close() })
	_, err = io.Copy(f, content)
	require.NoError(tb, err)
	_, err = f.Seek(0, io.SeekStart)
	require.NoError(tb, err)
	return f
}

// allocated returns the bytes that the whole process allocates while f runs.
func allocated(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// beyondBare returns how many more bytes call allocates through a Transport than through base.
// The race detector makes net/http's own buffer pools leak, so a plain count would measure that.
func beyondBare(base http.RoundTripper, call func(http.RoundTripper)) int64 {
	through := allocated(func() { call(retry.New(base, fast)) })
	return int64(through) - int64(allocated(func() { call(base) }))
}

func TestALargeFileIsReplayedFromItsOffset(t *testing.T) {
	skipIfShort(t)
	const size, offset = 64 << 20, 1000
	stored := tempFile(t, io.LimitReader(noise(), size+offset))
	want := hashOf(io.NewSectionReader(stored, offset, size))
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, length := range []int64{size, 0} {
			server := serve(t, p, failsAtOnce, hashOfBody)
			var attempts []int
			extra := beyondBare(server.base, func(rt http.RoundTripper) {
				f, err := os.Open(stored.Name())
				require.NoError(t, err)
				_, err = f.Seek(offset, io.SeekStart)
				require.NoError(t, err)
				req := request(t.Context(), "PUT", server.URL, f)
				req.ContentLength = length
				r := do(rt, req)
				require.Equal(t, want, r.body)
				attempts = append(attempts, retry.Attempt(r.resp.Request))
				assert.Eventually(t, func() bool { _, err := f.Stat(); return err != nil }, time.Minute, time.Millisecond, "the file is closed")
			})
			assert.Equal(t, []int{2, 1}, attempts)
			assert.Less(t, extra, int64(8<<20))
		}
	})
}

// encrypting has the file's ReadAt, which does not give what its Read gives.
type encrypting struct{ *os.File }

func (e encrypting) Read(p []byte) (int, error) {
	n, err := e.File.Read(p)
	copy(p, bytes.ToUpper(p[:n]))
	return n, err
}

func (e encrypting) WriteTo(w io.Writer) (int64, error) { return io.Copy(w, readerFunc(e.Read)) }

func TestWhichBodiesNeedNoBuffer(t *testing.T) {
	const content = "skip|payload"
	for name, tc := range map[string]struct {
		body          func() io.ReadCloser
		needsNoBuffer bool
		want          string
	}{
		"file":              {func() io.ReadCloser { return tempFile(t, strings.NewReader(content)) }, true, "payload"},
		"file in NopCloser": {func() io.ReadCloser { return io.NopCloser(tempFile(t, strings.NewReader(content))) }, true, "payload"},
		"bytes":             {func() io.ReadCloser { return io.NopCloser(bytes.NewReader([]byte(content))) }, true, "payload"},
		"string":            {func() io.ReadCloser { return io.NopCloser(io.NopCloser(strings.NewReader(content))) }, true, "payload"},
		"section": {func() io.ReadCloser {
			return io.NopCloser(io.NewSectionReader(strings.NewReader("."+content+"."), 1, 12))
		}, true, "payload"},
		"wrapped file": {func() io.ReadCloser { return encrypting{tempFile(t, strings.NewReader(content))} }, true, "PAYLOAD"},
		"pipe as a file": {func() io.ReadCloser {
			r, w, _ := os.Pipe()
			_, _ = w.WriteString(content)
			_ = w.Close()
			return r
		}, false, "payload"},
	} {
		for _, buffer := range []int64{0, 100} {
			for _, stacked := range []bool{false, true} {
				t.Run(fmt.Sprint(name, buffer, stacked), func(t *testing.T) {
					body, base := tc.body(), newFake(status(503), status(503), status(200))
					_, err := io.ReadFull(body, make([]byte, len("skip|")))
					require.NoError(t, err)
					rt := retry.New(base, fast, retry.WithBodyBuffer(buffer))
					if stacked {
						rt = retry.New(middleware(rt))
					}
					if r := do(rt, request(t.Context(), "PUT", someURL, body)); tc.needsNoBuffer || buffer > 0 {
						assert.Equal(t, []string{tc.want, tc.want, tc.want}, base.bodies)
					} else {
						assert.Equal(t, retry.NotReplayable, r.outcome())
						assert.Equal(t, []string{tc.want}, base.bodies)
					}
				})
			}
		}
	}
}

func TestAChangedFileIsNotReplayed(t *testing.T) {
	changes := map[string]func(string) error{
		"size": func(name string) error { return os.Truncate(name, 3) },
		"time": func(name string) error { return os.Chtimes(name, time.Time{}, time.Unix(1, 0)) },
	}
	for name, change := range changes {
		t.Run(name+" during the wait", func(t *testing.T) {
			f, base := tempFile(t, strings.NewReader("payload")), newFake(reply(503, "busy"))
			meddle := retry.WithObserver(func(retry.Event) { assert.NoError(t, change(f.Name())) })
			r := do(retry.New(base, fast, meddle), request(t.Context(), "PUT", someURL, f))
			assert.Equal(t, retry.NotReplayable, r.outcome())
			assert.Equal(t, "busy", r.body)
			assert.Len(t, base.requests, 1)
		})
		t.Run(name+" during the retry", func(t *testing.T) {
			f, base := tempFile(t, strings.NewReader("payload")), newFake(status(503), status(200))
			meddle := retry.WithPrepare(func(req *http.Request) error {
				if retry.Attempt(req) == 1 {
					return nil
				}
				return change(f.Name())
			})
			r := do(retry.New(base, fast, meddle), request(t.Context(), "PUT", someURL, f))
			require.ErrorContains(t, r.err, "file changed")
			assert.Equal(t, []string{"payload", ""}, base.bodies)
		})
	}
}

func TestEveryAttemptIsFramedAsWithoutUs(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, body := range map[string]func() io.Reader{
			"nil":          func() io.Reader { return nil },
			"NoBody":       func() io.Reader { return http.NoBody },
			"empty string": func() io.Reader { return strings.NewReader("") },
			"string":       func() io.Reader { return strings.NewReader("payload") },
			"stream":       func() io.Reader { return oneShot("payload") },
			"empty stream": func() io.Reader { return oneShot("") },
			"file":         func() io.Reader { return tempFile(t, strings.NewReader("payload")) },
			"empty file":   func() io.Reader { return tempFile(t, strings.NewReader("")) },
		} {
			framings := make(chan string, 3)
			server := serve(t, p, handle(func(w http.ResponseWriter, r *http.Request) {
				framings <- fmt.Sprint(r.ContentLength, r.TransferEncoding, r.Header, hashOf(r.Body))
				w.WriteHeader(http.StatusServiceUnavailable)
			}))
			do(server.base, request(t.Context(), "PUT", server.URL, body()))
			do(retry.New(server.base, fast, retry.WithMaxAttempts(2)), request(t.Context(), "PUT", server.URL, body()))
			require.Len(t, framings, 3, name)
			bare := <-framings
			assert.Equal(t, []string{bare, bare}, []string{<-framings, <-framings}, name)
		}
	})
}

func TestAStreamIsReplayedUpToTheBuffer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		for size, want := range map[int]retry.Decision{1: retry.Done, 1 << 20: retry.Done, 1<<20 + 1: retry.NotReplayable} {
			server, seen := serve(t, p, readThenFails, hashOfBody), events{}
			content := noiseString(size)
			r := do(retry.New(server.base, fast, seen.option()), request(t.Context(), "PUT", server.URL, oneShot(content)))
			assert.Equal(t, hashOf(strings.NewReader(content)), strings.TrimSpace(r.body))
			assert.Equal(t, want, seen[len(seen)-1].Decision, "%d bytes", size)
		}
	})
}

func TestAStreamGoesOnWhereTheFailedAttemptLeftIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, failsAtOnce, hashOfBody)
		const size = 32 << 20
		r := do(retry.New(server.base, fast, retry.WithBodyBuffer(size)), request(t.Context(), "PUT", server.URL, io.LimitReader(noise(), size)))
		r.requireOK(t, 2)
		assert.Equal(t, hashOf(io.LimitReader(noise(), size)), r.body)
	})
}

func TestTheFailedAttemptCannotOverrunTheBufferDuringTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		content, second := noiseString(100_000), newFake(status(200))
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			if retry.Attempt(req) > 1 {
				return second.RoundTrip(req)
			}
			time.AfterFunc(time.Second, func() { hashOf(req.Body) })
			return status(503)(req)
		})
		do(retry.New(base, every(time.Minute), retry.WithBodyBuffer(10)), request(t.Context(), "PUT", someURL, oneShot(content))).requireOK(t, 2)
		assert.Equal(t, hashOf(strings.NewReader(content)), hashOf(strings.NewReader(second.bodies[0])))
	})
}

func TestAGibibyteStreamTakesConstantMemory(t *testing.T) {
	var sent int64
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		sent, _ = io.Copy(io.Discard, req.Body)
		_ = req.Body.Close()
		return status(503)(req)
	})
	endless := readerFunc(func(p []byte) (int, error) { return len(p), nil })
	assert.Less(t, allocated(func() {
		assert.Equal(t, retry.NotReplayable, do(retry.New(base), request(t.Context(), "PUT", someURL, io.LimitReader(endless, 1<<30))).outcome())
	}), uint64(8<<20))
	assert.EqualValues(t, 1<<30, sent)
}

func TestAStreamIsNeverReadAhead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := strings.NewReader(noiseString(100))
		sips := baseFunc(func(req *http.Request) (*http.Response, error) {
			_, _ = io.ReadFull(req.Body, make([]byte, 10*retry.Attempt(req)))
			synctest.Wait()
			assert.Equal(t, 100-10*retry.Attempt(req), source.Len())
			_ = req.Body.Close()
			return status(503)(req)
		})
		assert.Equal(t, retry.AttemptsUsed, do(retry.New(sips), request(t.Context(), "PUT", someURL, readerFunc(source.Read))).outcome())
	})
}

func TestAFullDuplexRequestWorks(t *testing.T) {
	echo := handle(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).EnableFullDuplex()
		flush(w, "")
		for word := make([]byte, 4); ; flush(w, string(word)) {
			if _, err := io.ReadFull(r.Body, word); err != nil {
				return
			}
		}
	})
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, failsAtOnce, echo)
		body, writer := io.Pipe()
		resp, err := retry.New(server.base, fast, retry.WithAttemptTimeout(time.Minute)).RoundTrip(request(t.Context(), "PUT", server.URL, body))
		require.NoError(t, err)
		for _, word := range []string{"ping", "pong", "pang"} {
			_, err = io.WriteString(writer, word)
			require.NoError(t, err)
			got, _ := io.ReadAll(io.LimitReader(resp.Body, 4))
			require.Equal(t, word, string(got))
		}
		require.NoError(t, writer.Close())
		read(resp, nil).requireOK(t, 2)
	})
}

func TestAnIdlePipeHangsNothing(t *testing.T) {
	for name, tc := range map[string]struct {
		p     protocol
		fault http.Handler
		opt   retry.Option
	}{
		"HTTP/2 503":             {http2, retrytest.Status(503), nil},
		"HTTP/2 reset":           {http2, retrytest.Reset(), nil},
		"HTTP/1 503":             {http1, failsAtOnce, nil},
		"HTTP/1 attempt timeout": {http1, hashOfBody, retry.WithAttemptTimeout(10 * time.Millisecond)},
	} {
		t.Run(name, func(t *testing.T) {
			server := serve(t, tc.p, tc.fault)
			body, writer := io.Pipe()
			resp, err := retry.New(server.base, fast, retry.WithMaxAttempts(3), tc.opt).RoundTrip(request(t.Context(), "PUT", server.URL, body))
			assert.Equal(t, retry.AttemptsUsed, retry.Outcome(resp, err))
			if resp != nil {
				require.NoError(t, resp.Body.Close())
			}
			_, err = io.Copy(writer, noise())
			require.ErrorIs(t, err, io.ErrClosedPipe, "the source is closed in the end")
		})
	}
}

func TestAnErrorFromTheCallersBodyIsFinal(t *testing.T) {
	broken := fmt.Errorf("my source: %w", io.ErrUnexpectedEOF) // looks like a network's
	failing := func() io.ReadCloser {
		return io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(broken)))
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for name, tc := range map[string]struct {
			body     io.Reader
			getBody  func() (io.ReadCloser, error)
			attempts int
		}{
			"stream":           {failing(), nil, 1},
			"section":          {io.NewSectionReader(brokenAt{broken}, 0, 10), nil, 1},
			"GetBody":          {oneShot("x"), func() (io.ReadCloser, error) { return nil, broken }, 1},
			"GetBody's reader": {oneShot("x"), func() (io.ReadCloser, error) { return failing(), nil }, 2},
		} {
			server, seen := serve(t, p, readThenFails), events{}
			req := request(t.Context(), "PUT", server.URL, tc.body)
			req.GetBody = tc.getBody
			r := do(retry.New(server.base, fast, seen.option()), req)
			require.ErrorIs(t, r.err, broken, name)
			assert.Equal(t, retry.Final, r.outcome(), name)
			assert.Equal(t, tc.attempts, seen[len(seen)-1].Attempt, name)
		}
	})
	bubble(t, "during the wait", func(t *testing.T) {
		body, writer := io.Pipe()
		time.AfterFunc(time.Second, func() { writer.CloseWithError(broken) })
		var uploads sync.WaitGroup
		defer uploads.Wait()
		early := baseFunc(func(req *http.Request) (*http.Response, error) {
			uploads.Go(func() { hashOf(req.Body) })
			synctest.Wait()
			return status(503)(req)
		})
		r := do(retry.New(early, every(time.Minute)), request(t.Context(), "PUT", someURL, body))
		assert.Equal(t, &retry.Error{Attempts: 1, Decision: retry.Final, Err: broken}, r.err)
	})
	t.Run("from another call", func(t *testing.T) {
		foreign := &retry.Error{Attempts: 6, Decision: retry.AttemptsUsed, Err: errors.New("a download")}
		r := do(retry.New(newFake(status(200))), request(t.Context(), "PUT", someURL, iotest.ErrReader(foreign)))
		assert.Equal(t, &retry.Error{Attempts: 1, Decision: retry.Final, Err: foreign}, r.err)
	})
}

type brokenAt struct{ err error }

func (b brokenAt) ReadAt([]byte, int64) (int, error) { return 0, b.err }

func TestABodyThatFailedOutranksATransientStatus(t *testing.T) {
	broken, seen := errors.New("my source"), events{}
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		hashOf(req.Body)
		_ = req.Body.Close()
		return status(503)(req)
	})
	r := do(retry.New(base, fast, seen.option()), request(t.Context(), "PUT", someURL, iotest.ErrReader(broken)))
	assert.Same(t, broken, r.err)
	assert.Equal(t, []retry.Decision{retry.Final}, seen.decisions())
}

func TestAFileIsClosedThoughTheBaseDropsAReaderOfIt(t *testing.T) {
	// After a GOAWAY, net/http may call GetBody, find no connection, and call it again.
	f := tempFile(t, strings.NewReader("payload"))
	base := baseFunc(func(req *http.Request) (*http.Response, error) {
		_ = req.Body.Close()
		_, _ = req.GetBody()
		again, _ := req.GetBody()
		_ = again.Close()
		return status(200)(req)
	})
	do(retry.New(base), request(t.Context(), "PUT", someURL, f)).requireOK(t, 1)
	require.ErrorIs(t, f.Close(), os.ErrClosed)
}

func TestAPanicLeavesNoBodyOpen(t *testing.T) {
	for name, opt := range map[string]retry.Option{
		"observer":   retry.WithObserver(func(retry.Event) { panic("mine") }),
		"Retryable":  retry.WithRetryable(func(*http.Request, *http.Response, error) bool { panic("mine") }),
		"RetryAfter": retry.WithRetryAfter(func(*http.Response) (time.Duration, bool) { panic("mine") }),
		"Idempotent": retry.WithIdempotent(func(*http.Request) bool { panic("mine") }),
		"Prepare":    retry.WithPrepare(func(*http.Request) error { panic("mine") }),
		"Limiter":    retry.WithLimiter(limiterFunc(func(context.Context) error { panic("mine") })),
	} {
		t.Run(name, func(t *testing.T) {
			sent, answer := oneShot("payload"), oneShot("busy")
			base := newFake(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503, Body: answer}, nil })
			require.PanicsWithValue(t, "mine", func() { do(retry.New(base, opt), request(t.Context(), "PUT", someURL, sent)) })
			assert.EqualValues(t, 1, sent.closes.Load())
			assert.EqualValues(t, len(base.requests), answer.closes.Load())
		})
	}
}

func TestAStreamsCopyIsLittleLargerThanTheStream(t *testing.T) {
	const uploads = 100
	synctest.Test(t, func(t *testing.T) {
		runtime.GC() // with the one in liveHeap, this empties the pool of spare blocks
		before := liveHeap()
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			hashOf(req.Body)
			time.Sleep(time.Second)
			_ = req.Body.Close()
			return status(200)(req)
		}))
		time.AfterFunc(time.Millisecond, func() { assert.Less(t, (liveHeap()-before)/uploads, int64(128<<10)) })
		crowd(uploads, func() { do(rt, request(t.Context(), "PUT", someURL, io.LimitReader(noise(), 100<<10))) })
	})
}
