package bench

import (
	"net/http"
	"time"

	"github.com/PuerkitoBio/rehttp"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/hashicorp/go-retryablehttp"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
)

// Every library makes six attempts, with delays that double from a base up to a cap.
const attempts = 6

type delays struct{ base, limit time.Duration }

var (
	usual = delays{250 * time.Millisecond, 30 * time.Second}
	// Not every library takes a delay of zero.
	noDelay = delays{1, 1}
)

type library struct {
	name string
	wrap func(base http.RoundTripper, d delays) http.RoundTripper
}

var (
	bare = library{"net/http alone", func(base http.RoundTripper, _ delays) http.RoundTripper { return base }}

	ours = library{"retry", func(base http.RoundTripper, d delays) http.RoundTripper {
		if d == usual {
			return retry.New(base)
		}
		// The budget does its bookkeeping, but is too large to hold back a benchmark's retries.
		return retry.New(base, retry.WithBudget(retry.Budget{Tokens: 1 << 30}),
			retry.WithBackoff(backoff.Config{Base: d.base, MaxDelay: d.limit, Strategy: backoff.JitterFull}))
	}}

	peers = []library{
		{"go-retryablehttp", func(base http.RoundTripper, d delays) http.RoundTripper {
			client := retryablehttp.NewClient()
			client.HTTPClient.Transport, client.Logger = base, nil
			client.RetryMax, client.RetryWaitMin, client.RetryWaitMax = attempts-1, d.base, d.limit
			return client.StandardClient().Transport
		}},
		{"failsafe-go", func(base http.RoundTripper, d delays) http.RoundTripper {
			return failsafehttp.NewRoundTripper(base, failsafePolicy(d).Build())
		}},
		{"rehttp", func(base http.RoundTripper, d delays) http.RoundTripper {
			return rehttp.NewTransport(base,
				rehttp.RetryAll(rehttp.RetryMaxRetries(attempts-1), rehttp.RetryAny(rehttp.RetryTemporaryErr(), rehttp.RetryStatusInterval(500, 600))),
				rehttp.ExpJitterDelay(d.base, d.limit))
		}},
	}

	failsafeWithBudget = library{"failsafe-go, with its budget", func(base http.RoundTripper, d delays) http.RoundTripper {
		return failsafehttp.NewRoundTripper(base, failsafePolicy(d).WithBudget(budget.New()).Build())
	}}

	retriers        = append([]library{ours}, peers...)
	bareAndRetriers = append([]library{bare}, retriers...)
)

func failsafePolicy(d delays) retrypolicy.Builder[*http.Response] {
	return failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(attempts).WithBackoff(d.base, d.limit).WithJitterFactor(0.25)
}

func (l library) withUsualDelays(base http.RoundTripper) http.RoundTripper {
	return l.wrap(base, usual)
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }
