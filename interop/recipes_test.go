package interop

import (
	"context"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/balance"
	"github.com/retry/retry/hints"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

// Each test here runs one recipe of the README's table of jobs, word for word, against the trouble that it is for.
// TestEachRecipeInTheREADMEIsRun checks that none is missing.

func clientOf(t *testing.T, transport *retry.Transport) *http.Client {
	t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{Transport: transport}
}

// post returns the status of a POST with these headers, which are pairs of name and value. It is zero for an error.
func post(t *testing.T, client *http.Client, url string, header ...string) int {
	req, err := http.NewRequest(http.MethodPost, url, strings.NewReader("{}"))
	require.NoError(t, err)
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

var ok = retrytest.Status(200)

func TestTheRecipeForAService(t *testing.T) {
	t.Parallel()
	client := clientOf(t, retry.New(nil, retry.WithMaxElapsed(2*time.Second)))
	blip := retrytest.NewServer(t, retrytest.For(time.Second, retrytest.Status(503), ok))
	assert.Equal(t, 1, successes(client, blip.URL, 1, 1))

	resp, _, err := fetch(client, retrytest.NewServer(t, retrytest.Status(503)).URL)
	require.NoError(t, err)
	assert.Equal(t, retry.WaitTooLong, retry.Outcome(resp, err), "its time ends before its attempts")
}

// The example's own tests put it in a chain.
func TestTheRecipeForAGateway(t *testing.T) {
	t.Parallel()
	allBut429 := func(req *http.Request, resp *http.Response, err error) bool {
		return (err != nil || resp.StatusCode != http.StatusTooManyRequests) && hints.Retryable(req, resp, err)
	}
	byMethod := func(req *http.Request) bool { return retry.Idempotent(&http.Request{Method: req.Method}) }
	client := clientOf(t, retry.New(nil, retry.WithMaxElapsed(2*time.Second), retry.WithAttemptTimeout(3*time.Second), retry.WithRetryable(allBut429), retry.WithIdempotent(byMethod)))

	assert.Equal(t, 1, successes(client, retrytest.NewServer(t, retrytest.Reset(), ok).URL, 1, 1))
	for _, once := range []http.Handler{retrytest.Status(429), retrytest.Reply(503, "", "X-Should-Retry", "false"), retrytest.Hang()} {
		assert.Zero(t, successes(client, retrytest.NewServer(t, once, ok).URL, 1, 1))
	}
	assert.Equal(t, 503, post(t, client, retrytest.NewServer(t, retrytest.Status(503), ok).URL, "Idempotency-Key", "the caller's"))
}

// laterHangs answers so many requests, and then no more.
func laterHangs(answers int64) http.HandlerFunc {
	var requests atomic.Int64
	return func(_ http.ResponseWriter, req *http.Request) {
		if requests.Add(1) > answers {
			<-req.Context().Done()
		}
	}
}

func TestTheRecipeForReplicas(t *testing.T) {
	t.Parallel()
	a, b, c := "http://"+freeAddress(t), retrytest.NewServer(t, laterHangs(40)).URL, retrytest.NewServer(t, ok).URL
	client := clientOf(t, retry.New(nil, retry.WithReplicas(a, b, c), retry.WithHedging(), retry.WithBreaker()))
	client.Timeout = 10 * time.Second
	assert.Equal(t, 400, successes(client, a, 1, 400))
}

func TestTheRecipeForOneNameWithManyAddresses(t *testing.T) {
	var addresses []string
	port := "0"
	for i, handler := range []http.Handler{retrytest.Status(503), laterHangs(40), ok} {
		addresses = append(addresses, net.IPv4(127, 0, 0, byte(21+i)).String())
		listener, err := net.Listen("tcp", net.JoinHostPort(addresses[i], port))
		require.NoError(t, err)
		_, port, _ = net.SplitHostPort(listener.Addr().String())
		pod := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler}}
		pod.Start()
		t.Cleanup(pod.Close)
	}
	serveDNS(t, func(string) []string { return addresses })
	ordersURL := "http://orders.example.com:" + port
	client := clientOf(t, retry.New(balance.New(nil, nil, ordersURL), retry.WithHedging()))
	client.Timeout = 10 * time.Second
	assert.Equal(t, 400, successes(client, ordersURL, 1, 400))
}

func TestTheRecipeForABatchJob(t *testing.T) {
	t.Parallel()
	server := retrytest.NewServer(t, retrytest.RateLimit(100, time.Second, ok))
	client := clientOf(t, retry.New(nil, retry.WithPacing()))
	assert.Equal(t, 600, successes(client, server.URL, 20, 30))
	assert.Less(t, len(server.Requests()), 800)
}

func TestTheRecipeForACrawler(t *testing.T) {
	t.Parallel()
	host := retrytest.NewServer(t, retrytest.Throttle(429, 3*time.Second), retrytest.Hang(), ok)
	client := clientOf(t, retry.New(nil, retry.WithRateLimit(1, 1), retry.WithHostPause(), retry.WithAttemptTimeout(30*time.Second)))
	assert.Equal(t, 3, successes(client, host.URL, 3, 1))
	got := host.Requests()
	require.Len(t, got, 5)
	assert.GreaterOrEqual(t, got[1].Time.Sub(got[0].Time), 3*time.Second, "no call goes during the Retry-After")
	assert.GreaterOrEqual(t, got[3].Time.Sub(got[0].Time), 4900*time.Millisecond, "and then one a second")
}

func TestTheRecipeForAnLLM(t *testing.T) {
	t.Parallel()
	byAPIKey := func(req *http.Request) string { return req.Header.Get("Authorization") }
	client := clientOf(t, retry.New(nil, retry.WithPacing(), retry.WithRetryRefused(529), retry.WithRetryable(hints.Retryable), retry.WithRetryAfter(hints.RetryAfter), retry.WithQuotaKey(byAPIKey)))
	api := retrytest.NewServer(t, retrytest.Throttle(429, time.Hour), answer(429, "{}", "retry-after-ms", "100"), retrytest.Status(529), ok, retrytest.Status(500))
	assert.Equal(t, 429, post(t, client, api.URL, "Authorization", "spent"))
	assert.Equal(t, 200, post(t, client, api.URL, "Authorization", "fresh"))
	assert.Equal(t, 500, post(t, client, api.URL, "Authorization", "fresh"))
	assert.Len(t, api.Requests(), 5, "the 500 is not retried")
}

func TestTheRecipeForALargeDownload(t *testing.T) {
	t.Parallel()
	content := strings.Repeat("0123456789", 100_000)
	file := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		w.Header().Set("ETag", `"v1"`)
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader(content))
	})
	server := retrytest.NewServer(t, retrytest.Cut(300_000, file), retrytest.Stall(300_000, file), file)
	client := clientOf(t, retry.New(nil, retry.WithAttemptTimeout(time.Minute), retry.WithStallTimeout(time.Minute)))
	_, got, err := fetch(client, server.URL)
	require.NoError(t, err)
	assert.Equal(t, content, got)
}

func TestTheRecipeForWebhooks(t *testing.T) {
	t.Chdir(t.TempDir())
	receiver := retrytest.NewServer(t, ok)
	client, byCustomer := &http.Client{Transport: receiver.Transport()}, func(req *http.Request) string { return req.URL.Path }
	start := func() *outbox.Outbox {
		box, err := outbox.Open("hooks.db", client, outbox.WithOrdering(byCustomer))
		require.NoError(t, err)
		return box
	}
	drain := func(box *outbox.Outbox, within time.Duration) error {
		ctx, cancel := context.WithTimeout(t.Context(), within)
		defer cancel()
		defer box.Close()
		return box.Drain(ctx)
	}

	receiver.Down()
	box, events := start(), []string{"created", "paid", "shipped"}
	for _, event := range events {
		req, _ := http.NewRequest(http.MethodPost, receiver.URL+"/a", strings.NewReader(event))
		_, err := box.Enqueue(req)
		require.NoError(t, err)
	}
	require.ErrorIs(t, drain(box, 200*time.Millisecond), context.DeadlineExceeded)
	receiver.Up()
	require.NoError(t, drain(start(), time.Minute))

	var got []string
	for _, req := range receiver.Requests() {
		got = append(got, string(req.Body))
	}
	assert.Equal(t, events, got)
}

func TestTheRecipeForAnSDK(t *testing.T) {
	t.Parallel()
	api := retrytest.NewServer(t, retrytest.LoseReply(ok), retrytest.Status(409), ok)
	base := api.Transport()
	client := clientOf(t, retry.New(base, retry.WithIdempotencyKeys(), retry.WithRetryable(hints.Retryable)))
	require.Equal(t, 200, post(t, client, api.URL))
	got := api.Requests()
	assert.NotEmpty(t, got[0].Header.Get("Idempotency-Key"))
	assert.Equal(t, got[0].Header.Get("Idempotency-Key"), got[2].Header.Get("Idempotency-Key"))
}
