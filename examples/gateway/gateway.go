package main

import (
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/hints"
)

// No attempt starts after retryFor, and none takes longer than attemptTimeout. So a caller has its answer within 5 s.
// The timeout is the longer of the two, so a backend that is too slow is not asked again.
const (
	retryFor       = 2 * time.Second
	attemptTimeout = 3 * time.Second
)

// newGateway returns a reverse proxy for backend. It sends through base, which may be nil.
func newGateway(backend *url.URL, base http.RoundTripper) http.Handler {
	return &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(backend) },
		Transport: retry.New(base,
			retry.WithMaxElapsed(retryFor),
			retry.WithAttemptTimeout(attemptTimeout),
			retry.WithRetryable(allBut429),
			retry.WithIdempotent(byMethod)),
		ModifyResponse: func(resp *http.Response) error {
			stopRetriesAbove(resp.Header, retry.Outcome(resp, nil))
			return nil
		},
		ErrorHandler: func(w http.ResponseWriter, _ *http.Request, err error) {
			stopRetriesAbove(w.Header(), retry.Outcome(nil, err))
			if os.IsTimeout(err) {
				w.WriteHeader(http.StatusGatewayTimeout)
			} else {
				w.WriteHeader(http.StatusBadGateway)
			}
		},
	}
}

// allBut429 passes a 429 on, since it is the caller who must slow down. Through hints, it obeys
// the X-Should-Retry of a gateway below.
func allBut429(req *http.Request, resp *http.Response, err error) bool {
	if err == nil && resp.StatusCode == http.StatusTooManyRequests {
		return false
	}
	return hints.Retryable(req, resp, err)
}

// byMethod ignores an Idempotency-Key. That comes from the caller, and the backend may not honour it.
func byMethod(req *http.Request) bool {
	return retry.Idempotent(&http.Request{Method: req.Method})
}

// stopRetriesAbove tells the hops above that this one has given up, so that they do not multiply its attempts.
// A request that it may not repeat is left for the caller to judge.
func stopRetriesAbove(header http.Header, outcome retry.Decision) {
	if outcome != retry.Done && outcome != retry.NotIdempotent {
		header.Set("X-Should-Retry", "false")
	}
}
