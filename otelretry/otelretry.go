// Package otelretry reports what a retry.Transport does to OpenTelemetry:
//
//	retry.New(base, otelretry.WithTelemetry(nil))
//
// It records these metrics, each with http.request.method, server.address and server.port:
//
//	http.client.retry.calls          calls that have returned, by retry.decision
//	http.client.retry.attempts       requests that were sent, by retry.attempt.kind,
//	                                 and http.response.status_code or error.type
//	http.client.retry.retries        the attempts that followed a failure: retries and resumes
//	http.client.retry.give_ups       calls and downloads that ended in a failure, by retry.decision
//	http.client.retry.wait.duration  a histogram of the waits before attempts, in seconds
//
// If the request's context has a span, it adds the events http.client.retry.attempt, for each attempt
// but a first that ends the call, and http.client.retry.give_up.
//
// [Observe] adds gauges for the state of each origin.
//
// No attribute holds a path, a query or an error's text, and each has a bounded number of values.
// This is a module of its own, so that package retry does not depend on OpenTelemetry.
package otelretry

import (
	"context"
	"errors"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/retry/retry"
)

const (
	scope  = "github.com/retry/retry/otelretry"
	prefix = "http.client.retry."
)

// WithTelemetry records metrics with provider, or the global one if that is nil, and adds events to
// the span of each request. If Transports are stacked, give it to the innermost.
func WithTelemetry(provider metric.MeterProvider) retry.CallOption {
	meter := meterOf(provider)
	var errs []error
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(prefix+name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	r := &recorder{
		knownMethods: knownMethods(),
		calls:        counter("calls", "{call}", "Calls that have returned."),
		attempts:     counter("attempts", "{attempt}", "Requests that were sent."),
		retries:      counter("retries", "{attempt}", "Requests that were sent after a failure."),
		giveUps:      counter("give_ups", "{call}", "Calls and downloads that ended in a failure."),
	}
	var err error
	r.waits, err = meter.Float64Histogram(prefix+"wait.duration", metric.WithUnit("s"), metric.WithDescription("Waits before attempts."),
		metric.WithExplicitBucketBoundaries(0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60))
	if err = errors.Join(append(errs, err)...); err != nil {
		otel.Handle(err) // the instruments can still be used
	}
	return retry.WithObserver(r.observe)
}

func meterOf(provider metric.MeterProvider) metric.Meter {
	if provider == nil {
		provider = otel.GetMeterProvider()
	}
	return provider.Meter(scope)
}

type recorder struct {
	calls, attempts, retries, giveUps metric.Int64Counter
	waits                             metric.Float64Histogram
	servers                           servers
	sets                              attributeSets
	knownMethods                      []string
}

func (r *recorder) observe(e retry.Event) {
	ctx := context.WithoutCancel(e.Request.Context())
	span := trace.SpanFromContext(ctx)
	for attempt := range e.Sent() {
		target := r.target(e.Request, attempt.Host)
		described := target.with(attempt)
		r.attempts.Add(ctx, 1, r.sets.optionsFor(described)...)
		if attempt.Kind == retry.RetryAttempt || attempt.Kind == retry.ResumeAttempt {
			r.retries.Add(ctx, 1, r.sets.optionsFor(target)...)
		}
		if span.IsRecording() && (attempt.Kind != retry.FirstAttempt || !e.EndsCall || e.Attempt > 1) {
			span.AddEvent(prefix+"attempt", trace.WithAttributes(append(described.attributes(),
				resendCountKey.Int(attempt.Number-1), durationKey.Float64(attempt.Took.Seconds()))...))
		}
	}

	target := r.target(e.Request, e.Request.URL.Host)
	if e.Waited > 0 {
		r.waits.Record(ctx, e.Waited.Seconds(), metric.WithAttributes(target.attributes()...))
	}
	decided := target
	decided.decision = e.Decision
	if e.EndsCall {
		r.calls.Add(ctx, 1, r.sets.optionsFor(decided)...)
	}
	if e.Decision != retry.Done && e.Decision != retry.Retrying && e.Decision != retry.Resuming {
		r.giveUps.Add(ctx, 1, r.sets.optionsFor(decided)...)
		span.AddEvent(prefix+"give_up", trace.WithAttributes(decided.attributes()...))
	}
}
