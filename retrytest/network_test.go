package retrytest_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/retrytest"
)

const api = "https://api.example.test"

// onEveryNetwork runs a test in virtual time and on sockets, over HTTP/1.1 and HTTP/2.
func onEveryNetwork(t *testing.T, test func(*testing.T, *retrytest.Network)) {
	for _, http2 := range []bool{false, true} {
		t.Run(fmt.Sprint("sockets, HTTP/2 ", http2), func(t *testing.T) { test(t, &retrytest.Network{HTTP2: http2}) })
		t.Run(fmt.Sprint("in memory, HTTP/2 ", http2), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, &retrytest.Network{InMemory: true, HTTP2: http2}) })
		})
	}
}

func retrying(network *retrytest.Network) http.RoundTripper {
	return retry.New(network.Transport(), retry.WithBackoff(backoff.Config{Base: 10 * time.Millisecond}))
}

// send returns the status and body of a PUT, as far as they arrive.
func send(ctx context.Context, rt http.RoundTripper, url string, body io.Reader) (string, error) {
	req, _ := http.NewRequestWithContext(ctx, http.MethodPut, url, body)
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(text)), err
}

func statuses(server *retrytest.Server) (all []int) {
	for _, r := range server.Requests() {
		all = append(all, r.Status)
	}
	return all
}

func TestHostsWithFixedURLsHaveTheirOwnScripts(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network *retrytest.Network) {
		main := network.Serve(t, api+"/v1/", retrytest.Status(503), retrytest.Reset(), retrytest.Reply(201, "{}", "Location", "/v1/7"))
		login := network.Serve(t, "HTTP://Login.example.test:8080")
		for url, want := range map[string]string{main.URL + "/orders": "201 {}", login.URL: "200 "} {
			got, err := send(t.Context(), retrying(network), url, nil)
			require.NoError(t, err)
			assert.Equal(t, want, got)
		}
		assert.Equal(t, []int{503, 0, 201}, statuses(main))
		first := main.Requests()[0]
		assert.Equal(t, "api.example.test/v1/orders", first.Host+first.URL.Path)
		assert.Equal(t, network.HTTP2, first.Proto == "HTTP/2.0")

		_, err := send(t.Context(), network.Transport(), "https://other.example.test", nil)
		require.ErrorContains(t, err, "no such host in retrytest's network")
	})
}

func TestAServerGoesDownAndComesBack(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network *retrytest.Network) {
		server := network.Serve(t, api, retrytest.Status(204))
		server.Down()
		_, err := send(t.Context(), network.Transport(), api, nil)
		require.ErrorIs(t, err, syscall.ECONNREFUSED)

		time.AfterFunc(20*time.Millisecond, server.Up)
		_, err = send(t.Context(), retrying(network), api, nil)
		require.NoError(t, err)
		assert.Equal(t, []int{204}, statuses(server))
	})
}

func TestADelayAndABodyThatStalls(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network *retrytest.Network) {
		network.Serve(t, api, retrytest.Delay(time.Hour, retrytest.Status(200)), retrytest.Stall(2, retrytest.Reply(200, "whole")))
		patient := retry.New(network.Transport(), retry.WithAttemptTimeout(time.Second/2), retry.WithStallTimeout(50*time.Millisecond))
		got, err := send(t.Context(), patient, api, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Equal(t, "200 wh", got)
	})
}

func TestAnUploadIsRefusedOrResetMidway(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network *retrytest.Network) {
		server := network.Serve(t, api, retrytest.MidUpload(1000, retrytest.Status(413)), retrytest.MidUpload(2000, retrytest.Reset()))
		endless := rand.NewChaCha8([32]byte{})
		got, err := send(t.Context(), network.Transport(), api, endless)
		require.NoError(t, err)
		assert.Equal(t, "413 ", got)
		_, err = send(t.Context(), network.Transport(), api, rand.NewChaCha8([32]byte{}))
		require.Error(t, err)
		assert.Equal(t, []int{1000, 2000}, []int{len(server.Requests()[0].Body), len(server.Requests()[1].Body)})
	})
}

func TestAnAnswerBeforeTheEndOfAnUploadClosesItsConnection(t *testing.T) {
	network := &retrytest.Network{KeepAlives: true}
	network.Serve(t, api, retrytest.MidUpload(1, retrytest.Status(503)), retrytest.MidUpload(1, echo))
	client := &http.Client{Transport: network.Transport()}
	for _, closes := range []bool{true, false} {
		resp, err := client.Post(api, "text/plain", strings.NewReader("payload"))
		require.NoError(t, err)
		require.NoError(t, resp.Body.Close())
		assert.Equal(t, closes, resp.Close, resp.Status)
	}
}

func TestTenCallsEachMeetOne503(t *testing.T) {
	onEveryNetwork(t, func(t *testing.T, network *retrytest.Network) {
		server := network.Serve(t, api, retrytest.PerCall(nil, retrytest.Status(503), echo))
		var calls sync.WaitGroup
		for i := range 10 {
			calls.Go(func() {
				got, _ := send(t.Context(), retrying(network), api, strings.NewReader(fmt.Sprint(i)))
				assert.Equal(t, fmt.Sprint("200 ", i), got)
			})
		}
		calls.Wait()
		assert.Len(t, server.Requests(), 20)
	})
}

func TestARateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		network, start := &retrytest.Network{InMemory: true}, time.Now()
		server := network.Serve(t, api, retrytest.RateLimit(2, time.Minute, retrytest.Status(200)))
		for range 3 {
			_, err := send(t.Context(), retrying(network), api, nil)
			require.NoError(t, err)
		}
		assert.Equal(t, []int{200, 200, 429, 200}, statuses(server))
		assert.Equal(t, time.Minute, time.Since(start))
	})
}

func TestEachPipeServerAnswersOnlyForItself(t *testing.T) {
	one, other := retrytest.NewPipeServer(t), retrytest.NewPipeServer(t)
	_, err := send(t.Context(), one.Transport(), other.URL, nil)
	require.Error(t, err)
	assert.NotEqual(t, one.URL, other.URL)
}

// A witness is a test that only notes its failures.
type witness struct {
	testing.TB
	failures chan string
}

func (w witness) Errorf(format string, args ...any) { w.failures <- fmt.Sprintf(format, args...) }

func TestAStepThatPanicsFailsTheTest(t *testing.T) {
	w := witness{t, make(chan string, 1)}
	server := retrytest.NewPipeServer(w, http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") }))
	_, err := send(t.Context(), server.Transport(), server.URL, nil)
	require.Error(t, err)
	require.Len(t, w.failures, 1)
	assert.Contains(t, <-w.failures, "oops")
}
