package e2e

// The chaos test mixes options, kinds of body, faults and cancellation at random, on real sockets.
// This file has the client's side and the checks, and chaosworld_test.go has the servers and the wire.

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/balance"
	"github.com/retry/retry/hints"
)

var (
	chaosRounds = flag.Int("chaos.rounds", 20, "how many rounds TestChaos plays")
	chaosSeed   = flag.Int("chaos.seed", 1, "the seed of its first round")
)

const chaosCalls, chaosAttempts, chaosTokens = 12, 4, 10

// chaosAllowances has the further attempts at a dead server that the first options allow: the second
// member of a group has a budget of its own, and a free attempt before it has failed; hedging has its copies.
var chaosAllowances = map[int]int{0: chaosTokens + chaosCalls, 1: 10}

// chaosOptions returns what a round picks from.
func chaosOptions(random *rand.Rand, w *world) []retry.Option {
	return []retry.Option{
		pick(random, retry.WithReplicas(w.origins()...), retry.WithFailover(w.origins()...)),
		pick(random, retry.WithHedging(), retry.WithHedgeAfter(2*time.Millisecond), retry.WithHedgeAfter(30*time.Millisecond)),
		retry.WithBreaker(),
		retry.WithAttemptTimeout(100 * time.Millisecond),
		retry.WithStallTimeout(50 * time.Millisecond),
		retry.WithMaxElapsed(100 * time.Millisecond),
		retry.WithBodyBuffer(20_000),
		retry.WithResponseBuffer(30_000),
		retry.WithIdempotencyKeys(),
		retry.WithRetryUnsent(),
		retry.WithHostPause(),
		retry.WithPacing(),
		retry.WithRetryRefused(),
		retry.WithoutResume(),
		retry.WithLimiter(rate.NewLimiter(2000, 1)),
		retry.WithRateLimit(2000, 1),
		retry.WithPrepare(func(req *http.Request) error { req.Header.Set("Signed", "yes"); return nil }),
		retry.WithObserver(func(e retry.Event) { retry.Peek(e.Response, 10) }),
		retry.WithRetryable(hints.Retryable),
		retry.WithQuotaKey(func(req *http.Request) string { return req.Method }),
		retry.WithLogger(slog.New(slog.NewTextHandler(io.Discard, nil))),
	}
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// newChaosCall makes up a request, and the faults that it will meet.
func newChaosCall(t *testing.T, random *rand.Rand, w *world) *chaosCall {
	c := &chaosCall{payload: noise(pick(random, 1, 5_000, 50_000, 200_000)), patience: 400 * time.Millisecond}
	if random.IntN(5) == 0 {
		c.patience = time.Duration(random.IntN(20_000)) * time.Microsecond
	}
	for range random.IntN(6) {
		c.faults = append(c.faults, newFault(random, len(c.payload)))
	}
	method := pick(random, "GET", "GET", "PUT", "POST")
	c.req = request(t.Context(), method, w.add(c))
	if method == "GET" {
		c.validator = pick(random, "", `"v1"`, `W/"v1"`)
		return c
	}
	if method == "POST" && random.IntN(2) == 0 {
		c.req.Header.Set("Idempotency-Key", "k")
	}
	c.req.ContentLength = pick(random, 0, int64(len(c.payload)))
	fresh := func() (io.ReadCloser, error) { return w.track(io.NopCloser(strings.NewReader(c.payload))), nil }
	switch random.IntN(4) {
	case 3:
		file := strings.NewReader(c.payload)
		c.req.Body = struct {
			io.ReadCloser
			io.Seeker
		}{w.track(io.NopCloser(file)), file}
	case 0:
		path := filepath.Join(t.TempDir(), "upload")
		require.NoError(t, os.WriteFile(path, []byte(c.payload), 0o600))
		c.req.Body, _ = os.Open(path)
	case 1:
		c.req.Body, _ = fresh()
	case 2:
		c.req.Body, _ = fresh()
		c.req.GetBody = fresh
	}
	return c
}

// play makes the call, and checks that it got no wrong byte.
func (c *chaosCall) play(t *testing.T, rt http.RoundTripper) (succeeded bool) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	defer time.AfterFunc(c.patience, cancel).Stop()
	r := do(rt, c.req.WithContext(ctx))
	if r.err != nil || r.resp.StatusCode != http.StatusOK {
		return false
	}
	assert.True(t, strings.HasPrefix(c.payload, string(r.body)), "%s got wrong bytes", c.req.URL)
	assert.True(t, r.readErr != nil || string(r.body) == c.payload, "%s got too few bytes and no error", c.req.URL)
	return r.readErr == nil
}

func openFiles(t *testing.T) int {
	files, err := os.ReadDir("/dev/fd")
	require.NoError(t, err)
	return len(files)
}

func TestChaos(t *testing.T) {
	skipIfShort(t)
	freeAddress(t) // the first socket makes the runtime open its poller's files
	others, files, successes := goleak.IgnoreCurrent(), openFiles(t), 0
	for seed := *chaosSeed; seed < *chaosSeed+*chaosRounds; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) { successes += chaosRound(t, rand.New(rand.NewPCG(uint64(seed), 0))) })
	}
	goleak.VerifyNone(t, others)
	assert.LessOrEqual(t, openFiles(t), files)
	assert.Greater(t, successes, *chaosRounds*chaosCalls/5, "too few calls got through for the checks to mean much")
}

func chaosRound(t *testing.T, random *rand.Rand) (successes int) {
	w := newWorld(t, random)
	opts := []retry.Option{retry.WithBackoff(backoff.Config{Base: time.Millisecond, Factor: 1}), retry.WithMaxAttempts(chaosAttempts)}
	if w.dead {
		opts = append(opts, retry.WithBudget(retry.Budget{Tokens: chaosTokens, PerSecond: -1}))
	}
	limits := slices.Clone(opts)
	plain, mostRetries := random.IntN(6) == 0, chaosTokens
	for i, opt := range chaosOptions(random, w) {
		if !plain && random.IntN(3) == 0 {
			opts, mostRetries = append(opts, opt), mostRetries+chaosAllowances[i]
		}
	}
	var reported atomic.Int32
	if !plain {
		opts = append(opts, retry.WithObserver(func(e retry.Event) {
			for range e.Sent() {
				reported.Add(1)
			}
		}))
	}
	inner := retry.New(w, opts...)
	var rt http.RoundTripper = inner
	if !plain && random.IntN(4) == 0 {
		// Only the outer Transport can Seek an upload, and it pays for those retries from its own budget.
		rt, mostRetries = retry.New(transportFunc(rt.RoundTrip), limits...), mostRetries+chaosTokens
	}

	for range chaosCalls {
		newChaosCall(t, random, w)
	}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, c := range w.calls {
		calls.Go(func() {
			defer inner.Status() // beside the calls that are still under way
			if c.play(t, rt) {
				mu.Lock()
				defer mu.Unlock()
				successes++
			}
		})
	}
	calls.Wait()

	w.requireAllClosedOnce(t)
	assert.Eventually(t, func() bool { return plain || w.attempts.Load() == reported.Load() }, 5*time.Second, time.Millisecond,
		"observers were told of each attempt once") // a copy that lost may reach the base after its call has ended
	assert.Eventually(t, func() bool {
		return !slices.ContainsFunc(inner.Status(), func(s retry.OriginStatus) bool { return s.Waiting != 0 }) &&
			!slices.ContainsFunc(w.balancer.Status(), func(s balance.AddressStatus) bool { return s.InFlight != 0 })
	}, 5*time.Second, time.Millisecond, "no call is counted after its end")
	attempts := 0
	for _, c := range w.calls {
		attempts += int(c.attempts.Load())
		assert.LessOrEqual(t, c.unkeyedPosts.Load(), int32(1), "%s: an unkeyed POST did its work twice", c.req.URL)
		if c.validator == "" { // a download may take more, as it gets further
			assert.LessOrEqual(t, c.attempts.Load(), int32(chaosAttempts), c.req.URL)
		}
	}
	if w.dead {
		assert.LessOrEqual(t, attempts, chaosCalls+mostRetries, "retries to a dead server")
	}
	if plain {
		rt := retry.New(w) // with no limit on attempts, which would have to go along with each request
		healthy := request(t.Context(), "GET", w.healthyURL())
		assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = rt.RoundTrip(healthy) }))
	}
	return successes
}
