package resend

import (
	"net/http"
	"net/url"

	"github.com/retry/retry/internal/origin"
)

// A Base is the transport that attempts go to. It is safe for concurrent use.
type Base struct {
	http.RoundTripper

	// These are nil unless the transport is net/http's own.
	pool  *http.Transport
	http1 *origin.Set // those whose last response came over HTTP/1
}

// NewBase returns the Base that sends through transport.
func NewBase(transport http.RoundTripper) Base {
	if pool, ok := transport.(*http.Transport); ok {
		return Base{transport, pool, new(origin.Set)}
	}
	return Base{RoundTripper: transport}
}

// Pool returns the transport if it is net/http's own, and otherwise nil.
func (b *Base) Pool() *http.Transport { return b.pool }

// Saw notes the protocol of resp, the response to a request for u.
func (b *Base) Saw(u *url.URL, resp *http.Response) {
	if b.pool != nil {
		b.http1.Put(u, 0, resp.ProtoMajor == 1)
	}
}

// expectsHTTP1 reports whether a request for u goes straight to net/http, and there most likely over HTTP/1.
func (b *Base) expectsHTTP1(u *url.URL) bool {
	if b.pool == nil {
		return false
	}
	return b.http1.Has(u, 0) || u.Scheme == "http" && (b.pool.Protocols == nil || b.pool.Protocols.HTTP1())
}
