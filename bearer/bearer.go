// Package bearer puts a bearer token on requests, and gets a new one when that expires or is refused.
// Put it between a retry.Transport and the network, so that each attempt has a current token:
//
//	retry.New(bearer.New(http.DefaultTransport, fetch, "https://api.example.com"))
package bearer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"strings"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/resend"
)

// New returns a transport that sets Authorization on requests to the origins given, unless they have
// their own. An origin is "scheme://host[:port]". With none, or a bad one, every call fails. A nil base
// means [http.DefaultTransport].
//
// A token from fetch is kept until shortly before it expires, or until it is refused if that time is
// zero. On a 401 the request is sent once more with a new token, whatever its method, if it has no body
// or has GetBody. If the new token is refused too, 401s are just returned for a while.
//
// Concurrent calls share one fetch. While a token is valid no call waits for its renewal, and otherwise
// each waits only as long as its own context allows. The fetch runs on when its callers have left, for a
// minute at most, and its context has none of their values. An error from fetch is returned wrapped, also
// to the calls that come before the next fetch: that is after 250 ms at first, and up to 15 s.
func New(base http.RoundTripper, fetch func(context.Context) (token string, expires time.Time, err error), origins ...string) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &transport{base: base, tokens: &source{fetch: fetch}, origins: map[origin.Key]bool{}}
	switch {
	case fetch == nil:
		t.misuse = errors.New("bearer: New was given no function to fetch a token")
	case len(origins) == 0:
		t.misuse = errors.New("bearer: New was given no origin to send the token to")
	}
	for _, text := range origins {
		if u, err := origin.Parse(text); err != nil {
			t.misuse = errors.Join(t.misuse, fmt.Errorf("bearer: %w", err))
		} else {
			t.origins[origin.KeyOf(u)] = true
		}
	}
	return t
}

type transport struct {
	base    http.RoundTripper
	tokens  *source
	origins map[origin.Key]bool
	misuse  error
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if t.misuse != nil {
		closeBody(req.Body)
		return nil, t.misuse
	}
	if req.URL == nil || !t.origins[origin.KeyOf(req.URL)] || hasAuthorization(req.Header) {
		return t.base.RoundTrip(req)
	}
	resp, mayRenew, err := t.send(req, req.Body, false)
	if !mayRenew {
		return resp, err
	}
	body, ok := replay(req)
	if !ok {
		resend.AfterNewToken(req) // a Transport above hides the GetBody of a POST
		return resp, nil
	}
	closeBody(resp.Body)
	resp, _, err = t.send(req, body, true)
	return resp, err
}

// send sends req with the current token. mayRenew says that it was refused, and another may do better.
func (t *transport) send(req *http.Request, body io.ReadCloser, again bool) (_ *http.Response, mayRenew bool, _ error) {
	tok, err := t.tokens.get(req.Context())
	if err != nil {
		closeBody(body)
		return nil, false, &neterr.NotSent{Err: fmt.Errorf("bearer: getting a token: %w", err)}
	}
	signed := req.WithContext(req.Context()) // unlike Clone, this shares a Trailer that is still being filled in
	signed.Body, signed.Header = body, make(http.Header, len(req.Header)+1)
	maps.Copy(signed.Header, req.Header)
	signed.Header.Set("Authorization", "Bearer "+tok.value)

	resp, err := t.base.RoundTrip(signed)
	switch {
	case err != nil:
		return resp, false, err
	case resp.StatusCode == http.StatusUnauthorized:
		return resp, t.tokens.refused(tok, again), nil
	}
	t.tokens.accepted(tok, again)
	return resp, false, nil
}

// CloseIdleConnections closes those of the base, if it has such a method.
func (t *transport) CloseIdleConnections() { (&http.Client{Transport: t.base}).CloseIdleConnections() }

func hasAuthorization(h http.Header) bool {
	for name, values := range h {
		if strings.EqualFold(name, "Authorization") && strings.TrimSpace(strings.Join(values, "")) != "" {
			return true
		}
	}
	return false
}

func replay(req *http.Request) (body io.ReadCloser, ok bool) {
	if req.Body == nil || req.Body == http.NoBody {
		return req.Body, true
	}
	if req.GetBody == nil {
		return nil, false
	}
	body, err := req.GetBody()
	return body, err == nil
}

func closeBody(body io.Closer) {
	if body != nil {
		_ = body.Close()
	}
}
