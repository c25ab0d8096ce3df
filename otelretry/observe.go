package otelretry

import (
	"context"
	"errors"
	"math"
	"strings"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/retry/retry"
)

// A gauge is one figure of an origin's status.
type gauge struct {
	name, unit, description string
	of                      func(retry.OriginStatus) float64
	merge                   func(a, b float64) float64 // for origins that share their attributes
}

func sum(a, b float64) float64 { return a + b }

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

var gauges = [...]gauge{
	{"waiting", "{call}", "Calls that are held back.", func(s retry.OriginStatus) float64 { return float64(s.Waiting) }, sum},
	{"rate_limit", "{request}/s", "The rate that pacing allows, or 0 for any.", func(s retry.OriginStatus) float64 { return s.Rate }, sum},
	{"pause", "s", "What is left of a Retry-After.", func(s retry.OriginStatus) float64 { return max(time.Until(s.PausedUntil), 0).Seconds() }, math.Max},
	{"ejected", "{origin}", "Origins that are ejected from their group.", func(s retry.OriginStatus) float64 { return oneIf(s.Down && !s.CircuitOpen) }, sum},
	{"circuit_open", "{origin}", "Origins whose breaker is open.", func(s retry.OriginStatus) float64 { return oneIf(s.CircuitOpen) }, sum},
	{"budget_left", "1", "The share of the retry budget that is left.", func(s retry.OriginStatus) float64 { return s.BudgetLeft }, math.Min},
}

// Observe reports t's [retry.Transport.Status] as gauges, until the Registration is unregistered. A nil
// provider is the global one. Each gauge has server.address and server.port:
//
//	http.client.retry.origin.waiting       calls that are held back
//	http.client.retry.origin.rate_limit    requests a second that pacing allows, or 0 for any number
//	http.client.retry.origin.pause         seconds that are left of a Retry-After
//	http.client.retry.origin.ejected       1 if it is ejected from its group
//	http.client.retry.origin.circuit_open  1 if its breaker is open
//	http.client.retry.origin.budget_left   from 0 to 1
//
// After the first 100 origins, the rest are reported together as _OTHER.
func Observe(t *retry.Transport, provider metric.MeterProvider) (metric.Registration, error) {
	if t == nil {
		return nil, errors.New("otelretry: the Transport is nil")
	}
	meter := meterOf(provider)
	var instruments []metric.Observable
	for _, g := range gauges {
		instrument, err := meter.Float64ObservableGauge(prefix+"origin."+g.name, metric.WithUnit(g.unit), metric.WithDescription(g.description))
		if err != nil {
			return nil, err
		}
		instruments = append(instruments, instrument)
	}
	var named servers
	return meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		for s, values := range readings(t.Status(), &named) {
			attributes := metric.WithAttributeSet(attribute.NewSet(s.attributes()...))
			for i, value := range values {
				observer.ObserveFloat64(instruments[i].(metric.Float64Observable), value, attributes)
			}
		}
		return nil
	}, instruments...)
}

// readings returns the value of each gauge, for each server that may be named and for the others.
func readings(statuses []retry.OriginStatus, named *servers) map[server][len(gauges)]float64 {
	all := map[server][len(gauges)]float64{}
	for _, status := range statuses {
		scheme, host, _ := strings.Cut(status.Origin, "://")
		s := named.name(scheme, host)
		values, seen := all[s]
		for i, g := range gauges {
			if value := g.of(status); seen {
				values[i] = g.merge(values[i], value)
			} else {
				values[i] = value
			}
		}
		all[s] = values
	}
	return all
}
