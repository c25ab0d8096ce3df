package upstream

import (
	"context"
	"math/rand/v2"
	"net/http"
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
		config.Budget = &Budget{Tokens: 10, PerSuccess: 0.1, PerSecond: 5}
	}
	if toss() {
		config.Limiter = rate.NewLimiter(100, 1)
	}
	if toss() {
		config.Groups = []Group{{Origins: []string{"http://a", "http://b", "http://c"}, Ordered: toss()}}
	}
	return config
}

var someOrigin = &url.URL{Scheme: "http", Host: "a"}

// planOf returns the plan of an attempt that goes after a delay, and then waits no longer than patience.
func planOf(kind Kind, delay, patience time.Duration) Plan {
	now := time.Now()
	return Plan{
		Kind: kind, Made: now, NotBefore: now.Add(delay), GiveUp: now.Add(delay + patience),
		Deadline: Never, MaxElapsed: Never, LongestPause: 5 * time.Second,
	}
}

// playCall makes the attempts of one call, whose results and waits it draws.
func playCall(s *Scheduler, random *rand.Rand) (permits int) {
	some := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	time.Sleep(some(2 * time.Second))
	ctx, cancel := context.WithTimeout(context.Background(), some(10*time.Second))
	defer cancel()
	r, plan := s.NewRoute(someOrigin, ""), planOf(First, 0, time.Minute)
	for ; permits < 4 && (!r.InGroup() || !r.Exhausted()); permits++ {
		permit, _, err := r.Wait(ctx, new(http.Request), plan)
		if err != nil {
			break
		}
		time.Sleep(some(50 * time.Millisecond))
		result := Result{Class: health.Class(random.IntN(int(health.Cut) + 1))}
		if random.IntN(20) == 0 {
			result.RetryAt = time.Now().Add(some(time.Second))
		}
		permit.Done(result)
		permit.Done(Result{Class: health.Canceled}) // only the first counts
		r.Failed(&permit, random.IntN(10) == 0)
		plan = planOf(Retry, some(time.Second), some(4*time.Second))
		if permit.SlowAfter > 0 && random.IntN(3) == 0 {
			plan = planOf(Copy, 0, time.Minute)
		}
	}
	return permits
}

func TestAllThatPermitsHeldComesBack(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) {
			p, err := New(drawConfig(rand.New(rand.NewPCG(seed, 0))))
			require.NoError(t, err)
			var calls sync.WaitGroup
			permits := make([]int, 50)
			for i := range permits {
				calls.Go(func() { permits[i] = playCall(p, rand.New(rand.NewPCG(seed, uint64(i+1)))) })
			}
			calls.Wait()
			require.NotEqual(t, make([]int, 50), permits, "seed %d gave no permit", seed)

			for _, host := range []string{"a", "b", "c"} {
				if e := p.find(&url.URL{Scheme: "http", Host: host}); e != nil {
					assert.Zero(t, e.budget.len(), "seed %d: waiting for tokens", seed)
					if m := e.member.Load(); m != nil {
						_, load := m.health.Status()
						assert.Zero(t, load, "seed %d: load", seed)
					}
					assert.Zero(t, e.waiting.Load(), "seed %d: waiting", seed)
				}
			}
		})
	}
}

func TestAViewChangesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := New(Config{Breaker: true})
		r := s.NewRoute(someOrigin, "")
		wait := func() (Permit, error) {
			permit, _, err := r.Wait(t.Context(), new(http.Request), planOf(First, 0, time.Minute))
			return permit, err
		}
		for permit, err := wait(); err == nil; permit, err = wait() {
			time.Sleep(100 * time.Millisecond)
			permit.Done(Result{Class: health.Failed})
		}

		time.Sleep(time.Second)
		for range 3 {
			assert.True(t, r.View(time.Now(), time.Minute).Down)
		}
		_, err := wait()
		require.NoError(t, err, "the breaker's probe is still to be had")
		_, err = wait()
		require.ErrorIs(t, err, ErrDown, "but only once")
	})
}
