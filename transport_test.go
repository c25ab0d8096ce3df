package retry_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestRetriesUntilTheServerAnswers(t *testing.T) {
	server := retrytest.NewServer(t, retrytest.Status(503), retrytest.Reset(), retrytest.Status(429), retrytest.Reply(200, "hello"))
	var seen events
	r := get(t.Context(), retry.New(server.Transport(), fast, seen.option()), server.URL)
	r.requireOK(t, 4)
	assert.Equal(t, "hello", r.body)
	assert.Equal(t, []retry.Decision{retry.Retrying, retry.Retrying, retry.Retrying, retry.Done}, seen.decisions())
	for i, e := range seen {
		assert.Equal(t, i+1, e.Attempt)
		assert.Equal(t, i+1, retry.Attempt(e.Request))
	}
}

func TestTheLastResponseKeepsItsExplanation(t *testing.T) {
	eachProtocol(t, func(t *testing.T, p protocol) {
		server := serve(t, p, retrytest.Reply(500, "the disk is full"))
		r := get(t.Context(), retry.New(server.base, fast), server.URL)
		require.NoError(t, r.err)
		assert.Equal(t, "the disk is full", r.body)
		assert.Equal(t, retry.AttemptsUsed, r.outcome())
		assert.Equal(t, 6, retry.Attempt(r.resp.Request))
		assert.Len(t, server.Requests(), 6)
	})
}

func TestALostSuccessShowsInAttempt(t *testing.T) {
	server := retrytest.NewServer(t, retrytest.LoseReply(retrytest.Status(204)), retrytest.Status(404))
	r := do(retry.New(server.Transport(), fast), request(t.Context(), "DELETE", server.URL, nil))
	require.NoError(t, r.err)
	assert.Equal(t, 404, r.resp.StatusCode)
	assert.Equal(t, 2, retry.Attempt(r.resp.Request))
}

func TestErrorsThatTheCallerGets(t *testing.T) {
	refusal := errors.New("invalid_grant")
	timeout := &net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}

	t.Run("a first final error is unchanged", func(t *testing.T) {
		r := get(t.Context(), retry.New(failWith(refusal)), someURL)
		assert.Same(t, refusal, r.err)
		assert.Equal(t, retry.Final, r.outcome())
	})
	t.Run("a later final error is wrapped", func(t *testing.T) {
		r := get(t.Context(), retry.New(newFake(status(503), failWith(refusal)), fast), someURL)
		assert.Equal(t, &retry.Error{Attempts: 2, Decision: retry.Final, Err: refusal}, r.err)
		assert.False(t, os.IsTimeout(r.err))
	})
	t.Run("a transient error stays recognizable through the client", func(t *testing.T) {
		r := read((&http.Client{Transport: retry.New(failWith(timeout), fast)}).Get(someURL))
		require.ErrorIs(t, r.err, os.ErrDeadlineExceeded)
		assert.True(t, os.IsTimeout(r.err))
		assert.Equal(t, retry.AttemptsUsed, r.outcome())
		require.EqualError(t, r.err, `Get "http://example.test/": retry: stopped after 6 attempts (attempts used): read: i/o timeout`)
		e, _ := errors.AsType[*retry.Error](r.err)
		assert.True(t, e.Temporary())
	})
}

func TestCancellationEndsAWaitAtOnce(t *testing.T) {
	cause := errors.New("shutting down")
	for name, tc := range map[string]struct {
		steps []baseFunc
		names string
	}{
		"in a wait after a status": {[]baseFunc{status(503, "Retry-After", "30")}, "status 503"},
		"in a wait after an error": {[]baseFunc{failWith(os.ErrDeadlineExceeded)}, "i/o timeout"},
		"in a later attempt":       {[]baseFunc{status(502, "Retry-After", "0"), hang}, "status 502"},
		"in the first attempt":     {[]baseFunc{hang}, "1 attempt"},
	} {
		bubble(t, name, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			time.AfterFunc(time.Second, func() { cancel(cause) })
			base, seen := newFake(tc.steps...), events{}
			r := get(ctx, retry.New(base, every(time.Minute), seen.option()), someURL)
			assert.Equal(t, time.Second, time.Since(base.start))
			assert.Nil(t, r.resp)
			require.ErrorIs(t, r.err, context.Canceled)
			require.ErrorIs(t, r.err, cause)
			require.ErrorContains(t, r.err, tc.names)
			assert.False(t, os.IsTimeout(r.err))
			assert.Equal(t, retry.Canceled, r.outcome())
			assert.Equal(t, retry.Canceled, seen[len(seen)-1].Decision)
		})
	}
}

func TestClientTimeoutCoversAllAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Status(503), retrytest.Hang())
		start := time.Now()
		r := read((&http.Client{Transport: retry.New(server.Transport()), Timeout: 5 * time.Second}).Get(server.URL))
		assert.Equal(t, 5*time.Second, time.Since(start))
		assert.True(t, os.IsTimeout(r.err))
		assert.Equal(t, retry.Canceled, r.outcome())
		assert.Len(t, server.Requests(), 2)
	})
}

type limiterFunc func(context.Context) error

func (f limiterFunc) Wait(ctx context.Context) error { return f(ctx) }

// Every way out of a call, with every way to give a body.
func TestRoundTripperContract(t *testing.T) {
	no := errors.New("no")
	failOn := func(attempt int) retry.Option {
		return retry.WithPrepare(func(req *http.Request) error {
			req.Header.Set("Mine", "changed")
			req.URL.RawQuery = "changed"
			if retry.Attempt(req) == attempt {
				return no
			}
			return nil
		})
	}
	for name, tc := range map[string]struct {
		method string
		steps  []baseFunc
		opt    retry.Option
		want   retry.Decision
	}{
		"success":            {"PUT", []baseFunc{status(200)}, nil, retry.Done},
		"retried":            {"PUT", []baseFunc{status(503), failWith(io.EOF), status(200)}, failOn(0), retry.Done},
		"keyed":              {"POST", []baseFunc{status(503), status(200)}, retry.WithIdempotencyKeys(), retry.Done},
		"used up":            {"PUT", []baseFunc{status(503)}, nil, retry.AttemptsUsed},
		"final":              {"PUT", []baseFunc{failWith(no)}, nil, retry.Final},
		"not idempotent":     {"POST", []baseFunc{status(503)}, nil, retry.NotIdempotent},
		"wait too long":      {"PUT", []baseFunc{status(503, "Retry-After", "999")}, nil, retry.WaitTooLong},
		"over budget":        {"PUT", []baseFunc{status(503)}, retry.WithBudget(retry.Budget{Tokens: -1}), retry.OverBudget},
		"canceled":           {"PUT", []baseFunc{status(503), hang}, nil, retry.Canceled},
		"attempt timeout":    {"PUT", []baseFunc{hang, status(200)}, retry.WithAttemptTimeout(time.Second), retry.Done},
		"first prepare fail": {"PUT", []baseFunc{status(503)}, failOn(1), retry.Final},
		"later prepare fail": {"PUT", []baseFunc{status(503)}, failOn(2), retry.Final},
		"limiter refuses":    {"PUT", []baseFunc{status(200)}, retry.WithLimiter(limiterFunc(func(context.Context) error { return no })), retry.WaitTooLong},
	} {
		for _, withGetBody := range []bool{false, true} {
			bubble(t, name, func(t *testing.T) {
				bodies := []*counted{oneShot("payload")}
				req := request(within(t, time.Minute), tc.method, someURL, bodies[0])
				req.Header.Set("Mine", "original")
				req.Header.Set("Idempotency-Key", "")
				if withGetBody {
					req.GetBody = func() (io.ReadCloser, error) {
						bodies = append(bodies, oneShot("payload"))
						return bodies[len(bodies)-1], nil
					}
				}
				before, base := req.Clone(req.Context()), newFake(tc.steps...)
				r := do(retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
					resp, err := base.RoundTrip(req)
					if resp != nil {
						bodies = append(bodies, oneShot("reply"))
						resp.Body = bodies[len(bodies)-1]
					}
					return resp, err
				}), tc.opt), req)
				synctest.Wait()

				assert.Equal(t, tc.want, r.outcome())
				assert.NotEqual(t, r.resp == nil, r.err == nil, "a response or an error, never both")
				if r.resp != nil {
					assert.Equal(t, "reply", r.body)
				}
				for i, body := range bodies {
					assert.EqualValues(t, 1, body.closes.Load(), "closes of body %d", i)
				}
				for _, sent := range base.bodies {
					assert.Equal(t, "payload", sent)
				}
				assert.Equal(t, withGetBody, req.GetBody != nil)
				req.GetBody, before.GetBody = nil, nil
				assert.Equal(t, before, req)
			})
		}
	}
}

func TestABaseThatBreaksTheContract(t *testing.T) {
	t.Run("no Body, Header or Request", func(t *testing.T) {
		bare := baseFunc(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 503}, nil })
		r := get(t.Context(), retry.New(bare, fast, retry.WithStallTimeout(time.Hour)), someURL)
		require.NoError(t, r.readErr)
		assert.Equal(t, retry.AttemptsUsed, r.outcome())
	})
	t.Run("neither response nor error", func(t *testing.T) {
		require.ErrorContains(t, get(t.Context(), retry.New(failWith(nil)), someURL).err, "neither")
	})
	t.Run("both", func(t *testing.T) {
		body := oneShot("")
		both := baseFunc(func(*http.Request) (*http.Response, error) { return &http.Response{Body: body}, syscall.EACCES })
		r := get(t.Context(), retry.New(both), someURL)
		assert.Nil(t, r.resp)
		assert.EqualValues(t, 1, body.closes.Load())
	})
}

func TestUnusableInputIsAnError(t *testing.T) {
	body := oneShot("")
	require.ErrorContains(t, do(retry.New(status(200)), &http.Request{Body: body}).err, "no URL")
	assert.EqualValues(t, 1, body.closes.Load())
	require.ErrorContains(t, get(t.Context(), &retry.Transport{}, someURL).err, "New")
}

func TestANilBaseGetsItsOwnPool(t *testing.T) {
	for _, client := range []*http.Client{
		retry.NewClient(fast),
		{Transport: retry.New((*http.Transport)(nil), fast)},
	} {
		server := serve(t, http1, retrytest.Status(503), retrytest.Status(200))
		read(client.Get(server.URL)).requireOK(t, 2)
		assert.Equal(t, 1, server.connections())
		client.CloseIdleConnections()
		read(client.Get(server.URL)).requireOK(t, 1)
		assert.Equal(t, 2, server.connections(), "the idle connection was closed")
	}
	retry.New(status(200)).CloseIdleConnections()
}

func TestRedirectsAreLeftToTheClient(t *testing.T) {
	server := retrytest.NewServer(t, retrytest.Status(503), http.RedirectHandler("/next", http.StatusTemporaryRedirect), retrytest.Status(200))
	client := &http.Client{Transport: retry.New(server.Transport(), fast)}
	read(client.Do(request(t.Context(), "PUT", server.URL, strings.NewReader("x")))).requireOK(t, 1)
	require.Len(t, server.Requests(), 3)
	assert.Equal(t, "/next", server.Requests()[2].URL.Path)
	assert.Equal(t, "x", string(server.Requests()[2].Body))
}

func TestNoRetryIsAnnouncedOnceTheContextHasEnded(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	var seen events
	get(ctx, retry.New(baseFunc(func(req *http.Request) (*http.Response, error) {
		cancel()
		return status(503)(req)
	}), seen.option()), someURL)
	assert.Equal(t, []retry.Decision{retry.Canceled}, seen.decisions())
}
