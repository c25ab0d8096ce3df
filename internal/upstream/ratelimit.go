package upstream

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/retry/retry/internal/origin"
)

// mostRateLimiters is enough for a large crawl.
const mostRateLimiters = 1 << 17

var errOverRate = errors.New("this request's turn under WithRateLimit would come too late")

// A RateLimit is a known rate for each quota.
type RateLimit struct {
	Limit rate.Limit
	Burst int
}

// rateLimiters keeps each quota within a RateLimit.
type rateLimiters struct {
	RateLimit
	mu      sync.Mutex // so that no limiter is looked up while others are being dropped
	byQuota table[rateLimiter]
}

// A rateLimiter is one quota's tokens, and the attempts that wait for one. Only the first of those
// takes a token, so one that leaves the queue has cost the others nothing.
type rateLimiter struct {
	queue
	tokens *rate.Limiter
}

func newRateLimiters(config RateLimit) *rateLimiters {
	return &rateLimiters{RateLimit: config, byQuota: table[rateLimiter]{capacity: mostRateLimiters, worth: (*rateLimiter).worth}}
}

func (all *rateLimiters) open(key origin.Key) *rateLimiter {
	all.mu.Lock()
	defer all.mu.Unlock()
	if l := all.byQuota.get(key); l != nil {
		return l
	}
	return all.byQuota.add(key, &rateLimiter{tokens: rate.NewLimiter(all.Limit, all.Burst)})
}

// await waits for the turn of the attempt's quota. If that would come too late, it fails at once. all may be nil.
func (all *rateLimiters) await(w *wait) error {
	if all == nil {
		return nil
	}
	l := all.open(origin.KeyOf(w.permit.url) + w.route.quotaKey)
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.admitAtOnce(w, l, now) {
		return nil
	}
	expected := l.untilTokens(l.len()+1, now)
	if expected > w.latestStart().Sub(now) {
		w.delay.Cause = "rate limit"
		return errOverRate
	}
	return l.await(w, l, 0, "rate limit", expected)
}

// untilTokens returns how long it takes until n tokens have been there.
func (l *rateLimiter) untilTokens(n int, now time.Time) time.Duration {
	return seconds((float64(n) - l.tokens.TokensAt(now)) / float64(l.tokens.Limit()))
}

func (l *rateLimiter) untilDue(_ *wait, now time.Time) time.Duration { return l.untilTokens(1, now) }

func (l *rateLimiter) admit(_ *wait, now time.Time, hasWaited bool) {
	if hasWaited {
		now = now.Add(-timerLag)
	}
	l.tokens.ReserveN(now, 1)
}

// giveUp leaves it to the deadline, since a known rate always makes progress.
func (l *rateLimiter) giveUp(*wait, time.Time, bool) (time.Time, error) { return Never, errOverRate }

// worth says how much would be lost if l had to make room for another. A full one is like a new one.
func (l *rateLimiter) worth() float64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return float64(l.len()) - l.tokens.Tokens()
}
