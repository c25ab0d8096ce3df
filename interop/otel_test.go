package interop

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// countResends goes below otelhttp, where the request's context has the attempt's span.
type countResends struct{ base http.RoundTripper }

func (c countResends) RoundTrip(req *http.Request) (*http.Response, error) {
	if n := retry.Attempt(req) - 1; n > 0 {
		trace.SpanFromContext(req.Context()).SetAttributes(attribute.Int("http.request.resend_count", n))
	}
	return c.base.RoundTrip(req)
}

func TestEachAttemptHasASpan(t *testing.T) {
	server := retrytest.NewServer(t, answer(503, "{}"), retrytest.Reset(), answer(200, "{}"))
	spans := tracetest.NewSpanRecorder()
	ctx, call := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "call")

	req, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	require.NoError(t, err)
	resp, err := retry.New(otelhttp.NewTransport(countResends{server.Transport()}), fast).RoundTrip(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())

	var got []string
	for _, span := range spans.Ended() {
		assert.Equal(t, call.SpanContext(), span.Parent())
		attributes := attribute.NewSet(span.Attributes()...)
		resends, counted := attributes.Value("http.request.resend_count")
		got = append(got, fmt.Sprint(span.Status().Code, counted, resends.AsInt64()))
	}
	assert.Equal(t, []string{"Error false 0", "Error true 1", "Unset true 2"}, got)
}
