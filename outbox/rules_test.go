package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/bearer"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

var (
	toPortal = answer{302, []string{"Location", "http://portal.test/login"}}
	toItself = answer{303, []string{"Location", "/done"}}
	forADay  = answer{429, []string{"Retry-After", "86400"}}

	denials = map[string]answer{"401": {code: 401}, "407": {code: 407}, "511": {code: 511}, "a portal": toPortal}
)

func isBad(a arrival) bool { return strings.HasPrefix(a.body, "bad") }

func TestOneBadMessageHoldsUpTheRestOnlyForAWhile(t *testing.T) {
	for name, bad := range map[string]answer{"301": {301, []string{"Location", "https://new.test/"}}, "303": toItself, "401": {code: 401}} {
		for ttl, opt := range map[string]outbox.Option{"a TTL": nil, "no TTL": outbox.WithTTL(0)} {
			bubble(t, name+", "+ttl, func(t *testing.T) {
				server := answering(bad)
				box := open(t, newPath(t), server, opt)
				enqueue(t, box, someURL, "bad", "a", "b", "c")
				require.NoError(t, box.Drain(t.Context()))
				assert.Equal(t, []string{"a", "b", "c"}, server.accepted())
				assert.Less(t, time.Since(server.start), 10*time.Minute)
				assert.LessOrEqual(t, len(server.seen(isBad)), 12)
				assert.Equal(t, outbox.Rejected, all(t, box.Dead())[0].Reason)
			})
		}
	}
}

func TestAGatewayWhoseReceiverIsDownKillsNoMessage(t *testing.T) {
	for _, code := range []int{502, 503} {
		for name, opt := range map[string]outbox.Option{"in order": nil, "in any order": inAnyOrder} {
			bubble(t, strconv.Itoa(code)+", "+name, func(t *testing.T) {
				back := time.Now().Add(20 * time.Hour)
				server := newSite(func(_, _ string) answer {
					if time.Now().Before(back) {
						return answer{code: code}
					}
					return answer{code: 200}
				})
				box := unsynced(t, newPath(t), server, opt)
				enqueue(t, box, someURL, numbered("", 10)...)
				require.NoError(t, box.Drain(t.Context()))
				assert.ElementsMatch(t, numbered("", 10), server.accepted())
				assert.Less(t, time.Since(back), 15*time.Minute)
			})
		}
	}
}

func TestAMessageThatAloneGets503HoldsItsKeyOnlyForItsAttempts(t *testing.T) {
	for name, bad := range map[string]answer{"503": {code: 503}, "with a Retry-After": {503, []string{"Retry-After", "600"}}} {
		for _, later := range []time.Duration{0, 5 * time.Hour} {
			bubble(t, name+", others after "+later.String(), func(t *testing.T) {
				server := answering(bad)
				box := unsynced(t, newPath(t), server)
				enqueue(t, box, someURL, "bad")
				go box.Run(t.Context()) //nolint:errcheck // it ends with the test
				time.Sleep(later)
				enqueue(t, box, someURL, "a", "b", "c")
				time.Sleep(4 * time.Hour)
				good, lastAttempt := server.seen(func(a arrival) bool { return !isBad(a) }), server.seen(isBad)[10].at
				require.Len(t, good, 3)
				held := 2 * time.Minute // the gap between tries
				if later > 0 && bad.header != nil {
					held += 10 * time.Minute // it must be turned away again, and no sooner than the server asked
				}
				assert.Less(t, good[2].at, max(lastAttempt, later)+held)
				assert.Equal(t, outbox.AttemptsUsed, all(t, box.Dead())[0].Reason)
			})
		}
	}
}

func TestManyBadMessagesLeaveTheRestTheirLives(t *testing.T) {
	skipIfShort(t)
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

func TestBadKeysHoldAGoodOneForMinutesAtMost(t *testing.T) {
	for name, bad := range map[string]answer{
		"429": {429, []string{"Retry-After", "3000"}}, "503": {code: 503}, "404": {code: 404}, "401": {code: 401}, "silence": {code: -1},
	} {
		for place, within := range map[int]time.Duration{20: 12 * time.Minute, 150: 8 * time.Minute, 300: 61 * time.Second} {
			bubble(t, name+", behind "+strconv.Itoa(place), func(t *testing.T) {
				server := answering(bad)
				box := unsynced(t, newPath(t), server, inAnyOrder)
				enqueue(t, box, someURL, slices.Insert(numbered("bad", 300), place, "good")...)
				go box.Run(t.Context()) //nolint:errcheck // it ends with the test
				time.Sleep(within)
				require.Len(t, server.accepted(), 1)

				time.Sleep(time.Hour)
				enqueue(t, box, someURL, "later")
				time.Sleep(11 * time.Second)
				assert.Len(t, server.accepted(), 2)
			})
		}
	}
}

func TestAReceiverThatIsDownGetsFewRequests(t *testing.T) {
	for name, tc := range map[string]struct {
		answer     answer
		keys, most int
	}{"offline": {answer{}, 3000, 150}, "503": {answer{code: 503}, 100, 180}, "503, and more keys": {answer{code: 503}, 3000, 1300}} {
		bubble(t, name, func(t *testing.T) {
			tries := 0
			box := unsynced(t, newPath(t), newSite(func(_, _ string) answer { tries++; return tc.answer }), inAnyOrder)
			enqueue(t, box, someURL, numbered("", tc.keys)...)
			runFor(t, box, time.Hour)
			assert.Less(t, tries, tc.most)
		})
	}
}

func TestAClientThatDeclinesUsesNoAttemptAndKeepsOrder(t *testing.T) {
	for name, client := range map[string]func(http.RoundTripper) http.RoundTripper{
		"a limiter": func(base http.RoundTripper) http.RoundTripper {
			return retry.New(base, retry.WithLimiter(rate.NewLimiter(rate.Every(10*time.Minute), 1)))
		},
		"no token for an hour": func(base http.RoundTripper) http.RoundTripper {
			back := time.Now().Add(time.Hour)
			return bearer.New(base, func(context.Context) (string, time.Time, error) {
				if time.Now().Before(back) {
					return "", time.Time{}, errors.New("invalid_client")
				}
				return "token", time.Time{}, nil
			}, someURL)
		},
	} {
		bubble(t, name, func(t *testing.T) {
			server := answering(answer{})
			box := open(t, newPath(t), client(server), outbox.WithMaxAttempts(1))
			enqueue(t, box, someURL, numbered("", 10)...)
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, numbered("", 10), server.accepted())
		})
	}
}

func TestWhileAllAreDeniedNobodyDies(t *testing.T) {
	for name, denial := range denials {
		for order, opt := range map[string]outbox.Option{"in order": nil, "in any order": inAnyOrder} {
			bubble(t, name+", "+order, func(t *testing.T) {
				now := denial
				server := newSite(func(_, _ string) answer { return now })
				box := unsynced(t, newPath(t), server, opt, outbox.WithMaxAttempts(2))
				enqueue(t, box, someURL, numbered("", 30)...)
				runFor(t, box, 10*time.Hour)
				assert.Len(t, all(t, box.Pending()), 30)
				assert.Less(t, len(server.seen(func(arrival) bool { return true })), 2*650, "one or two a minute")

				now = answer{code: 200}
				require.NoError(t, box.Drain(t.Context()))
				assert.Len(t, server.accepted(), 30)
			})
		}
	}
}

func TestOrderSurvivesADenial(t *testing.T) {
	for _, length := range []time.Duration{2 * time.Minute, 2 * time.Hour} {
		for _, end := range []string{"nothing", "Wake", "a restart"} {
			bubble(t, length.String()+", then "+end, func(t *testing.T) {
				now, path := answer{code: 401}, newPath(t)
				server := newSite(func(_, _ string) answer { return now })
				box := unsynced(t, path, server)
				enqueue(t, box, someURL, numbered("", 9)...)
				runFor(t, box, length)
				now = answer{code: 200}
				switch end {
				case "Wake":
					box.Wake()
				case "a restart":
					require.NoError(t, box.Close())
					box = unsynced(t, path, server)
				}
				require.NoError(t, box.Drain(t.Context()))
				assert.Equal(t, numbered("", 9), server.accepted())
			})
		}
	}
}

func TestABadMessageInAnOutageReordersNoOthers(t *testing.T) {
	for _, code := range []int{401, 503, 504} {
		bubble(t, strconv.Itoa(code), func(t *testing.T) {
			back := time.Now().Add(3 * time.Hour)
			server := newSite(func(_, body string) answer {
				if body == "bad" || time.Now().Before(back) {
					return answer{code: code}
				}
				return answer{code: 200}
			})
			box := unsynced(t, newPath(t), server)
			enqueue(t, box, someURL, append([]string{"bad"}, numbered("", 20)...)...)
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, numbered("", 20), server.accepted())
			assert.Less(t, time.Since(back), 6*time.Minute)
		})
	}
}

func TestOneOtherFailureInAnOutageKillsNoMessage(t *testing.T) {
	for _, odd := range []int{504, 500, -1} {
		for _, at := range []int{10, 11, 12, 30} {
			bubble(t, fmt.Sprint(odd, " at try ", at), func(t *testing.T) {
				tries := 0
				server := newSite(func(_, _ string) answer {
					tries++
					switch {
					case tries == at:
						return answer{code: odd}
					case tries < 40:
						return answer{code: 503}
					}
					return answer{code: 200}
				})
				box := unsynced(t, newPath(t), server)
				enqueue(t, box, someURL, "a")
				require.NoError(t, box.Drain(t.Context()))
				assert.Len(t, server.accepted(), 1)
			})
		}
	}
}

func TestAConflictIsTransientAfterNetHTTPsOwnResend(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, ok := &retrytest.Network{InMemory: true, KeepAlives: true}, retrytest.Status(200)
		server := network.Serve(t, "http://hooks.test", ok, retrytest.LoseReply(ok), retrytest.Status(409), ok)
		box := open(t, newPath(t), network.Transport())
		enqueue(t, box, server.URL, "leaves a connection", "b")
		require.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, []float64{0, 0, 0}, seconds(server)[:3], "the 409 came within the first try")
		assert.Empty(t, all(t, box.Dead()))
	})
}

func TestARedirectToTheSameHostUsesAnAttemptAMinute(t *testing.T) {
	for _, location := range []string{"https://EXAMPLE.test:8443/done", "/100%/done"} {
		synctest.Test(t, func(t *testing.T) {
			server := answering(answer{302, []string{"Location", location}})
			box := open(t, newPath(t), server, doubling, outbox.WithMaxAttempts(3))
			enqueue(t, box, someURL, "bad")
			time.AfterFunc(time.Second, box.Wake)
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, []arrival{{"/", "bad", 0, 302}, {"/", "bad", time.Minute, 302}, {"/", "bad", 2 * time.Minute, 302}}, server.seen(isBad))
			assert.Equal(t, outbox.AttemptsUsed, all(t, box.Dead())[0].Reason)
		})
	}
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
