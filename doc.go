// Package retry makes an HTTP client retry what is safe to retry:
//
//	client.Transport = retry.New(http.DefaultTransport)
//
// It retries 408, 429, 5xx and dropped connections, up to six attempts, with jittered backoff or as
// Retry-After asks. It outlasts a restart of 15 s, waits its turn at a rate limit, and resumes
// downloads that break off. With no options four promises hold:
//
//   - Never twice by accident. Only an idempotent or keyed request is sent again; see [Idempotent].
//   - Never the wrong bytes. A replayed upload and a resumed download are exact, or they fail.
//   - Bounded retries. However many calls fail, one Transport sends a dead origin about 20 retries,
//     then one a second; see [Budget]. So share the Transport.
//   - Free when healthy. A call that succeeds at once allocates nothing and takes no lock, unless it is
//     not idempotent, is a redirect, is a write with a key or a precondition, has a request body with no GetBody, or is a
//     GET whose response has an ETag or a Last-Modified.
//
// The caller gets the last attempt's outcome. A response, even a 503, comes with its body and
// a nil error, as it would without this package. [Outcome] tells why the call stopped, and [Attempt]
// how many attempts it took.
//
// The context's deadline and [net/http.Client.Timeout] cover all attempts and the waits between
// them, and no wait begins that would pass either. Without one, a call to a dead server takes about 20 s.
// [WithAttemptTimeout] limits a single attempt.
//
// Most programs need no option. For many calls at an unknown rate limit, see [WithPacing]. For an API
// that takes only POSTs, see [WithRetryRefused]. For a service with several hosts, see [WithReplicas],
// [WithHedging] and [WithBreaker]. [Transport.Status] shows what it is doing.
//
// Stacked Transports do not multiply attempts: if the innermost gives up, so do the others.
package retry
