// Package hints reads what API vendors say about retrying beyond the standard status codes and
// Retry-After. Its two functions replace the policies of the same names in package retry, and fall
// back to them:
//
//	retry.New(base, retry.WithRetryable(hints.Retryable), retry.WithRetryAfter(hints.RetryAfter))
//
// No hint makes a request safe to send again: a POST still needs an idempotency key.
package hints

import (
	"bytes"
	"net/http"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/idemkey"
)

// Retryable is like [retry.Retryable], but for a status of 400 or more:
//
//   - X-Should-Retry or Stripe-Should-Retry, if "true" or "false", decides.
//   - A 403 is transient if it is a rate limit, as GitHub sends them: if [RetryAfter] finds a wait,
//     or X-RateLimit-Remaining is 0.
//   - Idempotent-Replayed: true makes it final, since every retry would get the same stored answer.
//   - A 409 to the retry of a request with an idempotency key is transient, as an earlier attempt may
//     still be running. To a first attempt it is an ordinary conflict, unless it names a wait.
func Retryable(req *http.Request, resp *http.Response, err error) bool {
	if err != nil || resp == nil || resp.StatusCode < http.StatusBadRequest {
		return retry.Retryable(req, resp, err)
	}
	for _, name := range [...]string{"X-Should-Retry", "Stripe-Should-Retry"} {
		switch strings.ToLower(strings.TrimSpace(resp.Header.Get(name))) {
		case "true":
			return true
		case "false":
			return false
		}
	}
	if strings.EqualFold(strings.TrimSpace(resp.Header.Get("Idempotent-Replayed")), "true") {
		return false
	}
	switch resp.StatusCode {
	case http.StatusForbidden:
		_, asked := RetryAfter(resp)
		return asked || isZero(resp.Header.Get("X-Ratelimit-Remaining"))
	case http.StatusConflict:
		_, asked := retry.RetryAfter(resp)
		return req != nil && idemkey.Has(req.Header) && (retry.Attempt(req) > 1 || asked)
	}
	return retry.Retryable(req, resp, err)
}

// RetryAfter is like [retry.RetryAfter], but gives the first of these that has a usable value:
//
//   - Retry-After-Ms, then X-Ms-Retry-After-Ms, in milliseconds.
//   - Retry-After, which may also be a Unix time.
//   - The longest time to the reset of a quota that is spent, from RateLimit, RateLimit-Reset (both
//     IETF drafts), X-RateLimit-Reset, X-Rate-Limit-Reset, or X-RateLimit-Reset-Requests and -Tokens.
//     A reset is in seconds from now, a Unix time in seconds or milliseconds, a date, or like "6m0s".
//     For a 429 that says of no quota that it is spent, the soonest reset that has no count.
//   - One minute, for a 403 or 429 whose JSON body names GitHub's secondary rate limit.
func RetryAfter(resp *http.Response) (time.Duration, bool) {
	if resp == nil {
		return 0, false
	}
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if wait, ok := milliseconds(strings.Join(resp.Header[name], ",")); ok {
			return wait, true
		}
	}
	if wait, ok := retryAfterOrUnixTime(resp); ok {
		return wait, true
	}
	if wait, ok := untilReset(resp); ok {
		return wait, true
	}
	if isSecondaryLimit(resp) {
		return time.Minute, true // what GitHub's manual asks for when no header says
	}
	return 0, false
}

func retryAfterOrUnixTime(resp *http.Response) (time.Duration, bool) {
	header := http.Header{"Date": resp.Header["Date"]}
	for _, value := range resp.Header["Retry-After"] {
		header.Add("Retry-After", unixToDate(value))
	}
	return retry.RetryAfter(&http.Response{Header: header})
}

func isSecondaryLimit(resp *http.Response) bool {
	if resp.StatusCode != http.StatusForbidden && resp.StatusCode != http.StatusTooManyRequests ||
		!strings.Contains(strings.ToLower(resp.Header.Get("Content-Type")), "json") {
		return false
	}
	// The message has the words with spaces, and the documentation_url with hyphens.
	body := bytes.ReplaceAll(bytes.ToLower(retry.Peek(resp, 1<<10)), []byte("-"), []byte(" "))
	return bytes.Contains(body, []byte("secondary rate limit")) || bytes.Contains(body, []byte("#abuse rate limits"))
}
