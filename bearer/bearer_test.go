package bearer_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/retry/retry"
	"github.com/retry/retry/bearer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const api = "https://api.test"

// A world is an issuer of the tokens 1, 2, 3 and so on, and an API that accepts those above revoked.
type world struct {
	life, takes      time.Duration
	fetches, revoked atomic.Int32

	mu   sync.Mutex
	seen []string // each request's Authorization and body
}

func (w *world) fetch(ctx context.Context) (string, time.Time, error) {
	n := w.fetches.Add(1)
	select {
	case <-time.After(w.takes):
	case <-ctx.Done():
		return "", time.Time{}, ctx.Err()
	}
	if w.life == 0 {
		return fmt.Sprintln(n), time.Time{}, nil // with a newline, as from a file
	}
	return fmt.Sprint(n), time.Now().Add(w.life), nil
}

func (w *world) RoundTrip(req *http.Request) (*http.Response, error) {
	var body []byte
	if req.Body != nil {
		body, _ = io.ReadAll(req.Body)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.seen = append(w.seen, req.Header.Get("Authorization")+string(body))
	var n int32
	_, _ = fmt.Sscanf(req.Header.Get("Authorization"), "Bearer %d", &n)
	if n <= w.revoked.Load() || req.URL.Path == "/never" {
		return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
	}
	return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, nil
}

func (w *world) transport() http.RoundTripper {
	return bearer.New(w, w.fetch, " HTTPS://Api.test:443/")
}

func post(ctx context.Context, rt http.RoundTripper, url string, body io.Reader) (int, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPost, url, body)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, resp.Body.Close()
}

func statusOf(t *testing.T, rt http.RoundTripper, url string, body io.Reader) int {
	status, err := post(t.Context(), rt, url, body)
	assert.NoError(t, err)
	return status
}

func stream(s string) io.Reader { return io.MultiReader(strings.NewReader(s)) }

func TestWhoGetsTheToken(t *testing.T) {
	w := &world{}
	rt := w.transport()
	for _, url := range []string{api + "/x", "http://api.test", "https://api.test:8443", "https://sub.api.test"} {
		statusOf(t, rt, url, nil)
	}
	for _, header := range []http.Header{{"Authorization": {"own"}}, {}} {
		req, _ := http.NewRequest(http.MethodGet, api, nil)
		req.Header = header.Clone()
		resp, err := rt.RoundTrip(req)
		require.NoError(t, errors.Join(err, resp.Body.Close()))
		assert.Equal(t, header, req.Header)
	}
	assert.Equal(t, []string{"Bearer 1", "", "", "", "own", "Bearer 1"}, w.seen)
}

func TestMisuseFailsEveryCall(t *testing.T) {
	w := &world{}
	giving := func(token string) func(context.Context) (string, time.Time, error) {
		return func(context.Context) (string, time.Time, error) { return token, time.Time{}, nil }
	}
	for want, rt := range map[string]http.RoundTripper{
		"no origin":             bearer.New(w, w.fetch),
		`bad origin "api.test"`: bearer.New(w, w.fetch, api, "api.test"),
		"no function":           bearer.New(w, nil, api),
		"empty":                 bearer.New(w, giving(" "), api),
		"control character":     bearer.New(w, giving("secret\r\nX: y"), api),
		"panicked":              bearer.New(w, func(context.Context) (string, time.Time, error) { panic("boom") }, api),
	} {
		_, err := post(t.Context(), rt, api, nil)
		require.ErrorContains(t, err, want)
		assert.NotContains(t, err.Error(), "secret")
	}
	assert.Empty(t, w.seen)
}

func TestATokenIsRenewedShortlyBeforeItExpires(t *testing.T) {
	for life, early := range map[time.Duration]time.Duration{time.Hour: 30 * time.Second, 4 * time.Second: time.Second} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{life: life}
			rt := w.transport()
			for _, pause := range []time.Duration{0, life - early - 1, 1, 0} {
				time.Sleep(pause)
				statusOf(t, rt, api, nil)
				synctest.Wait()
			}
			assert.Equal(t, []string{"Bearer 1", "Bearer 1", "Bearer 1", "Bearer 2"}, w.seen)
		})
	}
}

func TestARefusedRequestIsSentOnceMore(t *testing.T) {
	w := &world{}
	rt := w.transport()
	for range 2 {
		w.revoked.Add(1)
		assert.Equal(t, 200, statusOf(t, rt, api, strings.NewReader(" order")))
	}
	w.revoked.Add(1)
	assert.Equal(t, 401, statusOf(t, rt, api, stream(" stream")))
	assert.Equal(t, 200, statusOf(t, rt, api, stream(" stream")))
	assert.Equal(t, []string{"Bearer 1 order", "Bearer 2 order", "Bearer 2 order", "Bearer 3 order", "Bearer 3 stream", "Bearer 4 stream"}, w.seen)
}

func TestATokenThatIsRefusedAgainIsNotFetchedForEveryCall(t *testing.T) {
	for name, body := range map[string]func() io.Reader{"no body": func() io.Reader { return nil }, "a stream": func() io.Reader { return stream("x") }} {
		synctest.Test(t, func(t *testing.T) {
			w := &world{}
			rt := w.transport()
			for range 6000 {
				require.Equal(t, 401, statusOf(t, rt, api+"/never", body()))
				time.Sleep(100 * time.Millisecond)
			}
			assert.InDelta(t, 14, w.fetches.Load(), 1, name)
			assert.Equal(t, 200, statusOf(t, rt, api, nil))
		})
	}
}

type key struct{}

func TestCallsShareAFetchAndWaitOnlyAsLongAsTheyCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, start := &world{takes: 10 * time.Second}, time.Now()
		w.revoked.Store(1)
		rt := bearer.New(w, func(ctx context.Context) (string, time.Time, error) {
			assert.Nil(t, ctx.Value(key{}))
			return w.fetch(ctx)
		}, api)
		var calls sync.WaitGroup
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(context.WithValue(t.Context(), key{}, 1), time.Second)
			defer cancel()
			_, err := post(ctx, rt, api, nil)
			assert.Equal(t, time.Second, time.Since(start))
			assert.ErrorIs(t, err, context.DeadlineExceeded)
		})
		synctest.Wait()
		for range 100 {
			calls.Go(func() { assert.Equal(t, 200, statusOf(t, rt, api, nil)) })
		}
		calls.Wait()
		assert.EqualValues(t, 2, w.fetches.Load())
	})
}

func TestAFetchEndsAfterAMinuteWhoeverWaits(t *testing.T) {
	for _, patience := range []time.Duration{time.Second, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			start, ended := time.Now(), make(chan time.Duration, 1)
			ctx, cancel := context.WithTimeout(t.Context(), patience)
			defer cancel()
			_, err := post(ctx, bearer.New(&world{}, func(ctx context.Context) (string, time.Time, error) {
				<-ctx.Done()
				ended <- time.Since(start)
				return "", time.Time{}, ctx.Err()
			}, api), api, nil)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, time.Minute, <-ended)
		})
	}
}

func TestAFailedFetchFailsACallOnlyOnceTheOldTokenHasExpired(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, down := &world{life: time.Hour}, errors.New("the issuer is down")
		rt := bearer.New(w, func(ctx context.Context) (string, time.Time, error) {
			if w.fetches.Load() > 0 {
				return "", time.Time{}, down
			}
			return w.fetch(ctx)
		}, api)
		statusOf(t, rt, api, nil)
		time.Sleep(time.Hour - time.Second)
		assert.Equal(t, 200, statusOf(t, rt, api, nil))
		time.Sleep(time.Second)
		_, err := post(t.Context(), rt, api, nil)
		require.ErrorIs(t, err, down)
	})
}

func TestTheTokenOfAFetchThatNobodyWaitedForIsKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{takes: 10 * time.Second}
		rt := w.transport()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := post(ctx, rt, api, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		time.Sleep(time.Hour)
		statusOf(t, rt, api, nil)
		assert.Equal(t, []string{"Bearer 1"}, w.seen)
	})
}

func TestNoCallWaitsForTheRenewalOfAValidToken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{life: time.Hour}
		rt := w.transport()
		statusOf(t, rt, api, nil)
		w.takes = time.Hour
		time.Sleep(time.Hour - 29*time.Second)
		start := time.Now()
		for range 10 {
			assert.Equal(t, 200, statusOf(t, rt, api, nil))
		}
		assert.Zero(t, time.Since(start))
		time.Sleep(time.Minute)
		assert.EqualValues(t, 2, w.fetches.Load())
	})
}

func TestAnIssuerThatFailsIsAskedWithBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w, refusal, back := &world{}, errors.New("invalid_client"), time.Now().Add(10*time.Second)
		rt := bearer.New(w, func(ctx context.Context) (string, time.Time, error) {
			if token, expires, _ := w.fetch(ctx); time.Now().After(back) {
				return token, expires, nil
			}
			return "", time.Time{}, refusal
		}, api)
		for range 1000 {
			_, err := post(t.Context(), rt, api, nil)
			require.ErrorIs(t, err, refusal)
			time.Sleep(10 * time.Millisecond)
		}
		assert.EqualValues(t, 6, w.fetches.Load())
		time.Sleep(6 * time.Second)
		assert.Equal(t, 200, statusOf(t, rt, api, nil))
	})
}

func TestATokenThatComesExpiredIsUsedForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{life: -time.Hour}
		rt := w.transport()
		for range 600 {
			require.Equal(t, 200, statusOf(t, rt, api, nil))
			time.Sleep(100 * time.Millisecond)
		}
		assert.EqualValues(t, 2, w.fetches.Load())
	})
}

// wrappingBody is middleware that puts its own reader around a request's body, as otelhttp does.
type wrappingBody struct{ base http.RoundTripper }

func (m wrappingBody) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.WithContext(req.Context())
	req.Body = io.NopCloser(req.Body)
	return m.base.RoundTrip(req)
}

func TestAPostThroughATransportIsSentOnceMore(t *testing.T) {
	w := &world{}
	w.revoked.Store(1)
	rt := retry.New(wrappingBody{w.transport()})
	assert.Equal(t, 200, statusOf(t, rt, api, strings.NewReader(" order")))
	assert.Equal(t, 401, statusOf(t, rt, api+"/never", strings.NewReader(" other")))
	assert.Equal(t, []string{"Bearer 1 order", "Bearer 2 order", "Bearer 2 other", "Bearer 3 other"}, w.seen)
}

func Example() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer token-2" { // the first was revoked
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	defer server.Close()

	issued := 0
	fetch := func(context.Context) (string, time.Time, error) {
		issued++
		return fmt.Sprint("token-", issued), time.Now().Add(time.Hour), nil
	}
	client := &http.Client{Transport: retry.New(bearer.New(server.Client().Transport, fetch, server.URL))}
	resp, err := client.Post(server.URL, "text/plain", strings.NewReader("an order"))
	if err != nil {
		log.Print(err)
		return
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "with", issued, "tokens")
	// Output: 200 OK with 2 tokens
}
