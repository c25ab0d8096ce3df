package interop

import (
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// A coldBackend has 16 workers. It can serve 320 requests a second when it starts, and 800 after 15 s.
type coldBackend struct {
	started time.Time
	workers chan struct{}

	mu         sync.Mutex
	held, peak int
}

func (b *coldBackend) hold(change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held += change
	b.peak = max(b.peak, b.held)
}

func (b *coldBackend) ServeHTTP(http.ResponseWriter, *http.Request) {
	b.hold(1)
	defer b.hold(-1)
	b.workers <- struct{}{}
	defer func() { <-b.workers }()
	warmth := min(time.Since(b.started).Seconds()/15, 1)
	time.Sleep(time.Duration(float64(16*time.Second) / (320 + 480*warmth)))
}

// It is not parallel, since other tests would take the processor from the backend.
func TestAColdBackendBehindNginxIsNotKnockedOver(t *testing.T) {
	proxy := newNginx(t, "")
	start := func(handler http.Handler) *http.Server {
		listener, err := net.Listen("unix", proxy.backendSocket())
		require.NoError(t, err)
		backend := &http.Server{Handler: handler}
		go func() { _ = backend.Serve(listener) }()
		t.Cleanup(func() { _ = backend.Close() })
		return backend
	}
	pool := http.DefaultTransport.(*http.Transport).Clone()
	defer pool.CloseIdleConnections()
	client := &http.Client{Timeout: time.Minute, Transport: retry.New(pool)}

	var calls sync.WaitGroup
	var lost atomic.Int64
	load := func(d time.Duration) (late *atomic.Int64) { // 200 GETs a second
		late = new(atomic.Int64)
		for tick, end := time.Tick(5*time.Millisecond), time.Now().Add(d); time.Now().Before(end); <-tick {
			calls.Go(func() {
				began := time.Now()
				lost.Add(int64(1 - successes(client, proxy.url("/proxied"), 1, 1)))
				if time.Since(began) > time.Second {
					late.Add(1)
				}
			})
		}
		return late
	}

	warm := start(answer(200, "{}"))
	load(time.Second)
	require.NoError(t, warm.Close())
	waited := load(10 * time.Second)
	cold := &coldBackend{started: time.Now(), workers: make(chan struct{}, 16)}
	start(cold)
	lateNewCalls := load(10 * time.Second)
	calls.Wait()

	t.Logf("%d calls waited; the backend held %d at once; %d new calls were late", waited.Load(), cold.peak, lateNewCalls.Load())
	assert.Greater(t, waited.Load(), int64(1000), "the backend was away")
	assert.Zero(t, lost.Load())
	assert.Less(t, cold.peak, 200)
	assert.Zero(t, lateNewCalls.Load())
}
