package bench

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	cenkalti "github.com/cenkalti/backoff/v7"

	"github.com/retry/retry/backoff"
)

var errBusy = errors.New("busy")

// Both loops wait 1 ns, and have no jitter.
var loops = map[string]func(context.Context, func() (int, error)) (int, error){
	"backoff.Retry": func(ctx context.Context, op func() (int, error)) (int, error) {
		return backoff.Retry(ctx, backoff.Config{Base: time.Nanosecond, Factor: 1}, func(context.Context) (int, error) { return op() })
	},
	"cenkalti/backoff": func(ctx context.Context, op func() (int, error)) (int, error) {
		return cenkalti.Retry(ctx, op, cenkalti.WithBackOff(&cenkalti.ExponentialBackOff{InitialInterval: time.Nanosecond, Multiplier: 1, MaxInterval: time.Second}))
	},
}

func retryLoop(b *testing.B, name string, failures int) {
	tries, loop := 0, loops[name]
	op := func() (int, error) {
		if tries++; tries <= failures {
			return 0, errBusy
		}
		return tries, nil
	}
	b.ReportAllocs()
	for b.Loop() {
		tries = 0
		if _, err := loop(b.Context(), op); err != nil {
			b.Fatal(err)
		}
	}
}

func backoffFigures(t *testing.T) {
	pair := []library{{name: "backoff.Retry"}, {name: "cenkalti/backoff"}}
	costs := table{{"", pair[0].name, pair[1].name, "ratio"}}
	for i, name := range []string{"success at once", "two failures first"} {
		ns, results := inTurns(t, pair, 41, "30ms", func(b *testing.B, l library) { retryLoop(b, l.name, 2*i) })
		cell := func(i int) string { return fmt.Sprintf("%.0f ns, %d allocs", ns[i], results[i].AllocsPerOp()) }
		costs.add(name, cell(0), cell(1), versusBestPeer(ns))
	}
	publish(t, "docs/benchmarks.md", "backoff", costs.String())
}
