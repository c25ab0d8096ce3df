package hints_test

import (
	"bufio"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/retrytest"
)

// response parses a status and header lines, parted by "|", as they would come off the wire.
// It is dated Unix time 2,000,000,000.
func response(t *testing.T, text string) *http.Response {
	text, body, _ := strings.Cut(text, "||")
	wire := "HTTP/1.1 " + strings.ReplaceAll(text, "|", "\r\n") + "\r\nDate: Wed, 18 May 2033 03:33:20 GMT\r\n\r\n" + body
	resp, err := http.ReadResponse(bufio.NewReader(strings.NewReader(wire)), nil)
	require.NoError(t, err)
	return resp
}

const (
	secondary = `|content-type: application/json; charset=utf-8||{"message":"You have exceeded a Secondary Rate Limit."}`
	forbidden = `|content-type: application/json||{"message":"Resource not accessible"}`
)

func TestRetryAfter(t *testing.T) {
	const none, s = time.Duration(-1), time.Second
	for text, want := range map[string]time.Duration{
		"429":                       none,
		"429|Retry-After: 3":        3 * s,
		"429|retry-after-ms: 1500":  1500 * time.Millisecond,
		"429|RETRY-AFTER-MS:  0.5 ": 500 * time.Microsecond,
		"429|x-ms-retry-after-ms: 20|Retry-After: 3":             20 * time.Millisecond,
		"429|x-ms-retry-after-ms: 20|retry-after-ms: 30":         30 * time.Millisecond,
		"429|retry-after-ms: 20|retry-after-ms: 30":              30 * time.Millisecond,
		"429|retry-after-ms: -5|Retry-After: 3":                  3 * s,
		"429|retry-after-ms: NaN":                                none,
		"429|retry-after-ms: 2040-01-01T00:00:00Z":               none,
		"429|retry-after-ms: 99999999999999999999":               math.MaxInt64,
		`429|RateLimit: "default";r=0;t=30`:                      30 * s,
		`429|RateLimit: "default";r=1;t=30`:                      none,
		`429|RateLimit: "default";r=0`:                           none,
		`429|RateLimit: "default";r=0;t=30|Retry-After: 3`:       3 * s,
		`429|RateLimit: "a";r=0;t=5, "b";r=9;t=99, "c";t=7;r=0`:  7 * s,
		`429|RateLimit: "a";r=9;t=99|ratelimit: b ; R = 0 ; T=5`: 5 * s,
		`429|RateLimit: "\";r=0;t=9,";r=1;t=5;pk=:cj0w:`:         none,
		"429|RateLimit: limit=100, remaining=0, reset=30":        30 * s,
		"429|RateLimit-Remaining: 0|RateLimit-Reset: 30":         30 * s,

		"403|x-ratelimit-remaining: 0|x-ratelimit-reset: 2000000042":           42 * s,
		"403|x-ratelimit-remaining: 0|x-ratelimit-reset: 1999999000":           0,
		"429|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2000000042.5":         42500 * time.Millisecond,
		"429|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2000000042500":        42500 * time.Millisecond,
		"429|X-RateLimit-Remaining: 0.0|X-RateLimit-Reset: 42":                 42 * s,
		"429|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 2033-05-18T03:34:02Z": 42 * s,
		"429|X-RateLimit-Remaining: 0|X-RateLimit-Reset: 9223372036854775807":  math.MaxInt64,
		"429|X-RateLimit-Remaining: 0|X-RateLimit-Reset: soon":                 none,
		"503|X-RateLimit-Remaining: 17|X-RateLimit-Reset: 2000000042":          none,
		"503|X-RateLimit-Reset: 2000000042":                                    none,

		"429|Retry-After: 2000000042":                                            42 * s,
		"429|Retry-After: 2000000042500":                                         42500 * time.Millisecond,
		"429|Retry-After: 1999999000":                                            0,
		"429|Retry-After: 86400":                                                 24 * time.Hour,
		"429|x-rate-limit-remaining: 0|x-rate-limit-reset: 2000000042":           42 * s,
		"503|X-Rate-Limit-Remaining: 5|X-Rate-Limit-Reset: 2000000042":           none,
		"429|x-ratelimit-remaining-requests: 0|x-ratelimit-reset-requests: 6m0s": 6 * time.Minute,
		"429|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 1M 2.5S":  12500 * time.Millisecond,
		"429|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: -1s":      none,
		"429|x-ratelimit-reset-requests: 6m0s":                                   6 * time.Minute,
		"429|x-rate-limit-reset: 2000000042":                                     42 * s,
		"429|x-ratelimit-reset-requests: 6m0s|x-ratelimit-reset-tokens: 2s":      400 * time.Millisecond,
		"429|x-ratelimit-remaining-requests: 59|x-ratelimit-reset-requests: 6m0s|x-ratelimit-remaining-tokens: 0|x-ratelimit-reset-tokens: 20ms": 4 * time.Millisecond,

		"429|Retry-After: 315360000":                 87600 * time.Hour,
		"429|RateLimit: default;a=0;w=30":            30 * s,
		`503|Age: 300|RateLimit: "default";r=0;t=30`: none,
		"429|X-RateLimit-Remaining: 0, 0|X-RateLimit-Reset: 2000000042|X-RateLimit-Reset-After: 1.5":                         1500 * time.Millisecond,
		"429|X-RateLimit-Remaining: -1|X-RateLimit-Reset: 0":                                                                 none,
		"429|x-ratelimit-limit-requests: 200|x-ratelimit-remaining-requests: 0|x-ratelimit-reset-requests: 24h0m0s":          432 * s,
		"429|anthropic-ratelimit-output-tokens-remaining: 0|anthropic-ratelimit-output-tokens-reset: 2033-05-18T03:33:40Z":   4 * s,
		"429|X-RateLimit-Remaining: 0, 900|X-RateLimit-Reset: 1, 1419704":                                                    s,
		"429|X-RateLimit-Remaining: 1, 0|X-RateLimit-Reset: 1|X-RateLimit-Reset: 50":                                         50 * s,
		`429|Content-Type: application/json||{"error": {"details": [{"@type": "google.rpc.RetryInfo", "retryDelay": "40.5s"`: 40500 * time.Millisecond,

		"403" + secondary:                time.Minute,
		"403|Retry-After: 3" + secondary: 3 * s,
		"500" + secondary:                none,
		"403" + forbidden:                none,
		`403|Content-Type: application/json||{"documentation_url":"/v3/#abuse-rate-limits"}`: time.Minute,
	} {
		got, ok := hints.RetryAfter(response(t, text))
		assert.Equal(t, want != none, ok, text)
		assert.Equal(t, max(want, 0), got, text)
	}
	_, ok := hints.RetryAfter(nil)
	assert.False(t, ok)
}

func TestRetryable(t *testing.T) {
	plain, keyed := &http.Request{Method: http.MethodPut}, &http.Request{Header: http.Header{"Idempotency-Key": {"k"}}}
	for text, want := range map[string][2]bool{
		"503":                            {true, true},
		"404":                            {false, false},
		"400|x-should-retry: true":       {true, true},
		"400|Stripe-Should-Retry: TRUE ": {true, true},
		"500|Stripe-Should-Retry: false": {false, false},
		"500|x-should-retry: maybe":      {true, true},
		"200|x-should-retry: true":       {false, false},
		"409":                            {false, false},
		"409|Retry-After: 1":             {false, true},
		"500|Idempotent-Replayed: true":  {false, false},
		"500|idempotent-replayed: TRUE ": {false, false},
		"500|Idempotent-Replayed: false": {true, true},
		"409|Stripe-Should-Retry: false": {false, false},
		"403|x-ratelimit-remaining: 0":   {true, true},
		"403|x-ratelimit-remaining: 10":  {false, false},
		"200|x-ratelimit-remaining: 0":   {false, false},
		`429|Content-Type: application/json||{"error": {"code": "insufficient_quota"}}`:                                                     {false, false},
		`429|Content-Type: application/json||{"error": {"code": "rate_limit_exceeded"}}`:                                                    {true, true},
		`429|Content-Type: application/json||{"error": {"code": "credit_balance_exhausted"}}`:                                               {false, false},
		`429|Content-Type: application/json||{"error": {"code": "organization_usage_limit_exceeded"}}`:                                      {false, false},
		`429|Content-Type: application/json||{"error": {"code": "project_spend_limit_exceeded"}}`:                                           {false, false},
		`429|Content-Type: application/json||{"error": {"code": "api_key_spend_limit_exceeded"}}`:                                           {false, false},
		`429|Content-Type: application/json||{"error":{"type":"rate_limit_error","details":{"error_code":"enforced_spend_limit_reached"}}}`: {false, false},
		`429|Content-Type: application/json||{"error": {"type": "rate_limit_error", "code": "slow_down"}}`:                                  {true, true},
		"403|Retry-After: 3": {true, true},
		"403" + secondary:    {true, true},
		"403" + forbidden:    {false, false},
	} {
		resp := response(t, text)
		assert.Equal(t, want, [2]bool{hints.Retryable(plain, resp, nil), hints.Retryable(keyed, resp, nil)}, text)
		body, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		_, whole, _ := strings.Cut(text, "||")
		assert.Equal(t, whole, string(body))
	}
	assert.True(t, hints.Retryable(plain, nil, io.EOF))
	assert.False(t, hints.Retryable(nil, nil, nil))
	assert.False(t, hints.Retryable(nil, response(t, "409"), nil))
}

func TestAConflictIsTransientOnlyOnARetry(t *testing.T) {
	conflict, ok := retrytest.Status(409), retrytest.Status(200)
	for want, steps := range map[int][]http.Handler{409: {conflict, ok}, 200: {retrytest.Status(504), conflict, conflict, ok}} {
		synctest.Test(t, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, steps...)
			client := &http.Client{Transport: retry.New(server.Transport(), retry.WithRetryable(hints.Retryable), retry.WithIdempotencyKeys())}
			resp, err := client.Post(server.URL, "", nil)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
			assert.Equal(t, want, resp.StatusCode)
		})
	}
}

func TestASpentQuotaIsWaitedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reset := time.Now().Add(42 * time.Second)
		server := retrytest.NewPipeServer(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("X-RateLimit-Remaining", "0")
			w.Header().Set("X-RateLimit-Reset", strconv.FormatInt(reset.Unix(), 10))
			w.WriteHeader(http.StatusForbidden)
		}), retrytest.Status(200))
		client := &http.Client{Transport: retry.New(server.Transport(), retry.WithRetryable(hints.Retryable), retry.WithRetryAfter(hints.RetryAfter))}
		resp, err := client.Get(server.URL)
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.WithinDuration(t, reset, server.Requests()[1].Time, 0)
	})
}

func FuzzRetryAfter(f *testing.F) {
	f.Add("1500", `"a";r=0;t=5`, "2000000042")
	f.Add("", "remaining=0, reset=99999999999999999999", "2000000042500")
	f.Fuzz(func(t *testing.T, ms, rateLimit, reset string) {
		wait, ok := hints.RetryAfter(&http.Response{Header: http.Header{
			"Retry-After-Ms": {ms}, "Ratelimit": {rateLimit}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {reset},
		}})
		require.True(t, wait == 0 || ok && wait > 0, "%v, %v", wait, ok)
	})
}

func ExampleRetryAfter() {
	resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}}
	resp.Header.Set("RateLimit", `"minute";r=0;t=30, "day";r=900;t=7200`)
	fmt.Println(hints.RetryAfter(resp))
	// Output: 30s true
}
