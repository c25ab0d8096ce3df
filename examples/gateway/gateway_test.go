package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

// call sends one request through a chain of so many gateways. It has a key, which no gateway may trust.
func call(t *testing.T, gateways int, backend *retrytest.Server, method string) (resp *http.Response, took time.Duration) {
	front := backend
	for range gateways {
		next, err := url.Parse(front.URL)
		require.NoError(t, err)
		front = retrytest.NewPipeServer(t, newGateway(next, front.Transport()))
	}
	req, err := http.NewRequest(method, front.URL, strings.NewReader("an order"))
	require.NoError(t, err)
	req.Header.Set("Idempotency-Key", "the caller's")
	began := time.Now()
	resp, err = front.Transport().RoundTrip(req)
	require.NoError(t, err)
	require.NoError(t, resp.Body.Close())
	return resp, time.Since(began)
}

// eachChain runs test in virtual time, for one gateway and for three. It does so many times, since the waits are random.
func eachChain(t *testing.T, test func(t *testing.T, gateways int)) {
	for _, gateways := range []int{1, 3} {
		t.Run(fmt.Sprint(gateways, " gateways"), func(t *testing.T) {
			for range 20 {
				synctest.Test(t, func(t *testing.T) { test(t, gateways) })
			}
		})
	}
}

func TestABlipIsRiddenOut(t *testing.T) {
	eachChain(t, func(t *testing.T, gateways int) {
		backend := retrytest.NewPipeServer(t, retrytest.For(1500*time.Millisecond, retrytest.Status(503), retrytest.Status(200)))
		resp, _ := call(t, gateways, backend, http.MethodPut)
		assert.Equal(t, http.StatusOK, resp.StatusCode)
	})
}

func TestADeadBackendIsAnsweredForInTimeAndRetriesDoNotMultiply(t *testing.T) {
	for name, tc := range map[string]struct {
		fault            http.Handler
		status, requests int
		within           time.Duration
	}{
		"it answers 503":       {retrytest.Status(503), 503, 5, retryFor},
		"it drops connections": {retrytest.Reset(), 502, 5, retryFor},
		"it says nothing":      {retrytest.Hang(), 504, 1, attemptTimeout},
	} {
		t.Run(name, func(t *testing.T) {
			eachChain(t, func(t *testing.T, gateways int) {
				backend := retrytest.NewPipeServer(t, tc.fault)
				resp, took := call(t, gateways, backend, http.MethodPut)
				assert.Equal(t, tc.status, resp.StatusCode)
				assert.Equal(t, "false", resp.Header.Get("X-Should-Retry"))
				assert.LessOrEqual(t, took, tc.within)
				assert.LessOrEqual(t, len(backend.Requests()), tc.requests)
			})
		})
	}
}

func TestA429IsPassedOn(t *testing.T) {
	eachChain(t, func(t *testing.T, gateways int) {
		backend := retrytest.NewPipeServer(t, retrytest.Throttle(429, time.Second))
		resp, took := call(t, gateways, backend, http.MethodGet)
		assert.Equal(t, http.StatusTooManyRequests, resp.StatusCode)
		assert.Equal(t, "1", resp.Header.Get("Retry-After"))
		assert.Empty(t, resp.Header.Get("X-Should-Retry"), "the caller may try again")
		assert.Zero(t, took)
	})
}

func TestNoPOSTIsRepeated(t *testing.T) {
	for _, fault := range []http.Handler{retrytest.Status(503), retrytest.LoseReply(retrytest.Status(201))} {
		eachChain(t, func(t *testing.T, gateways int) {
			backend := retrytest.NewPipeServer(t, fault, retrytest.Status(201))
			resp, _ := call(t, gateways, backend, http.MethodPost)
			assert.GreaterOrEqual(t, resp.StatusCode, 502)
			assert.Len(t, backend.Requests(), 1)
		})
	}
}
