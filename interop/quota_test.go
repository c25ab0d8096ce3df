package interop

import (
	"context"
	"errors"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/throttled/throttled/v2"
	"github.com/throttled/throttled/v2/store/goredisstore.v9"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/retrytest"
)

// A fleetLimiter shares one rate among all the processes that use the same Redis.
type fleetLimiter struct{ quota *throttled.GCRARateLimiterCtx }

func newFleetLimiter(db *redis.Client, perSecond int) (fleetLimiter, error) {
	store, err := goredisstore.NewCtx(db, "quota:")
	if err != nil {
		return fleetLimiter{}, err
	}
	quota, err := throttled.NewGCRARateLimiterCtx(store, throttled.RateQuota{MaxRate: throttled.PerSec(perSecond)})
	return fleetLimiter{quota}, err
}

func (l fleetLimiter) Wait(ctx context.Context) error {
	_, err := backoff.Retry(ctx, backoff.Config{}, func(ctx context.Context) (bool, error) {
		limited, result, err := l.quota.RateLimitCtx(ctx, "api", 1)
		if limited {
			return false, backoff.After(result.RetryAfter, errors.New("the fleet's quota is spent"))
		}
		return true, backoff.Permanent(err) // Redis is down: fail, rather than pass the quota
	})
	return err
}

const quotaPerSecond, processes, callers, callsEach = 40, 4, 5, 6

func startRedis(t *testing.T) (daemon, string) {
	address := freeAddress(t)
	host, port, _ := net.SplitHostPort(address)
	return startDaemon(t, address, "redis-server", "--bind", host, "--port", port, "--save", "", "--dir", t.TempDir()), address
}

func limitedBy(t *testing.T, address string) retry.Option {
	db := redis.NewClient(&redis.Options{Addr: address})
	t.Cleanup(func() { _ = db.Close() })
	limiter, err := newFleetLimiter(db, quotaPerSecond)
	require.NoError(t, err)
	return retry.WithLimiter(limiter)
}

func TestProcessesShareOneQuota(t *testing.T) {
	const member = "FLEET_MEMBER"
	if address, url, ok := strings.Cut(os.Getenv(member), " "); ok {
		require.Equal(t, callers*callsEach, successes(retry.NewClient(fast, limitedBy(t, address)), url, callers, callsEach))
		return
	}
	_, address := startRedis(t)
	server := retrytest.NewServer(t, retrytest.Flaky(0.05, 1, retrytest.Status(503), retrytest.Status(200)))
	var fleet []*exec.Cmd
	start := time.Now()
	for range processes {
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
		cmd.Env, cmd.Stdout = append(os.Environ(), member+"="+address+" "+server.URL), t.Output()
		require.NoError(t, cmd.Start())
		fleet = append(fleet, cmd)
	}
	for _, cmd := range fleet {
		require.NoError(t, cmd.Wait())
	}

	// A request can be late for its turn on a busy machine, but never early.
	requests := server.Requests()
	require.Greater(t, len(requests), processes*callers*callsEach, "retries need a turn too")
	for i, r := range requests {
		require.GreaterOrEqual(t, r.Time.Sub(start), time.Duration(i)*time.Second/quotaPerSecond, "request %d", i)
	}
	t.Logf("%.1f requests a second, of %d allowed", float64(len(requests)-1)/requests[len(requests)-1].Time.Sub(requests[0].Time).Seconds(), quotaPerSecond)
}

func TestNothingIsSentWhileRedisIsDown(t *testing.T) {
	db, address := startRedis(t)
	server := retrytest.NewServer(t, answer(503, "busy"))
	client := retry.NewClient(fast, limitedBy(t, address), retry.WithObserver(func(retry.Event) { db.kill() }))

	resp, body, err := fetch(client, server.URL)
	require.NoError(t, err, "a retry gives the last real outcome")
	assert.Equal(t, "busy", body)
	assert.Equal(t, retry.WaitTooLong, retry.Outcome(resp, err))

	_, _, err = fetch(client, server.URL)
	require.ErrorContains(t, err, address, "a first attempt gives Redis's error")
	assert.Len(t, server.Requests(), 1)
}
