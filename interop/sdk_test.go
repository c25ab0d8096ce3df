package interop

import (
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/google/go-github/v93/github"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v85"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func githubClient(t *testing.T, server *retrytest.Server) *github.Client {
	client, err := github.NewClient(
		github.WithTransport(retry.New(server.Transport(), withHints...)), github.WithURLs(new(server.URL+"/"), nil))
	require.NoError(t, err)
	return client
}

func primaryLimit(reset time.Time) http.Handler {
	return answer(403, `{"message": "API rate limit exceeded"}`,
		"X-RateLimit-Limit", "60", "X-RateLimit-Remaining", "0", "X-RateLimit-Reset", strconv.FormatInt(reset.Unix(), 10))
}

func TestAGitHubRateLimitIsWaitedOut(t *testing.T) {
	reset := time.Now().Add(2 * time.Second).Truncate(time.Second)
	secondary := answer(403, `{"message": "You have exceeded a secondary rate limit"}`, "Retry-After", "1")
	server := retrytest.NewServer(t, primaryLimit(reset), secondary, answer(200, `{"name": "retry"}`))

	repository, _, err := githubClient(t, server).Repositories.Get(t.Context(), "owner", "retry")
	require.NoError(t, err)
	assert.Equal(t, "retry", repository.GetName())
	requests := server.Requests()
	require.Len(t, requests, 3)
	assert.False(t, requests[1].Time.Before(reset))
	assert.GreaterOrEqual(t, requests[2].Time.Sub(requests[1].Time), time.Second)
}

func TestGitHubsOwnErrorsStillArrive(t *testing.T) {
	server := retrytest.NewServer(t, answer(403, `{"message": "Must have admin rights"}`), primaryLimit(time.Now().Add(time.Hour)))
	client := githubClient(t, server)
	_, _, err := client.Repositories.Get(t.Context(), "owner", "retry")
	require.ErrorContains(t, err, "Must have admin rights")

	var limited *github.RateLimitError
	_, _, err = client.Repositories.Get(t.Context(), "owner", "retry")
	require.ErrorAs(t, err, &limited)
	assert.Equal(t, retry.WaitTooLong, retry.Outcome(limited.Response, nil))
	assert.Len(t, server.Requests(), 2)
}

// A ledger makes a charge for each key that it has not seen, and for each request with none.
type ledger struct {
	mu      sync.Mutex
	charges []string
	byKey   map[string]string
}

func (l *ledger) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := r.Header.Get("Idempotency-Key")
	if key == "" || l.byKey[key] == "" {
		l.charges = append(l.charges, r.FormValue("amount"))
		l.byKey[key] = fmt.Sprintf(`{"id": "ch_%d", "amount": %s}`, len(l.charges), r.FormValue("amount"))
	}
	answer(200, l.byKey[key]).ServeHTTP(w, r)
}

func charge(t *testing.T, server *retrytest.Server) (*stripe.Charge, error) {
	client := stripe.NewClient("sk_test_x", stripe.WithBackends(stripe.NewBackendsWithConfig(&stripe.BackendConfig{
		URL:               &server.URL,
		HTTPClient:        &http.Client{Transport: retry.New(server.Transport(), withHints...)},
		MaxNetworkRetries: new(int64(0)),
		EnableTelemetry:   new(false),
		LeveledLogger:     &stripe.LeveledLogger{Level: stripe.LevelNull},
	})))
	return client.V1Charges.Create(t.Context(), &stripe.ChargeCreateParams{Amount: new(int64(2000)), Currency: new("eur")})
}

func TestAStripeChargeWhoseReplyIsLostIsMadeOnce(t *testing.T) {
	books := &ledger{byKey: map[string]string{}}
	server := retrytest.NewServer(t, retrytest.LoseReply(books), answer(409, `{"error": {"code": "idempotency_key_in_use"}}`), books)
	got, err := charge(t, server)
	require.NoError(t, err)
	assert.Equal(t, "ch_1", got.ID)
	assert.Len(t, server.Requests(), 3)
	assert.Equal(t, []string{"2000"}, books.charges)
}

func TestStripeCanForbidARetry(t *testing.T) {
	server := retrytest.NewServer(t, answer(500, `{"error": {"type": "api_error", "message": "stored failure"}}`, "Stripe-Should-Retry", "false"))
	_, err := charge(t, server)
	require.ErrorContains(t, err, "stored failure")
	assert.Len(t, server.Requests(), 1)
}
