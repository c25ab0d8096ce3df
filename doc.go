// Package retry makes an HTTP client retry what is safe to retry:
//
//	client.Transport = retry.New(http.DefaultTransport)
//
// It retries 408, 429, 5xx and dropped connections, up to six attempts. It obeys Retry-After, outlasts
// a restart of 15 s, waits its turn at a rate limit, and resumes downloads that break off.
//
// With no options, four promises hold:
//
//   - Never twice by accident. A request is sent again only if that is safe; see [Idempotent].
//   - Never the wrong bytes. A repeated upload and a resumed download are exact, or they fail.
//   - Bounded retries. However many calls fail, one Transport sends a dead server about 20 retries,
//     and then one a second; see [Budget]. So share the Transport.
//   - Free when healthy. A plain GET or PUT that succeeds at once allocates nothing and takes no lock.
//     The README lists the calls that cost a little.
//
// # What you get
//
// You get the last attempt's outcome. A response, even a 503, comes with its body and a nil error,
// as it would without this package. [Outcome] tells why the call stopped, and [Attempt] how many
// attempts it took.
//
// # How long it takes
//
// A call to a dead server takes about 20 s. The context's deadline and [net/http.Client.Timeout] cover
// all attempts and the waits between them. [WithMaxElapsed] limits only the waits, and
// [WithAttemptTimeout] a single attempt. The file docs/retrying.md has the five rules of waiting.
//
// # Options
//
// Most programs need none. For many calls at an unknown rate limit, see [WithPacing]. For an API
// that takes only POSTs, see [WithRetryRefused]. For a service with several hosts, see [WithReplicas],
// [WithHedging] and [WithBreaker]. [Transport.Status] shows what a Transport is doing.
//
// If one Transport wraps another, their attempts do not multiply: when the inner one gives up, so does the outer one.
package retry
