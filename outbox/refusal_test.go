package outbox_test

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

var (
	toPortal = answer{302, []string{"Location", "http://portal.test/login"}}
	toItself = answer{303, []string{"Location", "/done"}}
	forADay  = answer{429, []string{"Retry-After", "86400"}}

	refusals = map[string]answer{"401": {code: 401}, "407": {code: 407}, "511": {code: 511}, "a portal": toPortal, "a day's wait": forADay}
)

func isBad(a arrival) bool { return strings.HasPrefix(a.body, "bad") }

func TestOneBadMessageHoldsUpTheRestOnlyForAWhile(t *testing.T) {
	for name, tc := range map[string]struct {
		bad    answer
		within time.Duration
	}{
		"301":         {answer{301, []string{"Location", "https://new.test/"}}, 10 * time.Minute},
		"303":         {toItself, 10 * time.Minute},
		"401":         {answer{code: 401}, 10 * time.Minute},
		"a day":       {forADay, 70 * time.Minute},
		"a Unix time": {answer{503, []string{"Retry-After", "2000000000"}}, 70 * time.Minute},
	} {
		for ttl, opt := range map[string]outbox.Option{"a TTL": nil, "no TTL": outbox.WithTTL(0)} {
			bubble(t, name+", "+ttl, func(t *testing.T) {
				server := answering(tc.bad)
				box := open(t, newPath(t), server, opt)
				enqueue(t, box, someURL, "bad", "a", "b", "c")
				require.NoError(t, box.Drain(t.Context()))
				assert.Equal(t, []string{"a", "b", "c"}, server.accepted())
				assert.Less(t, time.Since(server.start), tc.within)
				assert.LessOrEqual(t, len(server.seen(isBad)), 12)
				assert.Equal(t, outbox.Rejected, all(t, box.Dead())[0].Reason)
			})
		}
	}
}

func TestManyBadMessagesLeaveTheRestTheirLives(t *testing.T) {
	for name, bad := range map[string]answer{
		"401": {code: 401}, "422": {code: 422}, "503": {code: 503}, "silence": {code: -1}, "303": toItself, "a day's wait": forADay,
	} {
		for layout, bodies := range map[string][]string{
			"in a row":    append(numbered("bad", 300), numbered("good", 300)...),
			"alternating": slices.Repeat([]string{"bad", "good"}, 300),
		} {
			bubble(t, name+", "+layout, func(t *testing.T) {
				server := answering(bad)
				box := unsynced(t, newPath(t), server)
				enqueue(t, box, someURL, bodies...)
				require.NoError(t, box.Drain(t.Context()))
				assert.Equal(t, 300, len(server.accepted())) //nolint:testifylint // too long to print
			})
		}
	}
}

func TestOneCustomersRetryAfterLeavesTheOthersTheirTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := answering(answer{429, []string{"Retry-After", "3000"}})
		server.takes = 100 * time.Millisecond
		box := unsynced(t, newPath(t), server, byCustomer)
		enqueue(t, box, someURL+"one", numbered("bad", 5)...)
		enqueue(t, box, someURL+"other", numbered("good", 100)...)
		runFor(t, box, time.Hour)
		assert.Len(t, server.accepted(), 100)
	})
}

func TestWhileAllAreRefusedNobodyDies(t *testing.T) {
	for name, refusal := range refusals {
		for order, opt := range map[string]outbox.Option{"in order": nil, "in any order": inAnyOrder} {
			bubble(t, name+", "+order, func(t *testing.T) {
				now := refusal
				server := newSite(func(_, _ string) answer { return now })
				box := unsynced(t, newPath(t), server, opt, outbox.WithMaxAttempts(2))
				enqueue(t, box, someURL, numbered("", 30)...)
				runFor(t, box, 10*time.Hour)
				assert.Len(t, all(t, box.Pending()), 30)
				assert.Less(t, len(server.seen(func(arrival) bool { return true })), 650, "about one a minute")

				now = answer{code: 200}
				require.NoError(t, box.Drain(t.Context()))
				assert.Len(t, server.accepted(), 30)
			})
		}
	}
}

func TestOrderSurvivesARefusalThatIsShortOrEndsWithWake(t *testing.T) {
	for _, length := range []time.Duration{2 * time.Minute, 2 * time.Hour} {
		bubble(t, length.String(), func(t *testing.T) {
			now := answer{code: 401}
			server := newSite(func(_, _ string) answer { return now })
			box := open(t, newPath(t), server)
			enqueue(t, box, someURL, "a", "b", "c")
			runFor(t, box, length)
			if now = (answer{code: 200}); length > time.Hour {
				box.Wake()
			}
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, []string{"a", "b", "c"}, server.accepted())
		})
	}
}

func TestARedirectToTheSameHostUsesAnAttemptAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := answering(answer{302, []string{"Location", "https://EXAMPLE.test:8443/done"}})
		box := open(t, newPath(t), server, doubling, outbox.WithMaxAttempts(3))
		enqueue(t, box, someURL, "bad")
		time.AfterFunc(time.Second, box.Wake)
		require.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, []arrival{{"/", "bad", 0, 302}, {"/", "bad", time.Minute, 302}, {"/", "bad", 2 * time.Minute, 302}}, server.seen(isBad))
		assert.Equal(t, outbox.AttemptsUsed, all(t, box.Dead())[0].Reason)
	})
}

func TestAMomentOf403sDoesNotKillTheBacklog(t *testing.T) {
	for name, opt := range map[string]outbox.Option{"in order": nil, "in any order": inAnyOrder} {
		bubble(t, name, func(t *testing.T) {
			start := time.Now()
			server := newSite(func(_, _ string) answer {
				if time.Since(start) < 30*time.Second {
					return answer{code: 403}
				}
				return answer{code: 200}
			})
			box := open(t, newPath(t), server, opt)
			enqueue(t, box, someURL, numbered("", 50)...)
			require.NoError(t, box.Drain(t.Context()))
			assert.GreaterOrEqual(t, len(server.accepted()), 35)
		})
	}
}

func TestAConflictIsTransientAfterAnAttemptWithNoAnswer(t *testing.T) {
	conflict, ok := retrytest.Status(409), retrytest.Status(200)
	for name, tc := range map[string]struct {
		first http.Handler
		stop  time.Duration // of the first run
		crash bool
		dead  int
	}{
		"a timeout":           {retrytest.Hang(), time.Minute, false, 0},
		"a stop":              {retrytest.Hang(), time.Second, false, 0},
		"a crash":             {retrytest.Hang(), time.Second, true, 0},
		"but not after a 503": {retrytest.Status(503), time.Second, false, 1},
	} {
		bubble(t, name, func(t *testing.T) {
			path, server := newPath(t), retrytest.NewPipeServer(t, tc.first, conflict, conflict, ok)
			box := open(t, path, server.Transport(), outbox.WithBackoff(backoff.Config{Base: time.Hour}))
			enqueue(t, box, server.URL, "a")
			midway := make(chan []byte, 1)
			time.AfterFunc(time.Millisecond, func() { midway <- contents(t, path) })
			runFor(t, box, tc.stop)
			require.NoError(t, box.Close())
			if tc.crash {
				path = written(t, <-midway)
			}
			box = open(t, path, server.Transport())
			require.NoError(t, box.Drain(t.Context()))
			assert.Len(t, all(t, box.Dead()), tc.dead)
		})
	}
}

func TestTheDefaultTimeoutAllowsForASlowUplink(t *testing.T) {
	for want, opt := range []outbox.Option{nil, outbox.WithTimeout(10 * time.Second)} {
		bubble(t, strconv.Itoa(want), func(t *testing.T) {
			server := retrytest.NewPipeServer(t)
			box := open(t, newPath(t), transportFunc(func(req *http.Request) (*http.Response, error) {
				time.Sleep(time.Duration(req.ContentLength) * 8 * time.Microsecond) // 1 Mbit/s
				if err := req.Context().Err(); err != nil {
					return failsAfterConnecting(req.URL.Host, err)(req)
				}
				return server.Transport().RoundTrip(req)
			}), opt)
			enqueue(t, box, server.URL, strings.Repeat("x", 2_000_000))
			require.NoError(t, box.Drain(t.Context()))
			assert.Len(t, all(t, box.Dead()), want)
		})
	}
}

func TestPoliciesCanBeReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := []answer{{403, []string{"Retry-After-Ms", "2500"}}, {503, []string{"X-Should-Retry", "false"}}}
		server := newSite(func(_, _ string) (a answer) {
			a, answers = answers[0], answers[1:]
			return a
		})
		box := open(t, newPath(t), server, outbox.WithRetryable(hints.Retryable), outbox.WithRetryAfter(hints.RetryAfter))
		enqueue(t, box, someURL, "a")
		require.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, 2500*time.Millisecond, time.Since(server.start))
		assert.Equal(t, outbox.Rejected, all(t, box.Dead())[0].Reason)
	})
}
