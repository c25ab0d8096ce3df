package retry_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/retrytest"
)

func TestAConflictThatTheWriteMayHaveCausedIsAnError(t *testing.T) {
	for name, tc := range map[string]struct {
		method, header string
		first          baseFunc
		last           int
		isError        bool
	}{
		"a lost reply":                  {"PUT", "If-Match", failWith(io.EOF), 412, true},
		"a gateway's timeout":           {"PUT", "if-none-match", status(504), 409, true},
		"a DELETE":                      {"DELETE", "If-Unmodified-Since", status(500), 412, true},
		"a vendor's precondition":       {"PUT", "X-Goog-If-Generation-Match", failWith(io.EOF), 412, true},
		"one in the query":              {"DELETE", "Other", status(502), 412, true},
		"a keyed POST":                  {"POST", "Idempotency-Key", failWith(io.EOF), 412, true},
		"at the first attempt":          {"PUT", "If-Match", status(412), 412, false},
		"after a 429":                   {"PUT", "If-Match", status(429), 412, false},
		"after a status that was given": {"PUT", "If-Match", status(503), 412, false},
		"after no connection":           {"PUT", "If-Match", refuses, 412, false},
		"the same, with no trace":       {"PUT", "Other", refuses, 412, false},
		"a 409 with no condition":       {"PUT", "Other", failWith(io.EOF), 409, false},
		"a read":                        {"GET", "If-Match", failWith(io.EOF), 412, false},
		"a read of WebDAV":              {"PROPFIND", "If-Match", failWith(io.EOF), 412, false},
	} {
		bubble(t, name, func(t *testing.T) {
			req := request(t.Context(), tc.method, someURL, nil)
			req.Header[tc.header] = []string{"x"}
			r := do(retry.New(newFake(tc.first, status(tc.last)), retry.WithRetryRefused(503)), req)
			if !tc.isError {
				require.NoError(t, r.err)
				assert.Equal(t, tc.last, r.resp.StatusCode)
				return
			}
			require.ErrorContains(t, r.err, "may have been applied")
			assert.Equal(t, retry.NotIdempotent, r.outcome())
			assert.False(t, retry.Retryable(req, nil, r.err))
		})
	}
	for _, header := range []http.Header{{"If-Match": {`"7"`}, "Idempotency-Key": {"k"}}, {"Idempotency-Key": {"k"}}, {"X-Idempotency-Key": nil}} {
		t.Run("after net/http's own resend", func(t *testing.T) {
			server := serve(t, http1, retrytest.Status(200), hangUp, retrytest.Status(412))
			rt, req := retry.New(server.base), request(t.Context(), "PUT", server.URL, strings.NewReader("8"))
			req.Header = header
			get(t.Context(), rt, server.URL).requireOK(t, 1)
			require.ErrorContains(t, do(rt, req).err, "1 attempt (not idempotent): status 412")
		})
	}
	bubble(t, "but not after a GOAWAY that a plain POST was resent for", func(t *testing.T) {
		answer412 := func(stream []byte) []byte {
			return append(append([]byte{0, 0, 5, headersFrame, 5}, stream...), 0x08, 3, '4', '1', '2')
		}
		base, _ := scriptedHTTP2(t, answerGoAway, answer412)
		r := do(retry.New(base), request(t.Context(), "POST", someURL, strings.NewReader("8")))
		require.NoError(t, r.err)
		assert.Equal(t, 412, r.resp.StatusCode)
	})
}

func TestPartOfAResponseIsNoAnswer(t *testing.T) {
	sendsOnly := func(text string) http.Handler {
		return handle(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			_, _ = io.WriteString(socket(r), text)
			_ = socket(r).Close()
		})
	}
	interim := func(code int) http.Handler {
		return handle(func(w http.ResponseWriter, _ *http.Request) {
			w.WriteHeader(code)
			panic(http.ErrAbortHandler)
		})
	}
	for name, tc := range map[string]struct {
		p     protocol
		first http.Handler
	}{
		"100 Continue":         {http1, interim(100)},
		"the same over HTTP/2": {http2, interim(100)},
		"103 Early Hints":      {http1, interim(103)},
		"half of a head":       {http1, sendsOnly("HTTP/1.1 200 OK\r\n")},
		"a body that is cut":   {http1, sendsOnly("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{")},
	} {
		for _, header := range []string{"If-None-Match", "X-Ms-If-Tags"} {
			t.Run(name+", "+header, func(t *testing.T) {
				server := serve(t, tc.p, tc.first, retrytest.Status(412))
				req := request(t.Context(), "PUT", server.URL, strings.NewReader("lock"))
				req.Header.Set(header, "*")
				r := do(retry.New(server.base, fast, retry.WithResponseBuffer(100)), req)
				require.ErrorContains(t, r.err, "may have been applied")
			})
		}
	}
}

func TestAKeyThatIsStillInUseIsWaitedFor(t *testing.T) {
	onRetryable := retry.WithRetryable(retry.Retryable)
	for name, tc := range map[string]struct {
		key   []string
		first baseFunc
		opt   retry.Option
		want  int
	}{
		"a lost reply":             {[]string{"k"}, failWith(io.EOF), nil, 200},
		"a gateway's timeout":      {[]string{"k"}, status(504), nil, 200},
		"a policy on the default":  {[]string{"k"}, failWith(io.EOF), onRetryable, 200},
		"a key that we made":       {[]string{""}, failWith(io.EOF), retry.WithIdempotencyKeys(), 200},
		"not at the first attempt": {[]string{"k"}, status(409), nil, 409},
		"not after an answer":      {[]string{"k"}, status(503), nil, 409},
		"not with no connection":   {[]string{"k"}, refuses, nil, 409},
		"not if no key is sent":    {nil, failWith(io.EOF), nil, 409},
	} {
		bubble(t, name, func(t *testing.T) {
			req := request(t.Context(), "POST", someURL, strings.NewReader("pay"))
			req.Header["Idempotency-Key"] = tc.key
			r := do(retry.New(newFake(tc.first, status(409), status(409), status(200)), tc.opt), req)
			require.NoError(t, r.err)
			assert.Equal(t, tc.want, r.resp.StatusCode)
		})
	}
	for name, opt := range map[string]retry.Option{"no options": nil, "hints": retry.WithRetryable(hints.Retryable)} {
		t.Run("after net/http's own resend, with "+name, func(t *testing.T) {
			server := serve(t, http1, retrytest.Status(200), hangUp, retrytest.Status(409), retrytest.Status(200))
			rt, req := retry.New(server.base, fast, opt), request(t.Context(), "POST", server.URL, strings.NewReader("pay"))
			req.Header.Set("Idempotency-Key", "k")
			get(t.Context(), rt, server.URL).requireOK(t, 1)
			do(rt, req).requireOK(t, 2)
		})
	}
}
