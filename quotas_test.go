package retry_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
)

var byQuery = retry.WithQuotaKey(func(req *http.Request) string { return req.URL.RawQuery })

func TestWhichRefusalsUseUpAttempts(t *testing.T) {
	plain := func(opts ...retry.Option) func(http.RoundTripper) http.RoundTripper {
		return func(base http.RoundTripper) http.RoundTripper {
			return retry.New(base, append(opts, every(time.Second))...)
		}
	}
	for name, tc := range map[string]struct {
		wrap     func(http.RoundTripper) http.RoundTripper
		accepted string // the URL of an earlier success
		answer   baseFunc
		sends    int
	}{
		"none, while the quota accepts":       {plain(), someURL, status(429), 23},
		"but a lone call has little patience": {plain(), someURL, throttle("30"), 6},
		"all, if it accepts nothing":          {plain(), hostA, status(429), 6},
		"or only another key's calls":         {plain(byQuery), someURL + "?other", status(429), 6},
		"a 503 is no refusal":                 {plain(), someURL, status(503, "Retry-After", "1"), 6},
		"unless there is pacing":              {plain(retry.WithPacing()), someURL, status(503, "Retry-After", "1"), 30},
		"the user's limit holds":              {plain(retry.WithMaxAttempts(6)), someURL, status(429), 6},
		"and no budget changes nothing":       {plain(retry.WithoutBudget()), someURL, status(429), 6},
		"a limit above holds too": {func(base http.RoundTripper) http.RoundTripper {
			return retry.New(retry.New(base), retry.WithMaxAttempts(3))
		}, someURL, status(429), 3},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(status(200), tc.answer)
			rt := tc.wrap(base)
			get(t.Context(), rt, tc.accepted).requireOK(t, 1)
			assert.Equal(t, retry.AttemptsUsed, get(t.Context(), rt, someURL).outcome())
			assert.Len(t, base.requests, 1+tc.sends)
		})
	}
}

func TestAPauseThatIsTooLongFailsCallsUnsent(t *testing.T) {
	for name, opt := range map[string]retry.Option{"pacing": retry.WithPacing(), "a host pause": retry.WithHostPause()} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(throttle("86400"), status(200))
			rt := retry.New(base, opt)
			get(t.Context(), rt, someURL)
			time.Sleep(time.Second)
			require.EqualError(t, get(t.Context(), rt, someURL).err, "retry: stopped after 0 attempts (wait too long): the server asked for no requests for another 59m59s")
			for range 3598 {
				time.Sleep(time.Second)
				get(retry.Override(t.Context(), retry.WithMaxRetryAfter(0)), rt, someURL)
			}
			get(t.Context(), rt, someURL).requireOK(t, 1)
			assert.Equal(t, []time.Duration{0, time.Hour}, base.times, "nothing is sent during the pause, which lasts an hour at most")
		})
	}
}

func TestAMemberThatAskedForALongPauseGetsNothingForAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(throttle("86400"), status(200))
		rt := retry.New(base, failover)
		for range 61 {
			assert.Equal(t, retry.Done, get(t.Context(), rt, hostA).outcome())
			time.Sleep(time.Minute)
		}
		assert.Equal(t, []time.Duration{0, time.Hour}, timesAt(base, "a"))
	})
}

func TestAfterAPauseOfTheLongestWaitTheWholeQueueGoes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(newFake(throttle("60"), after(2*time.Second, status(200))), retry.WithPacing(), retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL)
		crowd(50, func() { assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome()) })
	})
}

func TestARateIsForgottenWhileNoCallsAreMade(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(429), after(time.Second, status(200)))
		rt := retry.New(base, retry.WithPacing(), retry.WithMaxAttempts(1))
		get(t.Context(), rt, someURL)
		time.Sleep(time.Minute)
		crowd(100, func() { get(t.Context(), rt, someURL) })
		assert.Equal(t, time.Minute, base.times[100])
	})
}

func TestRefusalsBeyondSixAttemptsKeepTheirBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(200), throttle("1"))
		rt := retry.New(base, every(5*time.Second))
		get(t.Context(), rt, someURL)
		get(t.Context(), rt, someURL)
		assert.Equal(t, ms(0, 0, 1000, 2000, 3000, 4000, 5000, 10_000, 15_000), base.times[:9])
	})
}

func TestEachKeyHasItsOwnQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(func(req *http.Request) (*http.Response, error) {
			if req.URL.RawQuery == "spent" {
				return throttle("3600")(req)
			}
			return status(200)(req)
		})
		rt := retry.New(base, retry.WithPacing(), byQuery)
		for range 200 {
			assert.Equal(t, retry.WaitTooLong, get(t.Context(), rt, someURL+"?spent").outcome())
			get(t.Context(), rt, someURL+"?other").requireOK(t, 1)
		}
		assert.Len(t, base.requests, 201)
		assert.Zero(t, time.Since(base.start))
	})
}

func TestAllKeysShareTheBudgetOfAnOriginThatAcceptsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := newFake(status(429))
		rt := retry.New(base, byQuery)
		inTurn(2000, func(i int) { get(t.Context(), rt, someURL+"?"+strconv.Itoa(i)) })
		assert.LessOrEqual(t, float64(len(base.requests)), 2000+20+time.Since(base.start).Seconds())
	})
}

func TestManyKeysTakeBoundedMemoryAndEvictNoHealth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		before := liveHeap()
		rt := retry.New(baseFunc(hosts{"a": throttle("50"), "b": status(503)}.step), retry.WithPacing(), retry.WithMaxAttempts(1), byQuery)
		require.Equal(t, 20, retriesLeft(t, rt, hostB))
		for i := range 100_000 {
			get(t.Context(), rt, hostA+"?"+strconv.Itoa(i))
		}
		assert.Less(t, liveHeap()-before, int64(8<<20))
		assert.Zero(t, retriesLeft(t, rt, hostB))
	})
}

// announcing accepts so many requests in each ten seconds, and says what is left with announce.
func announcing(size int, announce func(left int, reset time.Duration) []string) baseFunc {
	start, used := time.Now(), map[time.Duration]int{}
	return func(req *http.Request) (*http.Response, error) {
		const window = 10 * time.Second
		used[time.Since(start)/window]++
		left, code := size-used[time.Since(start)/window], http.StatusOK
		if left < 0 {
			code = http.StatusTooManyRequests
		}
		return status(code, announce(max(left, 0), (window-time.Since(start)%window+time.Second-1).Truncate(time.Second))...)(req)
	}
}

func TestPacingAvoidsAnAnnouncedLimit(t *testing.T) {
	for name, announce := range map[string]func(int, time.Duration) []string{
		"IETF": func(left int, reset time.Duration) []string {
			return []string{"RateLimit", fmt.Sprintf(`"day";r=9000;t=9000, "burst";r=%d;t=%.0f`, left, reset.Seconds())}
		},
		"GitHub, with a clock that is wrong": func(left int, reset time.Duration) []string {
			now := time.Now().Add(-time.Hour)
			return []string{"X-RateLimit-Remaining", strconv.Itoa(left), "X-RateLimit-Reset", fmt.Sprint(now.Add(reset).Unix()), "Date", now.UTC().Format(http.TimeFormat)}
		},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(announcing(5, announce))
			rt := retry.New(base, retry.WithPacing())
			for range 20 {
				get(t.Context(), rt, someURL).requireOK(t, 1)
			}
			assert.Equal(t, ms(0, 10_000, 20_000, 30_000), slices.Compact(base.times))
		})
	}
}

func TestAResetThatMeansFullIsNotWaitedOut(t *testing.T) {
	for name, tc := range map[string]struct {
		header []string
		next   time.Duration
	}{
		"tokens":                            {[]string{"X-RateLimit-Remaining-Tokens", "0", "X-RateLimit-Reset-Tokens", "50s"}, 10 * time.Second},
		"under a Retry-After":               {[]string{"RateLimit", "q;r=0;t=25", "Retry-After", "1"}, time.Second},
		"beside a policy that is not spent": {[]string{"X-RateLimit-Remaining", "0, 900", "X-RateLimit-Reset", "1, 1419704"}, time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(status(429, tc.header...), status(200))
			get(t.Context(), retry.New(base, retry.WithPacing()), someURL).requireOK(t, 2)
			assert.Equal(t, tc.next, base.times[1])
		})
	}
}

func TestAnAnnouncementThatIsWrongCostsLittle(t *testing.T) {
	for name, header := range map[string][]string{
		"always spent":      {"RateLimit", "q;r=0;t=30"},
		"spent for a day":   {"RateLimit", "q;r=0;t=86400"},
		"never more than 1": {"X-RateLimit-Remaining", "1", "X-RateLimit-Reset", "600"},
	} {
		bubble(t, name, func(t *testing.T) {
			base := newFake(after(100*time.Millisecond, status(200, header...)))
			rt := retry.New(base, retry.WithPacing())
			crowd(50, func() {
				for range 100 {
					assert.Equal(t, retry.Done, get(t.Context(), rt, someURL).outcome())
				}
			})
			assert.Less(t, time.Since(base.start), 2*time.Minute+30*time.Second)
		})
	}
	bubble(t, "a call that cannot wait for the reset goes", func(t *testing.T) {
		base := newFake(status(200, "RateLimit", "q;r=0;t=30"))
		rt := retry.New(base, retry.WithPacing())
		for _, ctx := range []context.Context{t.Context(), within(t, 5*time.Second)} {
			get(ctx, rt, someURL).requireOK(t, 1)
		}
		assert.Zero(t, time.Since(base.start))
	})
}

func TestAnEventsWaitIncludesTheQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		said, got := make(chan time.Duration, 400*30), tally{}
		limit := rate.NewLimiter(5, 5)
		rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			if limit.Allow() {
				return status(200)(req)
			}
			return status(429)(req)
		}), got.option(), retry.WithObserver(func(e retry.Event) { said <- e.Wait }))
		inTurn(400, func(i int) {
			time.Sleep(time.Duration(i) * 100 * time.Millisecond)
			get(t.Context(), rt, someURL)
		})
		close(said)
		var announced time.Duration
		for wait := range said {
			announced += wait
		}
		assert.InDelta(t, 0, math.Log2(float64(announced)/float64(got.waited)), 2, "within a factor of four")
	})
}

// Such a limiter, as of the GCRA kind, has room for a request long before the reset that it announces.
func TestPacingLosesNoCallAtABucketThatAnnouncesWhenItIsFull(t *testing.T) {
	for name, spell := range map[string]func(untilFull time.Duration) string{
		"in seconds":     func(d time.Duration) string { return fmt.Sprint(math.Ceil(d.Seconds())) },
		"as a Unix time": func(d time.Duration) string { return fmt.Sprint(time.Now().Add(d).Unix() + 1) },
	} {
		for _, retryAfter := range [][]string{nil, {"Retry-After", "1"}} {
			bubble(t, fmt.Sprint(name, retryAfter), func(t *testing.T) {
				for job := range 10 {
					const size = 60
					bucket := rate.NewLimiter(1, size)
					rt := retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
						code, header := http.StatusOK, []string{"X-RateLimit-Limit", "60"}
						if !bucket.Allow() {
							code, header = http.StatusTooManyRequests, append(header, retryAfter...)
						}
						left := bucket.Tokens()
						header = append(header, "X-RateLimit-Remaining", fmt.Sprint(int(left)), "X-RateLimit-Reset", spell(time.Duration((size-left)*1e9)))
						return after(time.Duration(1+job)*30*time.Millisecond, status(code, header...))(req)
					}), retry.WithPacing())
					crowd(8, func() {
						for range 60 {
							r := get(within(t, 30*time.Second), rt, someURL)
							assert.Equal(t, retry.Done, r.outcome(), r.err)
						}
					})
				}
			})
		}
	}
}
