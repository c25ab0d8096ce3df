package otelretry_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/otelretry"
	"github.com/retry/retry/retrytest"
)

var everySecond = retry.WithBackoff(backoff.Config{Base: time.Second, Factor: 1})

// scraped returns the option, and a function that gives what Prometheus would read.
func scraped(t *testing.T) (retry.Option, func() string) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	require.NoError(t, err)
	return otelretry.WithTelemetry(sdkmetric.NewMeterProvider(sdkmetric.WithReader(exporter))), func() string {
		page := httptest.NewRecorder()
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		require.Equal(t, http.StatusOK, page.Code, page.Body)
		return page.Body.String()
	}
}

// sum adds up the series of a metric that have the label given.
func sum(page, name, label string) (total int) {
	for _, series := range regexp.MustCompile(`(?m)^http_client_retry_`+name+`\{(.*)\} (.*)$`).FindAllStringSubmatch(page, -1) {
		if value, _ := strconv.ParseFloat(series[2], 64); strings.Contains(series[1], label) {
			total += int(value)
		}
	}
	return total
}

func call(ctx context.Context, rt http.RoundTripper, method, url string) retry.Decision {
	req, _ := http.NewRequestWithContext(ctx, method, url, nil)
	resp, err := rt.RoundTrip(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body)
		_ = resp.Body.Close()
	}
	return retry.Outcome(resp, err)
}

func TestTheCountsAreWhatTheServerSaw(t *testing.T) {
	telemetry, scrape := scraped(t)
	requests, decisions := map[string]int{}, map[retry.Decision]int{}
	waited := 4 * time.Second // within the download
	synctest.Test(t, func(t *testing.T) {
		routes := http.NewServeMux()
		routes.Handle("/down", retrytest.Status(503))
		routes.Handle("/slow", retrytest.Script(retrytest.Hang(), retrytest.Status(200)))
		routes.Handle("/cut", retrytest.Cut(4, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("ETag", `"v1"`)
			http.ServeContent(w, r, "", time.Time{}, strings.NewReader("0123456789"))
		})))
		server := retrytest.NewPipeServer(t, routes)
		rt := retry.New(server.Transport(), telemetry, everySecond, retry.WithHedgeAfter(time.Minute))

		decisions[call(t.Context(), rt, "GET", server.URL+"/cut")]++
		decisions[call(t.Context(), rt, "GET", server.URL+"/slow")]++
		var mu sync.Mutex
		var calls sync.WaitGroup
		for range 500 { // far more than the budget lets retry
			calls.Go(func() {
				start := time.Now()
				decision := call(t.Context(), rt, "GET", server.URL+"/down?secret")
				mu.Lock()
				defer mu.Unlock()
				decisions[decision]++
				waited += time.Since(start) // the server takes no time
			})
		}
		calls.Wait()
		for _, r := range server.Requests() {
			requests[r.URL.Path]++
		}
	})

	page := scrape()
	require.Equal(t, 5, requests["/cut"])
	require.Less(t, requests["/down"], 700)
	assert.Equal(t, 502, sum(page, "calls_total", ""))
	assert.Equal(t, requests["/cut"]+requests["/slow"]+requests["/down"], sum(page, "attempts_total", ""))
	assert.Equal(t, requests["/down"], sum(page, "attempts_total", `http_response_status_code="503"`))
	assert.Equal(t, 1, sum(page, "attempts_total", `retry_attempt_kind="hedge"`))
	assert.Equal(t, 3, sum(page, "attempts_total", `retry_attempt_kind="resume"`), "and one retry, after a part that got no further")
	assert.Equal(t, requests["/down"]-500+4, sum(page, "retries_total", ""))
	assert.Equal(t, 500, sum(page, "give_ups_total", ""))
	assert.Equal(t, decisions[retry.OverBudget], sum(page, "give_ups_total", `retry_decision="over_budget"`))
	assert.Equal(t, int(waited.Seconds()), sum(page, "wait_duration_seconds_sum", ""))
	assert.NotRegexp(t, "secret|/down", page)
}

type unreachable struct{}

func (unreachable) RoundTrip(req *http.Request) (*http.Response, error) {
	return nil, fmt.Errorf("secret: %s", req.URL)
}

func TestLabelsAreBounded(t *testing.T) {
	telemetry, scrape := scraped(t)
	rt := retry.New(unreachable{}, telemetry)
	for i := range 1000 {
		call(t.Context(), rt, fmt.Sprint("METHOD", i), fmt.Sprintf("https://host%d.test:%d/", i%500, 1+i))
	}
	page := scrape()
	assert.Equal(t, 101, strings.Count(page, "\nhttp_client_retry_attempts_total"))
	assert.Equal(t, 900, sum(page, "attempts_total", `server_address="_OTHER"`))
	assert.NotRegexp(t, "secret|METHOD", page)
}

func TestSpanEvents(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, spans := retrytest.NewPipeServer(t, retrytest.Status(200), retrytest.Reset(), retrytest.Status(503)), tracetest.NewSpanRecorder()
		rt := retry.New(server.Transport(), otelretry.WithTelemetry(nil), everySecond, retry.WithMaxAttempts(2))
		ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "work")
		call(ctx, rt, "GET", "http://API.test/healthy")
		call(ctx, rt, "GET", "http://API.test/path?secret")
		span.End()

		var got []string
		for _, event := range spans.Ended()[0].Events() {
			attributes := attribute.NewSet(event.Attributes...)
			got = append(got, event.Name+" "+attributes.Encoded(attribute.DefaultEncoder()))
		}
		const where = "server.address=api.test,server.port=80"
		assert.Equal(t, []string{
			"http.client.retry.attempt error.type=connection,http.request.method=GET,http.request.resend_count=0," +
				"retry.attempt.duration=0,retry.attempt.kind=first," + where,
			"http.client.retry.attempt error.type=503,http.request.method=GET,http.request.resend_count=1,http.response.status_code=503," +
				"retry.attempt.duration=0,retry.attempt.kind=retry," + where,
			"http.client.retry.give_up http.request.method=GET,retry.decision=attempts_used," + where,
		}, got)
	})
}

func ExampleWithTelemetry() {
	server := httptest.NewServer(retrytest.Script(retrytest.Status(503), retrytest.Status(200)))
	defer server.Close()

	reader := sdkmetric.NewManualReader()
	client := retry.NewClient(otelretry.WithTelemetry(sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))))
	call(context.Background(), client.Transport, http.MethodGet, server.URL)

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(context.Background(), &collected); err != nil {
		log.Print(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "http.client.retry.retries" {
			fmt.Println(m.Name, m.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		}
	}
	// Output: http.client.retry.retries 1
}

func TestA200ThatIsCutAndRetriedHasAnErrorType(t *testing.T) {
	telemetry, scrape := scraped(t)
	synctest.Test(t, func(t *testing.T) {
		whole := retrytest.Reply(200, "0123456789")
		server := retrytest.NewPipeServer(t, retrytest.Cut(4, whole), whole)
		require.Equal(t, retry.Done, call(t.Context(), retry.New(server.Transport(), telemetry, retry.WithResponseBuffer(100)), "GET", server.URL))
	})
	assert.Equal(t, 1, sum(scrape(), "attempts_total", `error_type="connection"`))
	assert.Equal(t, 2, sum(scrape(), "attempts_total", `http_response_status_code="200"`))
}

func TestAClientsTimeoutIsNamed(t *testing.T) {
	telemetry, scrape := scraped(t)
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Hang())
		client := &http.Client{Transport: retry.New(server.Transport(), telemetry), Timeout: time.Second}
		for range 50 { // net/http gives either of two errors
			_, err := client.Get(server.URL)
			require.Error(t, err)
		}
	})
	assert.Equal(t, 50, sum(scrape(), "attempts_total", `error_type="timeout"`))
}

func TestAVariableReplacesTheKnownMethods(t *testing.T) {
	t.Setenv("OTEL_INSTRUMENTATION_HTTP_KNOWN_METHODS", "GET, PROPFIND")
	telemetry, scrape := scraped(t)
	for _, method := range []string{"PROPFIND", "PUT", "propfind"} {
		call(t.Context(), retry.New(unreachable{}, telemetry), method, "http://a.test")
	}
	assert.Equal(t, 1, sum(scrape(), "calls_total", `http_request_method="PROPFIND"`))
	assert.Equal(t, 2, sum(scrape(), "calls_total", `http_request_method="_OTHER"`))
}

func TestTheHostHeaderNamesTheServer(t *testing.T) {
	telemetry, scrape := scraped(t)
	server := retrytest.NewServer(t)
	req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	req.Host = "api.example.com"
	resp, err := retry.New(nil, telemetry).RoundTrip(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	assert.Contains(t, scrape(), `server_address="api.example.com",server_port="80"`)
	assert.NotContains(t, scrape(), "127.0.0.1")
}

type answers struct{ resp *http.Response }

func (a answers) RoundTrip(*http.Request) (*http.Response, error) { return a.resp, nil }

func TestAHealthyCallMakesNoAttributeSets(t *testing.T) {
	telemetry, page := scraped(t)
	rt := retry.New(answers{&http.Response{StatusCode: http.StatusOK, Body: http.NoBody}}, telemetry)
	req := httptest.NewRequest(http.MethodGet, "https://api.test/", nil)
	assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { _, _ = rt.RoundTrip(req) }), 6.0)
	assert.Equal(t, 101, sum(page(), "calls_total", "done"))
}
