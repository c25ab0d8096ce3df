package interop

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

// layers are the ways to put oauth2 and a Transport together.
var layers = map[string]func(oauth2.TokenSource, http.RoundTripper) http.RoundTripper{
	"oauth2 below": func(tokens oauth2.TokenSource, base http.RoundTripper) http.RoundTripper {
		return retry.New(&oauth2.Transport{Source: tokens, Base: base}, fast)
	},
	"oauth2 above": func(tokens oauth2.TokenSource, base http.RoundTripper) http.RoundTripper {
		return &oauth2.Transport{Source: tokens, Base: retry.New(base, fast)}
	},
}

// tokensFrom asks the issuer through a Transport too.
func tokensFrom(t *testing.T, issuer *retrytest.Server) oauth2.TokenSource {
	ctx := context.WithValue(t.Context(), oauth2.HTTPClient, &http.Client{Transport: retry.New(issuer.Transport(), fast)})
	return (&clientcredentials.Config{TokenURL: issuer.URL, AuthStyle: oauth2.AuthStyleInHeader}).TokenSource(ctx)
}

func TestARefusedGrantIsNotRetried(t *testing.T) {
	for name, layer := range layers {
		t.Run(name, func(t *testing.T) {
			issuer, api := retrytest.NewServer(t, answer(400, `{"error": "invalid_grant"}`)), retrytest.NewServer(t)
			resp, _, err := fetch(&http.Client{Transport: layer(tokensFrom(t, issuer), api.Transport())}, api.URL)
			var refusal *oauth2.RetrieveError
			require.ErrorAs(t, err, &refusal)
			assert.Equal(t, retry.Final, retry.Outcome(resp, err))
			assert.Len(t, issuer.Requests(), 1)
			assert.Empty(t, api.Requests())
		})
	}
}

func TestATokenThatExpiresBetweenAttempts(t *testing.T) {
	// A layer above runs once for the whole call, so only its next call gets the new token.
	for name, want := range map[string][]string{"oauth2 below": {"Bearer old", "Bearer new", "Bearer new"}, "oauth2 above": {"Bearer old", "Bearer old", "Bearer new"}} {
		t.Run(name, func(t *testing.T) {
			// oauth2 takes a token for expired ten seconds early.
			issuer := retrytest.NewServer(t, answer(200, `{"access_token": "old", "expires_in": 11}`), answer(200, `{"access_token": "new"}`))
			api := retrytest.NewServer(t, retrytest.Throttle(503, 1100*time.Millisecond), retrytest.Status(200))
			assert.Equal(t, 2, successes(&http.Client{Transport: layers[name](tokensFrom(t, issuer), api.Transport())}, api.URL, 1, 2))
			var got []string
			for _, r := range api.Requests() {
				got = append(got, r.Header.Get("Authorization"))
			}
			assert.Equal(t, want, got)
		})
	}
}

func TestATokenRequestsFailureIsNotTakenForTheCallsOwn(t *testing.T) {
	issuer, api := retrytest.NewServer(t, retrytest.Reset(), answer(200, `{"access_token": "t"}`)), retrytest.NewServer(t)
	resp, _, err := fetch(&http.Client{Transport: layers["oauth2 below"](tokensFrom(t, issuer), api.Transport())}, api.URL)
	require.NoError(t, err)
	assert.Equal(t, 2, retry.Attempt(resp.Request))
	assert.Len(t, api.Requests(), 1)
}
