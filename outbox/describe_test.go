package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/bearer"
	"github.com/retry/retry/outbox"
	"github.com/retry/retry/retrytest"
)

func TestNoCredentialReachesTheFile(t *testing.T) {
	const secret = "s3cr3t-t0k3n-0f-the-client"
	quotes := func(code, padding int) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.Error(w, strings.Repeat(".", padding)+"bad token: "+r.Header.Get("Authorization"), code)
		})
	}
	for name, tc := range map[string]struct {
		fetchErr error
		server   http.Handler
		want     string
	}{
		"a token's URL":          {&url.Error{Op: "Get", URL: "http://login.test/?secret=" + secret, Err: errors.New("no")}, nil, "declined"},
		"an issuer's complaint":  {fmt.Errorf("bad secret %s", secret), nil, "declined"},
		"a 401":                  {nil, quotes(401, 0), ""},
		"a 403":                  {nil, quotes(403, 0), "bad token: Bearer [hidden]"},
		"at the end of the text": {nil, quotes(500, 480), "bad token: Bearer [hidden]"},
	} {
		bubble(t, name, func(t *testing.T) {
			path, server := newPath(t), retrytest.NewPipeServer(t, tc.server)
			var last outbox.Message
			box := open(t, path, bearer.New(server.Transport(), func(context.Context) (string, time.Time, error) {
				return secret, time.Time{}, tc.fetchErr
			}, server.URL), outbox.WithObserver(func(e outbox.Event) { last = e.Message }))
			enqueue(t, box, server.URL, "a")
			go box.Run(t.Context()) //nolint:errcheck // it ends with the test
			synctest.Wait()
			require.NotZero(t, last.ID)
			assert.Contains(t, last.LastError+last.LastBody, tc.want)
			assert.NotContains(t, string(contents(t, path)), secret[:8])
		})
	}
}

func TestACredentialIsHiddenHoweverItIsSpelled(t *testing.T) {
	const secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCY=p@ss!w0rd&#1"
	var everyByteEscaped string
	for _, c := range secret {
		everyByteEscaped += fmt.Sprintf(`\u%04X`, c)
	}
	spellings := map[string]string{
		"as it is":      secret,
		"JSON, by PHP":  strings.ReplaceAll(secret, "/", `\/`),
		"JSON, by .NET": strings.ReplaceAll(secret, "+", `\u002B`),
		"every byte":    everyByteEscaped,
		"a URL":         url.QueryEscape(secret),
		"twice":         url.QueryEscape(url.QueryEscape(secret)),
		"HTML":          strings.NewReplacer("/", "&#x2F;", "+", "&#43;", "&", "&amp;").Replace(secret),
		"lower case":    strings.ToLower(secret),
		"its start":     secret[:12] + "...",
	}
	for place, sign := range map[string]func(*http.Request){
		"a header": func(r *http.Request) { r.Header.Set("X-Api-Key", secret) },
		"Basic":    func(r *http.Request) { r.SetBasicAuth("user", secret) },
		"a query":  func(r *http.Request) { r.URL.RawQuery = "key=" + url.QueryEscape(secret) },
		"a path":   func(r *http.Request) { r.URL.Path = "/bot" + secret },
	} {
		for name, spelled := range spellings {
			bubble(t, place+", "+name, func(t *testing.T) {
				server := retrytest.NewPipeServer(t, retrytest.Reply(403, `{"error":"key `+spelled+` may not post","type":"permission_denied"}`))
				box := open(t, newPath(t), transportFunc(func(req *http.Request) (*http.Response, error) {
					req = req.Clone(req.Context())
					sign(req)
					return server.Transport().RoundTrip(req)
				}))
				enqueue(t, box, server.URL, "a")
				require.NoError(t, box.Drain(t.Context()))
				assert.JSONEq(t, `{"error":"key [hidden] may not post","type":"permission_denied"}`, all(t, box.Dead())[0].LastBody)
			})
		}
	}
}
