package bench

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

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
	keyed     bool // each message has a key of its own
}

func newQueue(tb testing.TB) *queue {
	q := &queue{tb: tb, path: filepath.Join(tb.TempDir(), "outbox.db")}
	q.open()
	tb.Cleanup(func() { assert.NoError(tb, q.Close()) })
	return q
}

func (q *queue) open() {
	client := &http.Client{Transport: transportFunc(func(req *http.Request) (*http.Response, error) {
		if req.URL.Path == "/rejected" {
			return &http.Response{StatusCode: http.StatusGone, Body: http.NoBody}, nil
		}
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
	})}
	var err error
	q.Outbox, err = outbox.Open(q.path, client, outbox.WithObserver(func(outbox.Event) { q.delivered() }),
		outbox.WithConcurrency(1), outbox.WithOrdering(func(*http.Request) string {
			if q.keyed {
				return rand.Text()
			}
			return "one"
		}))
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

func cycle(q *queue) func() {
	return func() {
		q.enqueue(1, batch)
		q.deliver(batch, func() {})
	}
}

// backlog gives the cost with 100,000 messages pending over that with 10,000.
func backlog(b *testing.B, keyed bool) {
	var queues []*queue
	var opening time.Duration
	var heap float64
	for _, pending := range []int{10_000, 100_000} {
		q := newQueue(b)
		q.keyed = keyed
		q.enqueue(100, pending/100)
		require.NoError(b, q.Close())
		q.Outbox = nil
		before, start := inUse(), time.Now()
		q.open()
		opening, heap = time.Since(start), (inUse()-before)/float64(pending)
		queues = append(queues, q)
	}
	b.ReportMetric(race(b.Loop, cycle(queues[1]), cycle(queues[0])), "ratio")
	b.ReportMetric(heap, "B/message")
	b.ReportMetric(opening.Seconds(), "s/open")
}

func BenchmarkBacklog(b *testing.B) { backlog(b, false) }
func BenchmarkKeys(b *testing.B)    { backlog(b, true) }

// BenchmarkLargeNeighbour gives the cost beside a dead letter of 8 MB over that with none.
func BenchmarkLargeNeighbour(b *testing.B) {
	beside, alone := newQueue(b), newQueue(b)
	req, _ := http.NewRequest(http.MethodPost, "https://api.example.test/rejected", bytes.NewReader(make([]byte, 8_000_000)))
	_, err := beside.Enqueue(req)
	require.NoError(b, err)
	beside.deliver(1, func() {})
	b.ReportMetric(race(b.Loop, cycle(beside), cycle(alone)), "ratio")
}
