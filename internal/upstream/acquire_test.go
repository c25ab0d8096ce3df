package upstream

import (
	"context"
	"math/rand/v2"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry/internal/upstream/health"
)

func drawConfig(random *rand.Rand) Config {
	toss := func() bool { return random.IntN(2) == 0 }
	config := Config{Pacing: toss(), HostPause: toss(), Breaker: toss(), Hedging: toss(), HedgeAfter: time.Second}
	if toss() {
		config.Budget = &Budget{Tokens: 10, PerSuccess: 0.1, PerSecond: 5, Lenient: toss()}
	}
	if toss() {
		config.Limiter = rate.NewLimiter(100, 1)
	}
	if toss() {
		config.Groups = []Group{{Origins: []string{"http://a", "http://b", "http://c"}, Ordered: toss()}}
	}
	return config
}

// playCall makes the attempts of one call, whose results and waits it draws.
func playCall(p *Pool, u *url.URL, random *rand.Rand) (permits int) {
	some := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	time.Sleep(some(2 * time.Second))
	ctx, cancel := context.WithTimeout(context.Background(), some(10*time.Second))
	defer cancel()
	r := p.NewRequest(u, "")
	r.LongestWait = 5 * time.Second
	for permit := (Permit{}); permits < 4 && !r.Exhausted() && p.Acquire(ctx, &r, &permit) == nil; permits++ {
		time.Sleep(some(50 * time.Millisecond))
		result := Result{Class: health.Class(random.IntN(int(health.Cut) + 1))}
		if random.IntN(20) == 0 {
			result.RetryAt = time.Now().Add(some(time.Second))
		}
		permit.Done(result)
		permit.Done(Result{Class: health.Canceled}) // only the first counts
		r.Tried(&permit, random.IntN(10) == 0)
		r.Kind, r.AfterRefusal, r.NotBefore = Retry, result.Class == health.Refused, time.Now().Add(some(time.Second))
		if permit.SlowAfter() > 0 && random.IntN(3) == 0 {
			r.Kind, r.NotBefore = Copy, time.Time{}
		}
	}
	return permits
}

func TestAllThatPermitsHeldComesBack(t *testing.T) {
	u := &url.URL{Scheme: "http", Host: "a"}
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			p, err := New(drawConfig(rand.New(rand.NewPCG(seed, 0))))
			require.NoError(t, err)
			var calls sync.WaitGroup
			permits := make([]int, 50)
			for i := range permits {
				calls.Go(func() { permits[i] = playCall(p, u, rand.New(rand.NewPCG(seed, uint64(i+1)))) })
			}
			calls.Wait()
			require.NotEqual(t, make([]int, 50), permits, "seed %d gave no permit", seed)

			for _, host := range []string{"a", "b", "c"} {
				if e := p.find(&url.URL{Scheme: "http", Host: host}); e != nil {
					paid, answered := e.bucket.counts()
					assert.Equal(t, paid, answered, "seed %d: tokens", seed)
					_, load := e.health.Status()
					assert.Zero(t, load, "seed %d: load", seed)
					assert.Zero(t, e.waiting.Load(), "seed %d: waiting", seed)
				}
			}
		})
	}
}

func TestAPlanChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p, _ := New(Config{Breaker: true})
		r, permit := p.NewRequest(&url.URL{Scheme: "http", Host: "a"}, ""), Permit{}
		for p.Acquire(t.Context(), &r, &permit) == nil {
			time.Sleep(100 * time.Millisecond)
			permit.Done(Result{Class: health.Failed})
		}
		require.True(t, p.Plan(&r, time.Now()).Down)

		time.Sleep(time.Second)
		for range 3 {
			assert.False(t, p.Plan(&r, time.Now()).Down)
		}
		require.NoError(t, p.Acquire(t.Context(), &r, &permit), "the probe is still to be had")
		require.ErrorIs(t, p.Acquire(t.Context(), &r, new(Permit)), ErrDown, "but only once")
	})
}
