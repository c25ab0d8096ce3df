package retry_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

func logTo(out *bytes.Buffer) retry.Option {
	return retry.WithLogger(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	})))
}

func TestTheLogHasRetriesAndGiveUps(t *testing.T) {
	var out bytes.Buffer
	rt := retry.New(newFake(status(200), failWith(io.EOF), status(503)), fast, retry.WithMaxAttempts(2), logTo(&out))
	get(t.Context(), rt, someURL)
	assert.Empty(t, out.String())
	get(t.Context(), rt, someURL)
	assert.Equal(t, `level=INFO msg="retry: trying again" method=GET host=example.test attempt=1 decision=retrying error="connection dropped" wait=1µs
level=WARN msg="retry: giving up" method=GET host=example.test attempt=2 decision="attempts used" status=503
`, out.String())
}

func TestNoSecretReachesALogOrAnError(t *testing.T) {
	secretURL := "http://SECRET:SECRET@" + deadAddress(t) + "/SECRET?token=SECRET#SECRET"
	var out bytes.Buffer
	req := request(t.Context(), "GET", secretURL, nil)
	req.Header.Set("Authorization", "SECRET")
	r := do(retry.New(&http.Transport{}, fast, logTo(&out)), req)
	require.Error(t, r.err)
	assert.NotContains(t, r.err.Error(), "SECRET")

	// A transport below may well quote the URL.
	for _, err := range []error{io.EOF, errors.New("refused SECRET")} {
		do(retry.New(failWith(&url.Error{Op: "Get", URL: secretURL, Err: err}), fast, logTo(&out)), req)
	}
	assert.Equal(t, 13, bytes.Count(out.Bytes(), []byte("\n")))
	assert.NotContains(t, out.String(), "SECRET")
}

func TestObserversAddUpInOrder(t *testing.T) {
	var told []string
	observer := func(name string) retry.CallOption {
		return retry.WithObserver(func(e retry.Event) { told = append(told, fmt.Sprint(name, e.Attempt, " ", e.Wait)) })
	}
	rt := retry.New(newFake(status(503), status(200)), every(time.Millisecond), observer("a"), retry.WithObserver(nil), observer("b"))
	get(retry.Override(t.Context(), observer("c")), rt, someURL)
	get(t.Context(), rt, someURL)
	assert.Equal(t, []string{"a1 1ms", "b1 1ms", "c1 1ms", "a2 0s", "b2 0s", "c2 0s", "a1 0s", "b1 0s"}, told)
}

func TestDecisionNames(t *testing.T) {
	assert.Equal(t, "[Decision(0) done resuming not replayable canceled circuit open Decision(12)]",
		fmt.Sprint([]retry.Decision{0, retry.Done, retry.Resuming, retry.NotReplayable, retry.Canceled, retry.CircuitOpen, retry.CircuitOpen + 1}))
}

func TestOutcomeAndAttemptOfForeignValues(t *testing.T) {
	assert.Equal(t, retry.Done, retry.Outcome(&http.Response{}, nil))
	assert.Equal(t, retry.Final, retry.Outcome(nil, nil))
	assert.Equal(t, 1, retry.Attempt(nil))
}
