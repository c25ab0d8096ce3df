package outbox_test

import (
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

// awkward has everything that a careless encoding would change.
func awkward(base string) *http.Request {
	req := post(base+"/a%2Fb/%ff?q=1&q=%20&empty#top", "\x00\xff\r\nbinary")
	req.Method, req.Host = "PURGE", "virtual.test:8443"
	req.Header = http.Header{
		"Repeated": {"b", "a", "", "b"}, "lower-case": {"caf\xe9"}, "User-Agent": nil, "idempotency-key": {"mine"},
	}
	return req
}

func TestARequestComesBackExactly(t *testing.T) {
	lines := make(chan string, 2)
	server := retrytest.NewServer(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { lines <- r.Host + r.RequestURI }))
	resp, err := server.Transport().RoundTrip(awkward(server.URL))
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())

	path := newPath(t)
	box := open(t, path, nil)
	_, err = box.Enqueue(awkward(server.URL))
	require.NoError(t, err)
	require.NoError(t, box.Close())
	box = open(t, path, server.Transport())
	m := all(t, box.Pending())[0]
	assert.Equal(t, awkward(server.URL).Header, m.Header)
	assert.Equal(t, awkward(server.URL).URL.String(), m.URL)
	require.NoError(t, box.Drain(t.Context()))

	direct, stored := server.Requests()[0], server.Requests()[1]
	stored.Time = direct.Time
	assert.Equal(t, direct, stored)
	first := <-lines
	assert.Equal(t, first, <-lines)
}

func TestAMessageWithNoKeyIsGivenOne(t *testing.T) {
	box := open(t, newPath(t), nil)
	for _, header := range []http.Header{nil, {"Idempotency-Key": nil}, {"idempotency-key": {" "}}} {
		req := &http.Request{URL: post(someURL, "").URL, Header: header.Clone()}
		_, err := box.Enqueue(req)
		require.NoError(t, err)
		assert.Equal(t, header, req.Header)
	}
	keys := map[string]bool{"": true}
	for _, m := range all(t, box.Pending()) {
		assert.Len(t, m.Header, 1)
		keys[m.Header.Get("Idempotency-Key")] = true
	}
	assert.Len(t, keys, 4)
}

type closeCounter struct {
	io.Reader
	closes int
}

func (c *closeCounter) Close() error { c.closes++; return nil }

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestRequestsThatAreRefused(t *testing.T) {
	path := newPath(t)
	box := open(t, path, nil, outbox.WithMaxBytes(1000, 0))
	before := contents(t, path)
	header := func(name, value string) func(*http.Request) {
		return func(r *http.Request) { r.Header[name] = []string{value} }
	}
	for _, tc := range []struct {
		spoil func(*http.Request)
		cause string
	}{
		{header("Authorization", "SECRET"), "Authorization: credentials"},
		{header("proxy-authorization", "SECRET"), "client's transport"},
		{header("COOKIE", "SECRET"), "client's transport"},
		{func(r *http.Request) { r.URL.User = url.User("SECRET") }, "userinfo"},
		{header("A", "SECRET\r\nB: c"), "control character"},
		{header("Cookie: SECRET", ""), "name is malformed"},
		{func(r *http.Request) { r.URL = nil }, "no URL"},
		{func(r *http.Request) { r.URL.Scheme = "ftp" }, "URL is not"},
		{func(r *http.Request) { r.URL.Host = "" }, "URL is not"},
		{func(r *http.Request) { r.URL.RawQuery += "\n" }, "URL is not"},
		{func(r *http.Request) { r.URL.RawQuery += "&channel=#ops" }, "escape a #"},
		{func(r *http.Request) { r.Method = "GET /" }, "method"},
		{func(r *http.Request) { r.Host = "a b" }, "Host"},
		{func(r *http.Request) { r.Trailer = http.Header{"Sum": nil} }, "trailers"},
		{func(r *http.Request) { r.ContentLength = 9 }, "ContentLength is 9, but its body has 4"},
		{func(r *http.Request) { r.Body = io.NopCloser(iotest.ErrReader(io.ErrNoProgress)) }, io.ErrNoProgress.Error()},
		{func(r *http.Request) { r.ContentLength = 1 << 60 }, "too large: the limit is 1000 bytes"},
		{func(r *http.Request) { r.Body, r.ContentLength = io.NopCloser(endless{}), -1 }, "too large"},
		{header("Long", strings.Repeat("x", 1000)), "too large"},
	} {
		req := post(someURL+"?SECRET", "body")
		tc.spoil(req)
		body := &closeCounter{Reader: req.Body}
		req.Body = body
		_, err := box.Enqueue(req)
		require.ErrorContains(t, err, tc.cause)
		assert.NotContains(t, err.Error(), "SECRET")
		assert.Equal(t, 1, body.closes)
	}
	_, err := box.Enqueue(nil)
	require.Error(t, err)
	_, err = box.Enqueue(post(someURL, strings.Repeat("x", 1000)))
	require.ErrorIs(t, err, outbox.ErrTooLarge)
	assert.Equal(t, before, contents(t, path))
}
