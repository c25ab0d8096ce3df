package retry_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestOverridesAddUpAndTheLastWins(t *testing.T) {
	rt := retry.New(status(409), retry.WithMaxAttempts(2))
	attempts := func(ctx context.Context) int { return retry.Attempt(get(ctx, rt, someURL).resp.Request) }
	always := retry.Override(t.Context(), fast, retry.WithRetryable(func(*http.Request, *http.Response, error) bool { return true }))
	three := retry.Override(always, retry.WithMaxAttempts(9), retry.WithMaxAttempts(3))
	four := retry.Override(always, retry.WithMaxAttempts(4))
	assert.Equal(t, []int{3, 4, 2, 1, 1}, []int{
		attempts(three), attempts(four), attempts(always), attempts(retry.Override(four, retry.WithRetryable(nil))), attempts(t.Context()),
	})
	assert.Equal(t, retry.NotIdempotent, do(rt, request(always, "POST", someURL, nil)).outcome(), "a context makes nothing replayable")
}

func TestOnlyTheTransportCanMakeARequestReplayable(t *testing.T) {
	for _, opt := range []retry.Option{retry.WithIdempotent(nil), retry.WithIdempotencyKeys(), retry.WithRetryUnsent(), retry.WithPrepare(nil)} {
		assert.NotImplements(t, (*retry.CallOption)(nil), opt)
	}
}

func TestWithIdempotentReplacesThePolicy(t *testing.T) {
	rt := retry.New(byPath, fast, retry.WithIdempotent(func(req *http.Request) bool { return req.Method == http.MethodPost }))
	do(rt, request(t.Context(), "POST", someURL+"once", oneShot("query"))).requireOK(t, 2)
	assert.Equal(t, retry.NotIdempotent, get(t.Context(), rt, someURL+"once").outcome())
}

func TestAPolicyCanPeekAtASuccess(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		content := "ready" + noiseString(100_000)
		server := serve(t, p, retrytest.Reply(200, "pending"), retrytest.Reply(200, content))
		pending := retry.WithRetryable(func(_ *http.Request, resp *http.Response, _ error) bool {
			clear(retry.Peek(resp, 3))
			return string(retry.Peek(resp, 1000)) == "pending"
		})
		requireWhole(t, content, get(t.Context(), retry.New(server.base, fast, pending), server.URL))
	})
}

func TestPeekAtTheEdges(t *testing.T) {
	broken := errors.New("cut")
	resp := &http.Response{Body: io.NopCloser(iotest.OneByteReader(io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(broken))))}
	assert.Nil(t, retry.Peek(nil, 1))
	assert.Nil(t, retry.Peek(&http.Response{}, 1))
	assert.Nil(t, retry.Peek(resp, -1))
	assert.Equal(t, "ab", string(retry.Peek(resp, 2)))
	assert.Equal(t, "abc", string(retry.Peek(resp, retry.Unlimited)))
	r := read(resp, nil)
	assert.Equal(t, "abc", r.body)
	assert.Same(t, broken, r.readErr)
	assert.Empty(t, retry.Peek(resp, 1), "after Close")
}

func TestPrepareEditsEachAttemptAfresh(t *testing.T) {
	server := retrytest.NewServer(t, retrytest.Status(503), retrytest.Cut(1, file("ab", `"v1"`)), file("ab", `"v1"`))
	var n int
	sign := retry.WithPrepare(func(req *http.Request) error {
		n++
		req.Header.Add("Signature", strconv.Itoa(n)+req.Header.Get("Range"))
		req.URL.RawQuery += "&n=" + strconv.Itoa(n)
		return nil
	})
	req := request(t.Context(), "GET", server.URL+"?q", nil)
	req.Header = nil
	requireWhole(t, "ab", do(retry.New(server.Transport(), fast, sign), req))
	var got []string
	for _, r := range server.Requests() {
		got = append(got, r.URL.RawQuery+" "+strings.Join(r.Header["Signature"], ","))
	}
	assert.Equal(t, []string{"q&n=1 1", "q&n=2 2", "q&n=3 3bytes=0-1"}, got)
}

func TestAnErrorFromPrepareIsFinal(t *testing.T) {
	r := get(t.Context(), retry.New(status(200), retry.WithPrepare(func(*http.Request) error { return io.EOF })), someURL)
	assert.Same(t, io.EOF, r.err)
}

func TestIdempotencyKeys(t *testing.T) {
	keysOf := func(method string, header http.Header) (keys []string) {
		base, req := newFake(status(503), status(200)), request(t.Context(), method, someURL, nil)
		req.Header = header
		do(retry.New(base, fast, retry.WithIdempotencyKeys()), req)
		for _, sent := range base.requests {
			keys = append(keys, sent.Header.Get("Idempotency-Key"))
		}
		return keys
	}
	seen := map[string]bool{}
	for _, keys := range [][]string{keysOf("POST", nil), keysOf("PATCH", nil), keysOf("POST", http.Header{"Idempotency-Key": {""}})} {
		assert.Equal(t, []string{keys[0], keys[0]}, keys)
		assert.Regexp(t, `^[0-9a-f-]{36}$`, keys[0])
		seen[keys[0]] = true
	}
	assert.Len(t, seen, 3)
	assert.Equal(t, []string{"mine", "mine"}, keysOf("POST", http.Header{"Idempotency-Key": {"mine"}}))
	assert.Equal(t, []string{"", ""}, keysOf("POST", http.Header{"X-Idempotency-Key": {"mine"}}))
	assert.Equal(t, []string{"", ""}, keysOf("PUT", nil))
	assert.Equal(t, []string{""}, keysOf("LOCK", nil))
}

func TestRetryUnsent(t *testing.T) {
	// refuseDial sends the nth connection of the server's client to a closed port.
	refuseDial := func(t *testing.T, server *wire, nth int) {
		dead, dials := deadAddress(t), 0
		server.base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			if dials++; dials == nth {
				address = dead
			}
			return new(net.Dialer).DialContext(ctx, network, address)
		}
	}
	eachProtocol(t, func(t *testing.T, p protocol) {
		for _, body := range []io.Reader{strings.NewReader("pay"), oneShot("pay")} {
			server := serve(t, p, hashOfBody)
			refuseDial(t, server, 1)
			requireWhole(t, hashOf(strings.NewReader("pay")), do(retry.New(server.base, fast, retry.WithRetryUnsent()), request(t.Context(), "POST", server.URL, body)))
		}
	})
	t.Run("it is off by default", func(t *testing.T) {
		assert.Equal(t, retry.NotIdempotent, do(retry.New(&http.Transport{}), request(t.Context(), "POST", "http://"+deadAddress(t), nil)).outcome())
	})
	t.Run("a base that does not trace proves nothing", func(t *testing.T) {
		assert.Equal(t, retry.NotIdempotent, do(retry.New(failWith(syscall.ECONNREFUSED), retry.WithRetryUnsent()), request(t.Context(), "POST", someURL, nil)).outcome())
	})
	t.Run("nor does a dial error after net/http's own resend", func(t *testing.T) {
		server := serve(t, http1, retrytest.Status(200), hangUp)
		refuseDial(t, server, 2)
		rt := retry.New(server.base, fast, retry.WithRetryUnsent(), retry.WithIdempotent(func(*http.Request) bool { return false }))
		get(t.Context(), rt, server.URL).requireOK(t, 1)
		r := get(t.Context(), rt, server.URL)
		require.ErrorIs(t, r.err, syscall.ECONNREFUSED)
		assert.Equal(t, retry.NotIdempotent, r.outcome())
	})
}

func TestPrepareHooksAddUpInOrder(t *testing.T) {
	add := func(value string) retry.Option {
		return retry.WithPrepare(func(req *http.Request) error { req.Header.Add("Hook", value); return nil })
	}
	base := newFake(status(503), status(200))
	get(t.Context(), retry.New(base, fast, add("sign"), retry.WithPrepare(nil), add("log")), someURL).requireOK(t, 2)
	for _, req := range base.requests {
		assert.Equal(t, []string{"sign", "log"}, req.Header["Hook"])
	}

	refuse := retry.WithPrepare(func(*http.Request) error { return assert.AnError })
	require.ErrorIs(t, get(t.Context(), retry.New(base, refuse, add("log")), someURL).err, assert.AnError)
	assert.Len(t, base.requests, 2)
}
