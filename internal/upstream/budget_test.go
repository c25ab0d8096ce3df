package upstream

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/upstream/health"
)

var start = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// drain takes tokens until there are none, and returns how many it got.
func drain(b *budget, now time.Time) (tokens int) {
	for b.admitAtOnce(new(wait), b, now) {
		tokens++
	}
	return tokens
}

func TestWhatRefillsABucket(t *testing.T) {
	for name, tc := range map[string]struct {
		successes, refunds int
		later              time.Duration
		want               int
	}{
		"nothing":        {0, 0, 0, 0},
		"successes":      {10, 0, 0, 1},
		"refunds":        {0, 3, 0, 3},
		"time":           {0, 0, 2 * time.Second, 10},
		"up to its size": {0, 0, time.Hour, 100},
		"no time back":   {0, 0, -time.Hour, 0},
	} {
		b := &budget{Budget: Budget{Tokens: 100, PerSuccess: 0.1, PerSecond: 5}}
		assert.Equal(t, 100, drain(b, start))
		b.successes.Add(int64(tc.successes))
		for range tc.refunds {
			b.refund()
		}
		assert.Equal(t, tc.want, drain(b, start.Add(tc.later)), name)
	}
}

// tokenOrder has a retry of each key join an empty budget's queue, and returns the order in which they get tokens.
// A key of "+b" stands for a success of b.
func tokenOrder(t *testing.T, keys ...string) (order []string) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := New(Config{Budget: &Budget{Tokens: 1, PerSecond: 4}})
		b := s.open(someOrigin).budget
		drain(b, time.Now())
		got, retries := make(chan string), 0
		for _, key := range keys {
			served, isSuccess := strings.CutPrefix(key, "+")
			r := s.NewRoute(someOrigin, served)
			if isSuccess {
				b.earn(r.quotaKey)
				continue
			}
			retries++
			go func() {
				_, _, err := r.Wait(t.Context(), new(http.Request), planOf(Retry, 0, time.Hour))
				assert.NoError(t, err)
				got <- key
			}()
			synctest.Wait()
		}
		for range retries {
			order = append(order, <-got)
		}
		assert.Empty(t, b.backlogs)
	})
	return order
}

func TestTheKeyThatHasFailedLessGoesFirst(t *testing.T) {
	assert.Equal(t, []string{"a", "b", "a"}, tokenOrder(t, "a", "a", "b"))
}

func TestASuccessPutsAKeysNextRetryAheadOfAnothersBacklog(t *testing.T) {
	assert.Equal(t, []string{"a", "b", "b", "a", "b"}, tokenOrder(t, "a", "b", "a", "b", "+b", "b"))
}

func TestAnOriginThatHasRecoveredIsForgotten(t *testing.T) {
	s, _ := New(Config{Budget: &Budget{Tokens: 10, PerSuccess: 1}})
	r := s.NewRoute(someOrigin, "")
	permit := r.QuietPermit()
	permit.Done(Result{Class: health.Failed})
	for range forgetAfterSuccesses {
		require.NotNil(t, s.find(someOrigin))
		s.Served(someOrigin)
	}
	assert.Nil(t, s.find(someOrigin))
}
