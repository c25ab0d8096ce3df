package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/stormtest"
)

// A setup is a way to set up a library, with the library's own delays.
type setup struct {
	name string
	wrap func(base http.RoundTripper) http.RoundTripper
}

func oursWith(name string, opts ...retry.Option) setup {
	return setup{name, func(base http.RoundTripper) http.RoundTripper { return retry.New(base, opts...) }}
}

var quotaClients = []setup{
	oursWith("retry"),
	withPacing,
	retryableHTTP,
	{"AWS SDK, adaptive", awsAdaptive},
}

// awsAdaptive sends requests through the SDK's own retry middleware, and tells it that a 429 is
// throttling. It gets as many attempts as ours.
func awsAdaptive(base http.RoundTripper) http.RoundTripper {
	var retryer aws.Retryer = awsretry.NewAdaptiveMode(func(o *awsretry.AdaptiveModeOptions) {
		o.StandardOptions = append(o.StandardOptions, func(s *awsretry.StandardOptions) { s.MaxAttempts = attempts })
	})
	loop := awsretry.NewAttemptMiddleware(retryer, func(req any) any { return req })
	return transportFunc(func(req *http.Request) (resp *http.Response, err error) {
		send := middleware.FinalizeHandlerFunc(func(context.Context, middleware.FinalizeInput) (out middleware.FinalizeOutput, _ middleware.Metadata, _ error) {
			switch resp, err = base.RoundTrip(req); {
			case err == nil && resp.StatusCode == http.StatusTooManyRequests:
				err = &smithy.GenericAPIError{Code: "TooManyRequestsException"}
			case err == nil && resp.StatusCode != http.StatusOK:
				err = awsStatus(resp.StatusCode)
			}
			return out, middleware.Metadata{}, err
		})
		if _, _, failure := loop.HandleFinalize(ticking{req.Context()}, middleware.FinalizeInput{Request: req}, send); failure != nil {
			return nil, errors.Join(failure, err)
		}
		return resp, nil
	})
}

// A ticking context lets a microsecond pass whenever someone waits on it. The SDK can wait for zero
// time until a token is due, and virtual time would then stand still.
type ticking struct{ context.Context }

func (c ticking) Done() <-chan struct{} {
	time.Sleep(time.Microsecond)
	return c.Context.Done()
}

type awsStatus int

func (s awsStatus) Error() string       { return http.StatusText(int(s)) }
func (s awsStatus) HTTPStatusCode() int { return int(s) }

// firstSeed is that of the drawn outages, jobs and fleets. The rules were not tuned on these.
const firstSeed = 10_000

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }

func quotaFigures(t *testing.T) {
	scores := table{{"Client", "Whole", "Good", "Worst job's success", "Median load", "Median time", "Worst time"}}
	add := func(name string, s stormtest.JobScore) {
		scores.add(name, percent(s.Whole), percent(s.Good), percent(s.WorstSuccess),
			fmt.Sprintf("%.2f", s.MedianLoad), fmt.Sprintf("%.2f", s.MedianTime), fmt.Sprintf("%.1f", s.WorstTime))
	}
	for _, c := range quotaClients {
		add(c.name, stormtest.ScoreJobs(t, stormtest.DrawJob, firstSeed, 280, c.wrap))
	}
	add("retry, WithPacing, if the quota is announced", stormtest.ScoreJobs(t, stormtest.DrawAnnouncedJob, firstSeed, 280, quotaClients[1].wrap))
	publish(t, "docs/benchmarks.md", "quotas", scores.String())
}
