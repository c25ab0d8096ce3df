package outbox_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func TestMessagesArriveInOrderThroughFailures(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ok := retrytest.Reply(200, "thanks")
		server := retrytest.NewPipeServer(t, retrytest.Status(503), retrytest.LoseReply(ok), retrytest.Hang(), ok, retrytest.Throttle(429, 0), ok)
		var told []string
		box := open(t, newPath(t), retry.New(server.Transport()), doubling, nil, outbox.WithObserver(nil), outbox.WithObserver(func(e outbox.Event) {
			if e.Delivered {
				reply, _ := io.ReadAll(e.Response.Body)
				told = append(told, string(e.Message.Body)+strconv.Itoa(e.Message.Attempts)+string(reply))
			}
		}))
		enqueue(t, box, server.URL, "a", "b")
		require.NoError(t, box.Drain(t.Context()))

		assert.Equal(t, []string{"a", "a", "a", "a", "b", "b"}, bodies(server), "a retrying client adds no attempts")
		assert.Equal(t, []float64{0, 1, 3, 17, 17, 18}, seconds(server))
		assert.Equal(t, []string{"a4thanks", "b1thanks"}, told, "a 429 uses no attempt")
		var keys []string
		for _, r := range server.Requests() {
			keys = append(keys, r.Header.Get("Idempotency-Key"))
		}
		assert.Len(t, slices.Compact(keys), 2)
		assert.Empty(t, all(t, box.Pending()))
		assert.Empty(t, all(t, box.Dead()))
	})
}

func TestOneOriginNeverHoldsUpAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/hang" {
				retrytest.Hang().ServeHTTP(w, r)
			}
		}))
		box := open(t, newPath(t), server.Transport())
		enqueue(t, box, "http://a.test/hang", "stuck")
		enqueue(t, box, "http://A.test:80/", "behind it")
		enqueue(t, box, "http://a.test:81/", "other port")
		enqueue(t, box, "http://b.test/", "other host")
		runFor(t, box, time.Second)
		assert.ElementsMatch(t, []string{"stuck", "other port", "other host"}, bodies(server))
		assert.Zero(t, all(t, box.Pending())[0].Attempts, "an attempt that we cut short does not count")
	})
}

func TestTenHoursOfflineUseNoAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &link{server: retrytest.NewPipeServer(t)}
		box := open(t, newPath(t), network)
		enqueue(t, box, someURL, "a", "b")
		go box.Run(t.Context()) //nolint:errcheck // it ends with the test
		time.Sleep(10 * time.Hour)
		first := all(t, box.Pending())[0]
		assert.Zero(t, first.Attempts)
		assert.Contains(t, first.LastError, "unreachable")
		assert.InDelta(t, 168, network.tries.Load(), 20, "one try in 150 to 300 s")

		network.up.Store(true)
		box.Wake()
		synctest.Wait()
		assert.Equal(t, []string{"a", "b"}, bodies(network.server))
	})
}

func TestWakeBeforeDeliveryStarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network := &link{server: retrytest.NewPipeServer(t)}
		box := open(t, newPath(t), network, outbox.WithBackoff(backoff.Config{Base: time.Hour}))
		enqueue(t, box, someURL, "a")
		runFor(t, box, time.Minute)
		network.up.Store(true)
		runFor(t, box, time.Minute)
		start := time.Now()
		box.Wake()
		require.NoError(t, box.Drain(t.Context()))
		assert.Zero(t, time.Since(start))
	})
}

func TestWaitsAndCountsSurviveARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Throttle(503, time.Hour), retrytest.Status(500), retrytest.Status(200))
		path, start := newPath(t), time.Now()
		slow := outbox.WithBackoff(backoff.Config{Base: time.Hour})
		box := open(t, path, server.Transport(), slow)
		enqueue(t, box, server.URL, "a")
		runFor(t, box, time.Minute)
		require.NoError(t, box.Close())

		box = open(t, path, server.Transport(), slow)
		m := all(t, box.Pending())[0]
		assert.Equal(t, []int{1, 503}, []int{m.Attempts, m.LastStatus})
		assert.WithinDuration(t, start.Add(time.Hour), m.Due, 0)
		box.Wake()
		time.AfterFunc(time.Minute, box.Wake)
		runFor(t, box, 30*time.Minute)
		runFor(t, box, time.Hour)
		require.NoError(t, box.Close())

		require.NoError(t, open(t, path, server.Transport(), slow).Drain(t.Context()))
		assert.Equal(t, []float64{0, 3600, 3 * 3600}, seconds(server))
	})
}

func TestRetryAfterHoldsItsKey(t *testing.T) {
	for name, asked := range map[string]time.Duration{"as asked": time.Hour, "for no longer than an hour": 10000 * time.Hour} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, retrytest.Throttle(429, asked), retrytest.Status(200))
			box := open(t, newPath(t), server.Transport(), byCustomer, outbox.WithMaxAttempts(-1), outbox.WithConcurrency(1))
			enqueue(t, box, server.URL+"/a", "first", "behind it")
			enqueue(t, box, server.URL+"/b", "other key")
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, []string{"first", "other key", "first", "behind it"}, bodies(server))
			assert.Equal(t, []float64{0, 0, 3600, 3600}, seconds(server))
		})
	}
}

func TestRetryNow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		wait := retrytest.Throttle(429, time.Hour)
		path, server := newPath(t), retrytest.NewPipeServer(t, wait, wait, retrytest.Status(400))
		box := open(t, path, server.Transport())
		first, second := enqueue(t, box, server.URL, "a"), enqueue(t, box, server.URL, "b")
		time.AfterFunc(time.Second, func() { assert.NoError(t, box.RetryNow(second)) })
		time.AfterFunc(2*time.Second, func() { assert.NoError(t, box.RetryNow(first)) })
		runFor(t, box, time.Minute)
		require.NoError(t, errors.Join(box.RetryNow(first), box.Close()))

		box = open(t, path, server.Transport())
		require.NoError(t, box.Drain(t.Context()))
		assert.Equal(t, []string{"a", "a", "a", "b"}, bodies(server))
		assert.Equal(t, []float64{0, 2, 60}, seconds(server)[:3])
		require.ErrorIs(t, box.RetryNow(first), outbox.ErrNotFound, "it is dead")
	})
}

func TestDeadLettersAndRequeue(t *testing.T) {
	for name, tc := range map[string]struct {
		status, attempts int
		opt              outbox.Option
		reason           outbox.Reason
	}{
		"rejected":      {422, 1, nil, outbox.Rejected},
		"attempts used": {500, 11, nil, outbox.AttemptsUsed},
		"schedule ends": {500, 3, outbox.WithBackoff(backoff.Config{MaxRetries: 2}), outbox.AttemptsUsed},
		"expired":       {401, 0, outbox.WithBackoff(backoff.Config{Base: time.Hour, MaxRetries: 1}), outbox.Expired},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, retrytest.For(25*time.Hour, retrytest.Status(tc.status), retrytest.Status(200)))
			var last outbox.Event
			box := open(t, newPath(t), server.Transport(), tc.opt, outbox.WithObserver(func(e outbox.Event) { last = e }))
			id := enqueue(t, box, server.URL, "a")
			require.ErrorIs(t, box.Requeue(id), outbox.ErrNotFound)
			require.NoError(t, box.Drain(t.Context()))

			dead := all(t, box.Dead())
			require.Equal(t, []outbox.Message{last.Message}, dead)
			assert.Equal(t, tc.reason, dead[0].Reason)
			assert.Equal(t, []int{tc.status, tc.attempts}, []int{dead[0].LastStatus, dead[0].Attempts})
			assert.Equal(t, tc.reason == outbox.Expired, time.Since(dead[0].Enqueued) == 24*time.Hour)
			assert.Empty(t, all(t, box.Pending()))

			time.Sleep(48 * time.Hour)
			for m, err := range box.Dead() {
				require.NoError(t, errors.Join(err, box.Requeue(m.ID)))
			}
			require.NoError(t, box.Drain(t.Context()))
			assert.True(t, last.Delivered)
			assert.Equal(t, 1, last.Message.Attempts)
			assert.Equal(t, dead[0].Header, last.Message.Header)
			assert.Empty(t, all(t, box.Dead()))
		})
	}
	assert.Equal(t, "attempts used Reason(0)", outbox.AttemptsUsed.String()+" "+outbox.Reason(0).String())
}

func TestNoTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		box := open(t, newPath(t), accepts, outbox.WithTTL(0), outbox.WithTimeout(0))
		enqueue(t, box, someURL, "a")
		time.Sleep(100_000 * time.Hour)
		require.NoError(t, box.Drain(t.Context()))
		assert.Empty(t, all(t, box.Dead()))
	})
}

// Every bubble's clock starts at the same time, so the second here is a year behind the first.
func TestAClockThatJumpsBackStrandsNothing(t *testing.T) {
	path := newPath(t)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(365 * 24 * time.Hour)
		box := open(t, path, retrytest.NewPipeServer(t, retrytest.Throttle(503, time.Hour)).Transport())
		enqueue(t, box, someURL, "a", "b")
		runFor(t, box, time.Minute)
	})
	synctest.Test(t, func(t *testing.T) {
		server, start := retrytest.NewPipeServer(t, retrytest.Status(200), retrytest.Status(401)), time.Now()
		for range 3 { // no run is as long as the wait
			box := open(t, path, server.Transport())
			runFor(t, box, 25*time.Minute)
			require.NoError(t, box.Close())
		}
		assert.Equal(t, time.Hour, server.Requests()[0].Time.Sub(start))
		require.NoError(t, open(t, path, server.Transport()).Drain(t.Context()))
		assert.Equal(t, 24*time.Hour, time.Since(start), "the TTL still ends the second")
	})
}

// firstOutcome returns the Event of one attempt to url.
func firstOutcome(t *testing.T, rt http.RoundTripper, url string) (first outbox.Event) {
	ctx, cancel := context.WithCancel(t.Context())
	box := open(t, newPath(t), rt, outbox.WithObserver(func(e outbox.Event) { first = e; cancel() }))
	enqueue(t, box, url+"/SECRET?SECRET", "a")
	require.ErrorIs(t, box.Run(ctx), context.Canceled)
	require.Error(t, first.Err)
	assert.NotContains(t, first.Err.Error()+first.Message.LastError, "SECRET")
	return first
}

func TestWhichErrorsUseAnAttempt(t *testing.T) {
	secure := httptest.NewUnstartedServer(retrytest.Status(200))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.TLS = &tls.Config{ClientAuth: tls.RequireAnyClientCert}
	secure.StartTLS()
	defer secure.Close()
	babbler := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "not HTTP\r\n\r\n")
		_ = conn.Close()
	}))
	defer babbler.Close()
	resets, refusal := retrytest.NewServer(t, retrytest.Reset()), errors.New("refused")

	for name, tc := range map[string]struct {
		rt       http.RoundTripper
		url      string
		attempts int
	}{
		"untrusted certificate":        {&http.Transport{}, secure.URL, 0},
		"client certificate refused":   {secure.Client().Transport, secure.URL, 0},
		"token refused":                {failsAfterConnecting("login.test:443", refusal), "http://a.test", 0},
		"a final error":                {failsAfterConnecting("A.test:80", refusal), "http://A.test", 1},
		"dropped by a proxy":           {failsAfterConnecting("proxy.test:3128", io.EOF), "http://a.test", 1},
		"a malformed reply by a proxy": {&http.Transport{Proxy: http.ProxyURL(&url.URL{Host: babbler.Listener.Addr().String()})}, "http://a.test", 1},
		"reset":                        {resets.Transport(), resets.URL, 1},
	} {
		e := firstOutcome(t, tc.rt, tc.url)
		assert.Equal(t, tc.attempts, e.Message.Attempts, "%s: %v", name, e.Err)
		assert.Zero(t, e.Message.Reason, name)
	}
}

func TestDelete(t *testing.T) {
	for name, fault := range map[string]http.Handler{"while it waits": retrytest.Status(503), "while it is sent": retrytest.Hang()} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewPipeServer(t, fault, retrytest.Status(400), retrytest.Status(200))
			box := open(t, newPath(t), server.Transport(), outbox.WithBackoff(backoff.Config{Base: time.Hour}))
			first, second := enqueue(t, box, server.URL, "a"), enqueue(t, box, server.URL, "b")
			time.AfterFunc(time.Second, func() { assert.NoError(t, box.Delete(first)) })
			require.NoError(t, box.Drain(t.Context()))
			assert.Equal(t, []string{"a", "b"}, bodies(server))
			assert.LessOrEqual(t, seconds(server)[1], 10.0)

			require.NoError(t, box.Delete(second))
			require.ErrorIs(t, box.Delete(second), outbox.ErrNotFound)
			assert.Empty(t, all(t, box.Dead()))
			assert.Equal(t, second+1, enqueue(t, box, server.URL, "c"), "an ID is never reused")
		})
	}
}

func TestAnIdleOutboxDoesNotPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Status(200), retrytest.Throttle(503, time.Hour))
		box := open(t, newPath(t), server.Transport())
		go box.Run(t.Context()) //nolint:errcheck // it ends with the test
		for sent := range 3 {   // never used, then emptied, then waiting
			synctest.Wait()
			assert.Len(t, server.Requests(), sent)
			before := outbox.DB(box).Stats()
			time.Sleep(time.Hour - time.Second)
			assert.Equal(t, before, outbox.DB(box).Stats())
			enqueue(t, box, server.URL, "a")
		}
	})
}

func TestRunDrainAndCloseTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t)
		box := open(t, newPath(t), server.Transport())
		ended := make(chan error)
		go func() { ended <- box.Run(t.Context()) }()
		var callers sync.WaitGroup
		for caller := range 8 {
			callers.Go(func() {
				for i := range 10 {
					body := strconv.Itoa(caller*10 + i)
					_, err := box.Enqueue(post("http://host"+strconv.Itoa(i%3)+".test/", body))
					if assert.NoError(t, errors.Join(err, box.Drain(t.Context()))) {
						assert.Contains(t, bodies(server), body)
					}
				}
			})
		}
		callers.Wait()
		assert.Len(t, server.Requests(), 80)

		require.NoError(t, box.Close())
		_, enqueueErr := box.Enqueue(post(someURL, ""))
		errs := []error{<-ended, enqueueErr, box.Drain(t.Context()), box.Delete(1), box.Requeue(1)}
		for _, err := range box.Pending() {
			errs = append(errs, err)
		}
		assert.Equal(t, slices.Repeat([]error{outbox.ErrClosed}, 6), errs)
		box.Wake()
	})
}
