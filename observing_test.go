package retry_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func logTo(out *bytes.Buffer) retry.Option {
	return retry.WithLogger(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{
		Level: slog.LevelDebug,
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey {
				return slog.Attr{}
			}
			return a
		},
	})))
}

func TestTheLogExplainsACall(t *testing.T) {
	const s = time.Second
	const waiting = `level=DEBUG msg="retry: waiting" method=GET host=example.test `
	const tryingAgain, givingUp = `level=INFO msg="retry: trying again" method=GET host=example.test `, `level=WARN msg="retry: giving up" method=GET host=example.test `
	for name, c := range map[string]struct {
		second baseFunc // what a call meets after a healthy one
		option retry.Option
		want   []string
	}{
		"a healthy call": {after(4*s, status(200)), nil, nil},
		"slow attempts": {after(4*s, failWith(io.EOF)), retry.WithMaxAttempts(2), []string{
			tryingAgain + `attempt=1 decision=retrying error="connection dropped" took=4s wait=1s wait_for=backoff elapsed=5s`,
			givingUp + `attempt=2 decision="attempts used" error="connection dropped" took=4s elapsed=9s`,
		}},
		"a long Retry-After": {throttle("3600"), nil, []string{
			givingUp + `attempt=1 decision="wait too long" status=429 took=0s wait_asked=1h0m0s wait_limit=1m0s elapsed=0s`,
		}},
		"no time for the backoff": {after(s/2, status(503)), retry.WithMaxElapsed(s), []string{
			givingUp + `attempt=1 decision="wait too long" status=503 took=500ms wait_asked=1s wait_limit=500ms elapsed=500ms`,
		}},
		"a limiter": {status(200), onePer(4 * s), []string{
			waiting + `wait_for=limiter`,
			`level=DEBUG msg="retry: first attempt held" method=GET host=example.test wait=4s wait_for=limiter elapsed=4s`,
		}},
		"a retry that is never sent": {status(503), retry.WithBudget(retry.Budget{Tokens: -1, PerSecond: -1, PerSuccess: -1}), []string{
			waiting + `wait_for=budget`,
			givingUp + `attempt=1 decision="over budget" status=503 took=0s wait=23s wait_for=budget elapsed=23s`,
		}},
	} {
		bubble(t, name, func(t *testing.T) {
			var out bytes.Buffer
			rt := retry.New(newFake(status(200), c.second), every(s), c.option, logTo(&out))
			get(t.Context(), rt, someURL)
			get(t.Context(), rt, someURL)
			assert.Equal(t, strings.Join(c.want, "\n"), strings.TrimSpace(out.String()))
		})
	}
}

func TestTheLogHasALineForEachRetryThatIsSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		base := newFake(status(503))
		rt := retry.New(base, logTo(&out))
		crowd(2000, func() { get(t.Context(), rt, someURL) })
		assert.Equal(t, len(base.requests)-2000, strings.Count(out.String(), "trying again"))
		assert.Equal(t, 2000, strings.Count(out.String(), "giving up"))
	})
}

func TestTheLogNamesAnErrorByItsKind(t *testing.T) {
	junk := serve(t, http1, handle(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(retrytest.Conn(r), "SSH-2.0 junk\r\n")
	}))
	untrusted := serve(t, http2)
	for want, call := range map[string]func(retry.Option){
		`"malformed response"`: func(o retry.Option) { get(t.Context(), retry.New(&http.Transport{}, o), junk.URL) },
		`"TLS failure"`:        func(o retry.Option) { get(t.Context(), retry.New(&http.Transport{}, o), untrusted.URL) },
		`"unknown host"`: func(o retry.Option) {
			get(t.Context(), retry.New(failWith(&net.DNSError{IsNotFound: true}), o), someURL)
		},
		"canceled": func(o retry.Option) { get(t.Context(), retry.New(failWith(context.Canceled), o), someURL) },
		"other":    func(o retry.Option) { get(t.Context(), retry.New(failWith(errors.New("odd")), o), someURL) },
	} {
		var out bytes.Buffer
		call(logTo(&out))
		assert.Contains(t, out.String(), " error="+want+" ")
	}
}

func TestStatusForgetsAnOriginThatHasRecovered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		rt := retry.New(newFake(status(503)))
		get(t.Context(), rt, someURL)
		assert.Len(t, rt.Status(), 1)
		time.Sleep(time.Minute)
		assert.Empty(t, rt.Status())
	})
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

// A tally counts as an observer should.
type tally struct {
	calls  int
	sent   []retry.SentAttempt
	waited time.Duration
}

func (y *tally) option() retry.CallOption {
	var mu sync.Mutex
	return retry.WithObserver(func(e retry.Event) {
		mu.Lock()
		defer mu.Unlock()
		if y.sent, y.waited = slices.AppendSeq(y.sent, e.Sent()), y.waited+e.Waited; e.EndsCall {
			y.calls++
		}
	})
}

func TestEachAttemptIsReportedOnce(t *testing.T) {
	const s = time.Second
	bubble(t, "retries and hedges", func(t *testing.T) {
		base, got := newFake(after(s/2, status(503)), after(3*s/2, failWith(io.EOF)), hang, after(s/4, status(200))), tally{}
		get(t.Context(), retry.New(base, retry.WithFailover(hostA, hostB, hostC), hedgeAfterASecond, got.option()), hostA).requireOK(t, 4)
		assert.Equal(t, tally{calls: 1, sent: []retry.SentAttempt{
			{Kind: retry.FirstAttempt, Number: 1, Host: "a", Took: s / 2, Status: 503},
			{Kind: retry.RetryAttempt, Number: 2, Host: "b", Took: 3 * s / 2, Err: io.EOF},
			{Kind: retry.HedgeAttempt, Number: 3, Host: "c", Took: 5 * s / 4},
			{Kind: retry.HedgeAttempt, Number: 4, Host: "a", Took: s / 4, Status: 200},
		}}, got)
	})
	bubble(t, "a download", func(t *testing.T) {
		content := noiseString(10_000)
		good, got := retrytest.Cut(4500, file(content, `"v1"`)), tally{}
		server := retrytest.NewPipeServer(t, good, retrytest.Status(503), good)
		requireWhole(t, content, get(t.Context(), retry.New(server.Transport(), every(s), got.option()), server.URL))
		var kinds []retry.AttemptKind
		for _, a := range got.sent {
			kinds = append(kinds, a.Kind)
		}
		assert.Equal(t, "[first resume retry resume] 1 3s", fmt.Sprint(kinds, got.calls, got.waited))
	})
	bubble(t, "retries that fall through, and calls that send nothing", func(t *testing.T) {
		for _, opt := range []retry.Option{nil, retry.WithBreaker(), onePer(10 * time.Millisecond)} {
			base, got := newFake(after(time.Millisecond, status(503))), tally{}
			rt, ctx := retry.New(base, opt, got.option()), within(t, 5*s)
			crowd(1000, func() { get(ctx, rt, someURL) })
			get(ctx, rt, someURL)
			assert.Equal(t, 1001, got.calls)
			assert.Len(t, got.sent, len(base.requests))
		}
	})
	assert.Equal(t, "AttemptKind(0)", retry.AttemptKind(0).String())
}
