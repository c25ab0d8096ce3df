package retry

import (
	"context"
	"net/http"
	"net/url"
	"slices"
)

// freshQuery follows once more the redirects that led to req, whose signed URL may have expired, and
// returns the query that they end in now. Nothing but the query may change at any hop: the headers
// that http.Client chose for each request, credentials among them, were meant for that place.
func (t *Transport) freshQuery(ctx context.Context, req *http.Request) (query string, ok bool) {
	redirects, ok := redirectsTo(req, t.rules.idempotent)
	if !ok {
		return "", false
	}
	query = redirects[0].Request.URL.RawQuery
	for _, old := range redirects {
		hop := withOwnHeader(ctx, old.Request)
		hop.URL.RawQuery = query
		resp, err := t.RoundTrip(hop)
		if err != nil {
			return "", false
		}
		_ = resp.Body.Close()
		was, now := target(old.Request.URL, old), target(old.Request.URL, resp)
		if was == nil || now == nil || withoutQuery(was) != withoutQuery(now) {
			return "", false
		}
		query = now.RawQuery
	}
	return query, query != req.URL.RawQuery
}

// redirectsTo returns the responses that led to req, first to last, if there are any and all their
// requests are safe to repeat.
func redirectsTo(req *http.Request, idempotent func(*http.Request) bool) (redirects []*http.Response, ok bool) {
	for resp := req.Response; resp != nil; resp = resp.Request.Response {
		if resp.Request == nil || methodOf(resp.Request) != http.MethodGet || hasBody(resp.Request) || !idempotent(resp.Request) {
			return nil, false
		}
		redirects = append(redirects, resp)
	}
	slices.Reverse(redirects)
	return redirects, len(redirects) > 0
}

// target returns where resp, the answer to a request for u, redirects to. That is nil if it does not.
func target(u *url.URL, resp *http.Response) *url.URL {
	location := resp.Header.Get("Location")
	if resp.StatusCode/100 != 3 || location == "" {
		return nil
	}
	next, _ := u.Parse(location)
	return next
}

func withoutQuery(u *url.URL) string {
	bare := *u
	bare.RawQuery, bare.ForceQuery, bare.Fragment = "", false, ""
	return bare.String()
}
