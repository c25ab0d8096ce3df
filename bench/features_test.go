package bench

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/retry/retry"
	"github.com/retry/retry/balance"
	"github.com/retry/retry/bearer"
	"github.com/retry/retry/otelretry"
	"github.com/retry/retry/outbox"
)

// A feature returns a function that makes one healthy call to w with it.
type feature struct {
	name  string
	start func(testing.TB, *wire) func()
}

func getThrough(wrap func(w *wire, base *http.Transport) http.RoundTripper) func(testing.TB, *wire) func() {
	return func(tb testing.TB, w *wire) func() {
		rt := wrap(w, w.Client().Transport.(*http.Transport))
		return func() { w.call(tb, rt, http.MethodGet, nil) }
	}
}

func getWith(opt func() retry.Option) func(testing.TB, *wire) func() {
	return getThrough(func(_ *wire, base *http.Transport) http.RoundTripper { return retry.New(base, opt()) })
}

var features = []feature{
	{bare.name, getThrough(func(_ *wire, base *http.Transport) http.RoundTripper { return base })},
	{"retry", getWith(func() retry.Option { return nil })},
	{"with bearer", getThrough(func(w *wire, base *http.Transport) http.RoundTripper {
		fetch := func(context.Context) (string, time.Time, error) { return "token", time.Now().Add(time.Hour), nil }
		return retry.New(bearer.New(base, fetch, w.URL))
	})},
	{"with balance", getThrough(func(w *wire, base *http.Transport) http.RoundTripper {
		resolve := func(context.Context, string) ([]string, error) { return []string{w.Listener.Addr().String()}, nil }
		return retry.New(balance.New(base, resolve, w.URL))
	})},
	{"with hedging", getWith(retry.WithHedging)},
	{"with otelretry", getWith(func() retry.Option {
		return otelretry.WithTelemetry(metric.NewMeterProvider(metric.WithReader(metric.NewManualReader())))
	})},
	{"a POST through the outbox, enqueued and delivered", func(tb testing.TB, w *wire) func() {
		box, err := outbox.Open(filepath.Join(tb.TempDir(), "outbox.db"), w.Client())
		require.NoError(tb, err)
		tb.Cleanup(func() { require.NoError(tb, box.Close()) })
		return func() {
			req, _ := http.NewRequest(http.MethodPost, w.URL, bytes.NewReader(payload))
			_, err := box.Enqueue(req)
			require.NoError(tb, err)
			require.NoError(tb, box.Drain(tb.Context()))
		}
	}},
}

func BenchmarkFeatures(b *testing.B) {
	for _, p := range protocols {
		for _, f := range features {
			b.Run(p.name+"/"+f.name, func(b *testing.B) {
				call := f.start(b, newWire(b, p, wireCall{reply: 1 << 10}.handler()))
				b.ReportAllocs()
				for b.Loop() {
					call()
				}
			})
		}
	}
}

func featureFigures(t *testing.T) {
	results := table{{"A healthy GET of 1 KiB"}}
	for _, f := range features {
		results.add(f.name)
	}
	for _, p := range protocols {
		var calls []func()
		for _, f := range features {
			calls = append(calls, f.start(t, newWire(t, p, wireCall{reply: 1 << 10}.handler())))
		}
		times, _ := timeInTurns(calls)
		results[0] = append(results[0], p.name, "÷ net/http alone")
		for i, each := range times {
			results[i+1] = append(results[i+1], microseconds(each), fmt.Sprintf("%.2f", each/times[0]))
		}
	}
	publish(t, "docs/benchmarks.md", "features", results.String())
}
