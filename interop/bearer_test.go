package interop

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/bearer"
	"github.com/retry/retry/retrytest"
)

func TestClientCredentialsThroughAnUnreliableIssuer(t *testing.T) {
	grant := func(token string) http.Handler {
		return answer(200, `{"expires_in": 3600, "access_token": "`+token+`"}`)
	}
	issuer := retrytest.NewServer(t, grant("first"), answer(503, "{}"), grant("second"), retrytest.Hang(), grant("third"))
	var valid atomic.Pointer[string]
	api := retrytest.NewServer(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+*valid.Load() {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))

	config := &clientcredentials.Config{ClientID: "id", ClientSecret: "secret", TokenURL: issuer.URL, AuthStyle: oauth2.AuthStyleInHeader}
	tokenClient := &http.Client{Transport: retry.New(issuer.Transport(), fast, retry.WithRetryRefused(503)), Timeout: time.Second}
	fetch := func(ctx context.Context) (string, time.Time, error) {
		token, err := config.Token(context.WithValue(ctx, oauth2.HTTPClient, tokenClient))
		if err != nil {
			return "", time.Time{}, err
		}
		return token.AccessToken, token.Expiry, nil
	}
	wait := retry.WithBackoff(backoff.Config{Base: 500 * time.Millisecond})
	client := &http.Client{Transport: retry.New(bearer.New(api.Transport(), fetch, api.URL), wait, retry.WithAttemptTimeout(time.Second))}

	for _, step := range []struct {
		valid  string
		grants int // requests to the issuer by then
	}{{"first", 1}, {"second", 3}, {"third", 5}} {
		valid.Store(&step.valid)
		assert.Equal(t, 60, successes(client, api.URL, 20, 3), step.valid)
		assert.Len(t, issuer.Requests(), step.grants)
	}
}
