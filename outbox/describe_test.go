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
