package bench

import (
	"bytes"
	"context"
	"encoding/binary"
	"net/http"
	"path/filepath"
	"strconv"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"

	"github.com/retry/retry/outbox"
)

var payload = make([]byte, 1<<10)

// recordSize is what an outbox stores for a request with that payload.
const recordSize = 1<<10 + 110

// A queue is an outbox whose server accepts everything at once.
type queue struct {
	*outbox.Outbox
	tb        testing.TB
	path      string
	delivered func()
}

func newQueue(tb testing.TB) *queue {
	q := &queue{tb: tb, path: filepath.Join(tb.TempDir(), "outbox.db")}
	q.open()
	tb.Cleanup(func() { assert.NoError(tb, q.Close()) })
	return q
}

func (q *queue) open() {
	client := &http.Client{Transport: transportFunc(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})}
	var err error
	q.Outbox, err = outbox.Open(q.path, client, outbox.WithObserver(func(outbox.Event) { q.delivered() }))
	require.NoError(q.tb, err)
}

// enqueue has so many callers add so many messages each.
func (q *queue) enqueue(callers, each int) {
	var wg sync.WaitGroup
	for range callers {
		wg.Go(func() {
			for range each {
				req, _ := http.NewRequest(http.MethodPost, "https://api.example.test/v1/readings", bytes.NewReader(payload))
				_, err := q.Enqueue(req)
				assert.NoError(q.tb, err)
			}
		})
	}
	wg.Wait()
}

// deliver delivers n messages, and then calls atLast while delivery is still on.
func (q *queue) deliver(n int, atLast func()) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	q.delivered = func() {
		if n--; n == 0 {
			atLast()
			cancel()
		}
	}
	require.ErrorIs(q.tb, q.Run(ctx), context.Canceled)
}

const batch = 64

func BenchmarkEnqueueBesideBbolt(b *testing.B) {
	db, err := bbolt.Open(filepath.Join(b.TempDir(), "bare.db"), 0o600, nil)
	require.NoError(b, err)
	defer db.Close() //nolint:errcheck // the file is thrown away
	q, record := newQueue(b), make([]byte, recordSize)
	b.ReportMetric(race(b.Loop, func() { q.enqueue(1, batch) }, func() {
		for range batch {
			require.NoError(b, db.Update(func(tx *bbolt.Tx) error {
				bucket, err := tx.CreateBucketIfNotExists([]byte("records"))
				if err != nil {
					return err
				}
				n, _ := bucket.NextSequence()
				return bucket.Put(binary.BigEndian.AppendUint64(nil, n), record)
			}))
		}
	}), "ratio")
	b.ReportMetric(b.Elapsed().Seconds()*1e6/float64(4*batch*b.N), "µs/write")
}

func BenchmarkEnqueueBy64Callers(b *testing.B) {
	one, many := newQueue(b), newQueue(b)
	b.ReportMetric(race(b.Loop, func() { one.enqueue(1, 4*batch) }, func() { many.enqueue(batch, 4) }), "ratio")
}

// BenchmarkBacklog gives the cost with 100,000 messages pending over that with 10,000.
func BenchmarkBacklog(b *testing.B) {
	var queues []*queue
	held := map[string]float64{}
	for _, pending := range []int{100_000, 10_000} {
		before, q := inUse(), newQueue(b)
		q.enqueue(100, pending/100)
		q.deliver(batch, func() { held["KiB-filled-"+strconv.Itoa(pending)] = inUse() - before })
		require.NoError(b, q.Close())
		q.Outbox = nil
		before = inUse()
		q.open()
		q.deliver(batch, func() { held["KiB-reopened-"+strconv.Itoa(pending)] = inUse() - before })
		queues = append(queues, q)
	}
	cycle := func(q *queue) func() {
		return func() {
			q.enqueue(1, batch)
			q.deliver(batch, func() {})
		}
	}
	b.ReportMetric(race(b.Loop, cycle(queues[0]), cycle(queues[1])), "ratio")
	for unit, size := range held {
		b.ReportMetric(size/1024, unit)
	}
}
