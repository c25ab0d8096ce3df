package retry

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/upstream"
)

// freshQuery follows once more the redirects that led to req, whose signed URL may have expired, and
// returns the query that they end in now. Nothing but the query may change at any hop: the headers
// that http.Client chose for each request, credentials among them, were meant for that place.
func (t *Transport) freshQuery(ctx context.Context, req *http.Request) (query string, ok bool) {
	redirects, ok := redirectsTo(req)
	unsafe := func(resp *http.Response) bool {
		hop := originalOf(resp)
		return methodOf(hop) != http.MethodGet || hasBody(hop) || !t.rules.idempotent(hop)
	}
	if !ok || len(redirects) == 0 || slices.ContainsFunc(redirects, unsafe) {
		return "", false
	}
	query = originalOf(redirects[0]).URL.RawQuery
	for _, old := range redirects {
		hop := withOwnHeader(ctx, originalOf(old))
		hop.URL.RawQuery = query
		resp, err := t.RoundTrip(hop)
		if err != nil {
			return "", false
		}
		_ = resp.Body.Close()
		was, now := target(hop.URL, old), target(hop.URL, resp)
		if was == nil || now == nil || withoutQuery(was) != withoutQuery(now) {
			return "", false
		}
		query = now.RawQuery
	}
	return query, query != req.URL.RawQuery
}

// redirectsTo returns the responses that led to req, first to last, and whether it could trace them all.
func redirectsTo(req *http.Request) (redirects []*http.Response, traced bool) {
	for resp := req.Response; resp != nil; resp = originalOf(resp).Response {
		if resp.Request == nil || resp.Request.URL == nil || slices.Contains(redirects, resp) {
			return nil, false
		}
		redirects = append(redirects, resp)
	}
	slices.Reverse(redirects)
	return redirects, true
}

// originalOf returns the request that resp answers, as it was before a group, WithPrepare or a
// transport below edited it.
func originalOf(resp *http.Response) *http.Request {
	return cmp.Or(callContextOf(resp.Request.Context()).original, resp.Request)
}

// hasLeftOrigin reports whether req, or a redirect on the way to it, goes elsewhere than to the origin
// that the caller addressed or its group. So it does if that cannot be told.
func (t *Transport) hasLeftOrigin(req *http.Request) bool {
	redirects, traced := redirectsTo(req)
	if len(redirects) == 0 {
		return !traced
	}
	home := originalOf(redirects[0]).URL
	secured := &url.URL{Scheme: "https", Host: strings.TrimSuffix(home.Host, ":80")}
	isAway := func(u *url.URL) bool {
		upgraded := home.Scheme == "http" && origin.KeyOf(u) == origin.KeyOf(secured)
		return origin.KeyOf(u) != origin.KeyOf(home) && !upgraded && !t.scheduler.SameGroup(home, u)
	}
	return isAway(req.URL) || slices.ContainsFunc(redirects, func(resp *http.Response) bool { return isAway(originalOf(resp).URL) })
}

// prepare lets edits change req. If req has left its origin, an edit could carry a secret there, so only
// the removal of headers is kept.
func prepare(req *http.Request, edits []func(*http.Request) error, leftOrigin bool) error {
	edited := req
	if leftOrigin {
		edited = req.Clone(req.Context())
	}
	for _, edit := range edits {
		if err := edit(edited); err != nil {
			return err
		}
	}
	maps.DeleteFunc(req.Header, func(name string, values []string) bool { return len(values) > 0 && len(edited.Header[name]) == 0 })
	return nil
}

// isRedirect reports whether an http.Client may follow resp.
func isRedirect(resp *http.Response) bool {
	return resp.StatusCode/100 == 3 && resp.StatusCode != http.StatusNotModified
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

// keepRedirectHome mends a redirect from a member of a group to itself, such as one that adds a slash. If that
// named another member than the caller did, http.Client would drop the caller's credentials and cookies.
// It reports whether the redirect stays at the member that sent it.
func keepRedirectHome(resp *http.Response, addressed *url.URL, host string) bool {
	if !isRedirect(resp) {
		return false
	}
	member := &url.URL{Scheme: addressed.Scheme, Host: host}
	location := target(member, resp)
	if location == nil || origin.KeyOf(location) != origin.KeyOf(member) {
		return false
	}
	if given, _ := url.Parse(resp.Header.Get("Location")); given.Host != "" {
		given.Host = addressed.Host
		resp.Header.Set("Location", given.String())
	}
	return true
}

// followRedirectInGroup tells the route of a call to a group which response has redirected it there.
func followRedirectInGroup(route *upstream.Route, redirect *http.Response) {
	if from := redirect.Request; from != nil && from.URL != nil {
		route.Redirected(from.URL, !callContextOf(from.Context()).staysAtMember)
	}
}
