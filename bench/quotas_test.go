package bench

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awsretry "github.com/aws/aws-sdk-go-v2/aws/retry"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/require"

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
	oursWith("retry, WithPacing", retry.WithPacing()),
	{"go-retryablehttp", func(base http.RoundTripper) http.RoundTripper {
		c := retryablehttp.NewClient()
		c.HTTPClient.Transport, c.Logger = base, nil
		return c.StandardClient().Transport
	}},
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

func quotaFigures(t *testing.T) {
	heading := []string{"Scenario"}
	for _, c := range quotaClients {
		heading = append(heading, c.name)
	}
	quotas, storms := table{heading}, table{heading}
	for _, q := range stormtest.Quotas {
		var cells []string
		for _, c := range quotaClients {
			r := q.Run(t, c.wrap)
			cells = append(cells, fmt.Sprintf("%s in %.2f", outcome(r), q.Time(r)))
		}
		quotas.add(q.Name, cells...)
	}
	publish(t, "docs/benchmarks.md", "quotas", quotas.String())
	for _, s := range stormtest.Standard {
		s.Deadline = time.Minute // or the SDK's calls would wait for hours at a server that refuses all
		var cells []string
		for _, c := range quotaClients {
			cells = append(cells, outcome(s.Run(t, c.wrap)))
		}
		storms.add(s.Name, cells...)
	}
	publish(t, "docs/benchmarks.md", "storms-own-delays", storms.String())

	const title = "50 workers, and a limit of 100 a second that is 20 in the second minute"
	requests, refusals := newChart(t, title, "seconds", "requests a second"), newChart(t, title, "seconds", "429s a second")
	for _, c := range quotaClients {
		arrivals := stormtest.Changing.Run(t, c.wrap).Arrivals
		requests.line(c.name, perSecond(arrivals, 3*time.Minute, 3*time.Second))
		arrivals = slices.DeleteFunc(arrivals, func(a stormtest.Arrival) bool { return a.Status == http.StatusOK })
		refusals.line(c.name, perSecond(arrivals, 3*time.Minute, 3*time.Second))
	}
	requests.Y.Max, refusals.Y.Max = 180, 60
	for name, c := range map[string]*chart{"quota-requests": requests, "quota-refusals": refusals} {
		c.X.Min, c.Y.Min, c.X.Tick.Marker, c.Y.Tick.Marker = 0, 0, ticksEvery(30), ticksEvery(20)
		c.Legend.XOffs = 200
		c.save(name)
	}
}

// turnCost returns the processor time of one turn in a line of so many calls. Each call that gets its
// turn is replaced by a new one, so the line keeps its length. The waits are in virtual time.
func turnCost(t *testing.T, length int) time.Duration {
	const turns = 20_000
	start, stop := make(chan struct{}), make(chan struct{})
	took := make(chan time.Duration, 1)
	go func() { // outside the bubble, where the clock is real
		<-start
		began := time.Now()
		<-stop
		took <- time.Since(began)
	}()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var mu sync.Mutex
		quota, served := stormtest.Bucket(1000, 100, 0, 0)(), 0
		began := time.Now()
		rt := retry.New(transportFunc(func(*http.Request) (*http.Response, error) {
			mu.Lock()
			defer mu.Unlock()
			if time.Since(began) > 0 { // not the crowd's first attempts
				switch served++; served {
				case turns:
					close(start)
				case 2 * turns:
					close(stop)
					cancel()
				}
			}
			return &http.Response{StatusCode: quota(stormtest.Request{At: time.Since(began)}).Status, Body: http.NoBody}, nil
		}), retry.WithPacing())
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, stormtest.Origin, nil)
		require.NoError(t, err)
		var workers sync.WaitGroup
		for range length {
			workers.Go(func() {
				for ctx.Err() == nil {
					_, _ = rt.RoundTrip(req) //nolint:bodyclose // there is no body
				}
			})
		}
		workers.Wait()
	})
	return <-took / turns
}

func lineFigures(t *testing.T) {
	var short, long []float64
	for range 9 {
		short, long = append(short, float64(turnCost(t, 1_000))), append(long, float64(turnCost(t, 100_000)))
	}
	publish(t, "docs/benchmarks.md", "line", table{
		{"One paced call", "1,000 in line", "100,000 in line", "ratio"},
		{"time", fmt.Sprintf("%.1f µs", median(short)/1000), fmt.Sprintf("%.1f µs", median(long)/1000), fmt.Sprintf("%.2f", median(long)/median(short))},
	}.String())
}

// nginxFigures needs nginx on PATH.
func nginxFigures(t *testing.T) {
	out, err := exec.Command("go", "test", "-C", "../interop", "-run=^$", "-bench=LimitReq", "-benchtime=1x").CombinedOutput()
	require.NoError(t, err, "%s", out)
	results := table{{"Client", "Calls that succeeded, of 2,000", "Load", "Time"}}
	for _, row := range regexp.MustCompile(`\| (.*) \|`).FindAllStringSubmatch(string(out), -1) {
		results = append(results, strings.Split(row[1], " | "))
	}
	require.Len(t, results, 5)
	publish(t, "docs/benchmarks.md", "nginx", results.String())
}
