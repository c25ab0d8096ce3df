package retrytest

import (
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Script gives request n to step n, and repeats the last step. With no steps it answers 200.
// It is for programs and examples, which have no [testing.TB] for [NewServer]:
//
//	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), retrytest.Status(200)))
//
// Like a [Server], it keeps no connection alive.
func Script(steps ...http.Handler) http.Handler {
	steps = orOK(steps)
	var requests atomic.Int64
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Connection", "close")
		steps[min(requests.Add(1), int64(len(steps)))-1].ServeHTTP(w, r)
	})
}

// orOK returns a copy of a script, or one that answers 200 if it has no steps.
func orOK(steps []http.Handler) []http.Handler {
	if len(steps) == 0 {
		return []http.Handler{Status(http.StatusOK)}
	}
	return slices.Clone(steps)
}

// Status answers with code and no body.
func Status(code int) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) })
}

// Throttle answers with code and a Retry-After of wait, in seconds. A fraction of a second is sent
// as a decimal, which package retry reads but RFC 9110 does not define. A negative wait is sent as 0.
func Throttle(code int, wait time.Duration) http.Handler {
	seconds := strconv.FormatFloat(float64(max(wait, 0))/float64(time.Second), 'f', -1, 64)
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Retry-After", seconds)
		w.WriteHeader(code)
	})
}

// Reset drops the connection without an answer, with a TCP reset where there is TCP.
// In an HTTP/2 server of your own it resets the stream.
func Reset() http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(http.ErrAbortHandler)
		}
		if tcp, ok := conn.(*net.TCPConn); ok {
			_ = tcp.SetLinger(0)
		}
		_ = conn.Close()
	})
}

// Hang never answers. It ends when the client leaves.
func Hang() http.Handler {
	return http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		<-r.Context().Done()
		panic(http.ErrAbortHandler)
	})
}

// Cut lets h answer, but drops the connection after the header and n bytes of the body.
// A body of n bytes or fewer arrives whole.
func Cut(n int64, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(&cutWriter{ResponseWriter: w, left: max(n, 0)}, r)
	})
}

type cutWriter struct {
	http.ResponseWriter
	left int64
}

func (w *cutWriter) Write(p []byte) (int, error) {
	if int64(len(p)) > w.left {
		_, _ = w.ResponseWriter.Write(p[:w.left])
		w.Flush()
		panic(http.ErrAbortHandler)
	}
	w.left -= int64(len(p))
	return w.ResponseWriter.Write(p)
}

func (w *cutWriter) Flush() { _ = http.NewResponseController(w.ResponseWriter).Flush() }

func (w *cutWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// LoseReply lets h do its work, then drops the connection, so the client never hears the answer.
func LoseReply(h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.ServeHTTP(httptest.NewRecorder(), r)
		Reset().ServeHTTP(w, r)
	})
}

// Flaky gives a share of the requests to fault and the rest to ok. The rate is from 0 to 1.
// The same seed picks the same sequence.
func Flaky(rate float64, seed uint64, fault, ok http.Handler) http.Handler {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		step := ok
		if random.Float64() < rate {
			step = fault
		}
		mu.Unlock()
		step.ServeHTTP(w, r)
	})
}
