package outbox_test

import (
	"context"
	"errors"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func TestOneFailingCustomerHoldsUpNoOther(t *testing.T) {
	for _, code := range []int{503, 404, 401, 301, -1} {
		bubble(t, strconv.Itoa(code), func(t *testing.T) {
			server := newSite(func(path, _ string) answer {
				if path == "/7" {
					return answer{code: code}
				}
				return answer{code: 200}
			})
			server.takes = 100 * time.Millisecond
			box := unsynced(t, newPath(t), server, byCustomer)
			for i := range 1000 {
				enqueue(t, box, someURL+strconv.Itoa(i%20), strconv.Itoa(i/20))
			}
			runFor(t, box, 15*time.Second)
			next := map[string]int{}
			for _, a := range server.seen(func(a arrival) bool { return a.code == 200 }) {
				require.Equal(t, strconv.Itoa(next[a.path]), a.body)
				next[a.path]++
			}
			assert.Len(t, server.accepted(), 950)
		})
	}
}

func TestConcurrency(t *testing.T) {
	for name, tc := range map[string]struct {
		opts    []outbox.Option
		seconds float64
	}{
		"one key by default":  {nil, 24},
		"one key":             {[]outbox.Option{byCustomer}, 24},
		"no order":            {[]outbox.Option{inAnyOrder}, 3},
		"no order, and fewer": {[]outbox.Option{inAnyOrder, outbox.WithConcurrency(2)}, 12},
		"below one":           {[]outbox.Option{inAnyOrder, outbox.WithConcurrency(-1)}, 24},
	} {
		bubble(t, name, func(t *testing.T) {
			server, path := answering(answer{}), newPath(t)
			server.takes = time.Second
			box := open(t, path, server, tc.opts...)
			enqueue(t, box, someURL+"customer-name", numbered("", 24)...)
			require.NoError(t, box.Close())

			// What was stored counts, and not the ordering that is given now.
			require.NoError(t, open(t, path, server, append(tc.opts, inAnyOrder)...).Drain(t.Context()))
			assert.InDelta(t, tc.seconds, time.Since(server.start).Seconds(), 0)
		})
	}
}

func TestKeysAreStoredHashed(t *testing.T) {
	path := newPath(t)
	box := open(t, path, nil, outbox.WithOrdering(func(*http.Request) string { return "customer-name" }))
	enqueue(t, box, someURL, "a")
	require.NoError(t, box.Close())
	assert.NotContains(t, string(contents(t, path)), "customer-name")
}

func TestGoroutinesDoNotGrowWithKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := answering(answer{})
		server.takes = 10 * time.Millisecond
		box := unsynced(t, newPath(t), server, inAnyOrder)
		enqueue(t, box, someURL, numbered("", 2000)...)
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		before := runtime.NumGoroutine()
		go box.Run(ctx) //nolint:errcheck // it ends with the test
		time.Sleep(time.Second)
		assert.Less(t, runtime.NumGoroutine()-before, 20)
		assert.Greater(t, len(server.seen(func(arrival) bool { return true })), 700)
	})
}

func TestMaxInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := newSite(func(_, body string) answer { return answer{code: map[string]int{"silent": -1, "well": 200}[body]} })
		server.takes = time.Second
		box := unsynced(t, newPath(t), server, outbox.WithMaxInFlight(10), doubling)
		for i := range 30 {
			enqueue(t, box, "http://"+strconv.Itoa(i)+".test", "silent")
		}
		go box.Run(t.Context()) //nolint:errcheck // it ends with the test
		time.Sleep(9 * time.Second)
		assert.Len(t, server.seen(func(arrival) bool { return true }), 10)

		time.Sleep(36 * time.Second) // by now each has timed out
		for i := range 5 {
			enqueue(t, box, "http://well"+strconv.Itoa(i)+".test", "well")
		}
		synctest.Wait()
		assert.Len(t, server.accepted(), 5, "the silent origins have left half of the places")
	})
}

func TestOriginsTakeTurnsAtMaxInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := answering(answer{})
		server.takes = time.Second
		box := unsynced(t, newPath(t), server, inAnyOrder, outbox.WithMaxInFlight(2))
		enqueue(t, box, someURL, numbered("", 100)...)
		runFor(t, box, 1500*time.Millisecond)
		enqueue(t, box, "http://another.test", "newcomer")
		runFor(t, box, 1500*time.Millisecond)
		assert.Contains(t, server.accepted(), "newcomer")
	})
}

func TestGetAndStats(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, server := newPath(t), retrytest.NewPipeServer(t, retrytest.Reply(422, strings.Repeat("no such customer ", 100)))
		box := open(t, path, server.Transport())
		stats := func() outbox.Stats {
			s, err := box.Stats()
			require.NoError(t, err)
			return s
		}
		assert.Zero(t, stats())
		dead := enqueue(t, box, someURL, "a")
		size := stats().Bytes
		require.NoError(t, box.Drain(t.Context()))
		oldest := time.Unix(0, time.Now().UnixNano())
		pending := enqueue(t, box, someURL, "b")
		time.Sleep(time.Minute)
		enqueue(t, box, "http://another.test/", "c")

		for range 2 {
			assert.Equal(t, outbox.Stats{Pending: 2, Dead: 1, Bytes: 3 * size, Oldest: oldest}, stats())
			require.NoError(t, box.Close())
			_, err := box.Stats()
			require.ErrorIs(t, err, outbox.ErrClosed)
			box = open(t, path, nil)
		}
		m, err := box.Get(dead)
		require.NoError(t, err)
		assert.Equal(t, all(t, box.Dead())[0], m)
		assert.Equal(t, strings.Repeat("no such customer ", 100)[:512], m.LastBody)

		require.NoError(t, errors.Join(box.Requeue(dead), box.Delete(pending)))
		assert.Equal(t, outbox.Stats{Pending: 2, Bytes: 2 * size, Oldest: oldest.Add(time.Minute)}, stats())
		_, err = box.Get(pending)
		require.ErrorIs(t, err, outbox.ErrNotFound)
	})
}
