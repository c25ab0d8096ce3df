// Package hints reads what API vendors say about retrying beyond the standard status codes and
// Retry-After. Its two functions replace the policies of the same names in package retry, and fall
// back to them:
//
//	retry.New(base, retry.WithRetryable(hints.Retryable), retry.WithRetryAfter(hints.RetryAfter))
//
// No hint makes a request safe to send again: a POST still needs an idempotency key.
package hints

import (
	"math"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/limitheader"
)

// Retryable is like [retry.Retryable], but for a status of 400 or more:
//
//   - X-Should-Retry or Stripe-Should-Retry, if "true" or "false", decides.
//   - A 403 is transient if it is a rate limit, as GitHub sends them: if [RetryAfter] finds a wait,
//     or X-RateLimit-Remaining is 0.
//   - A 429 whose JSON body says that the account's credit or spending limit is used up is final. It knows
//     the codes of OpenAI, such as insufficient_quota, and of Anthropic.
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
		remaining, counted := limitheader.Seconds(resp.Header.Get("X-Ratelimit-Remaining"))
		return asked || counted && remaining == 0
	case http.StatusTooManyRequests:
		return !noCredit.Match(jsonStart(resp))
	case http.StatusConflict:
		_, asked := retry.RetryAfter(resp)
		if req != nil && idemkey.Has(req.Header) && (retry.Attempt(req) > 1 || asked) {
			return true
		}
	}
	return retry.Retryable(req, resp, err)
}

// RetryAfter is like [retry.RetryAfter], but gives the first of these that has a usable value:
//
//   - Retry-After-Ms, then X-Ms-Retry-After-Ms, in milliseconds.
//   - Retry-After, which may also be a Unix time.
//   - The longest time until a quota that is spent has room again, from the headers of the IETF drafts,
//     GitHub, GitLab, Discord, Okta, OpenAI or Anthropic. For a quota of tokens that is taken to be a fifth
//     of the time until it is full. For a 429 that says of no quota that it is spent,
//     the soonest reset that has no count. The quotas of a response that has an Age are ignored.
//   - For a 403 or 429 with a JSON body: the retryDelay of Google's RetryInfo, or one minute if it
//     names GitHub's secondary rate limit.
func RetryAfter(resp *http.Response) (time.Duration, bool) {
	if resp == nil {
		return 0, false
	}
	for _, name := range [...]string{"Retry-After-Ms", "X-Ms-Retry-After-Ms"} {
		if wait, ok := milliseconds(strings.Join(resp.Header[name], ",")); ok {
			return wait, true
		}
	}
	now := limitheader.Date(resp.Header)
	var lines []string
	for _, line := range resp.Header["Retry-After"] {
		lines = append(lines, limitheader.UnixToDate(line, now))
	}
	if wait, ok := limitheader.Wait(lines, now); ok {
		return wait, true
	}
	if wait, ok := untilReset(resp, now); ok {
		return wait, true
	}
	return waitInBody(resp)
}

// milliseconds returns the longest of the numbers in a header's value.
func milliseconds(value string) (longest time.Duration, found bool) {
	for number := range strings.SplitSeq(value, ",") {
		wait, ok := limitheader.Seconds(number)
		if wait < math.MaxInt64 {
			wait /= 1000
		}
		longest, found = max(longest, wait), found || ok
	}
	return longest, found
}

// untilReset returns the longest time until a spent quota has room. If a 429 does not say which
// quota is spent, it returns the soonest reset of those that give no count.
func untilReset(resp *http.Response, now time.Time) (wait time.Duration, found bool) {
	var spent, uncounted []time.Duration
	for _, q := range limitheader.Quotas(resp.Header, now) {
		switch {
		case q.Remaining == 0:
			spent = append(spent, q.Reset)
		case q.Remaining == limitheader.Unknown && resp.StatusCode == http.StatusTooManyRequests:
			uncounted = append(uncounted, q.Reset)
		}
	}
	switch {
	case len(spent) > 0:
		return slices.Max(spent), true
	case len(uncounted) > 0:
		return slices.Min(uncounted), true
	}
	return 0, false
}

// noCreditCodes say that an account has spent its credit, or reached a limit on spending. No retry mends that.
var noCreditCodes = []string{
	// OpenAI
	"insufficient_quota", "credit_balance_exhausted", "organization_usage_limit_exceeded",
	"(organization|project|api_key)_spend_limit_exceeded", "billing_hard_limit_reached", "billing_not_active",
	// Anthropic
	"enforced_spend_limit_reached",
}

// These are matched in the start of a body, which need not be a whole JSON value.
var (
	noCredit   = regexp.MustCompile(`"(code|type|error_code)"\s*:\s*"(` + strings.Join(noCreditCodes, "|") + `)"`)
	retryDelay = regexp.MustCompile(`"retry_?[dD]elay"\s*:\s*"([\d.]+)s"`)
	// The message has the words with spaces, and the documentation_url with hyphens.
	secondaryLimit = regexp.MustCompile(`(?i)secondary.rate.limit|#abuse-rate-limits`)
)

func waitInBody(resp *http.Response) (time.Duration, bool) {
	if resp.StatusCode != http.StatusForbidden && resp.StatusCode != http.StatusTooManyRequests {
		return 0, false
	}
	body := jsonStart(resp)
	if match := retryDelay.FindSubmatch(body); match != nil {
		return limitheader.Seconds(string(match[1]))
	}
	if secondaryLimit.Match(body) {
		return time.Minute, true // what GitHub's manual asks for when no header says
	}
	return 0, false
}

// jsonStart returns the start of resp's body if that is JSON. Google's RetryInfo follows a long list of quotas.
func jsonStart(resp *http.Response) []byte {
	if !strings.Contains(strings.ToLower(resp.Header.Get("Content-Type")), "json") {
		return nil
	}
	return retry.Peek(resp, 16<<10)
}
