package main

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestCreateUsesOneKeyThroughEveryFault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		created := retrytest.Reply(201, `{"id": "A1", "item": "tea"}`)
		server := retrytest.NewPipeServer(t,
			retrytest.Throttle(429, time.Minute), retrytest.LoseReply(created), retrytest.Status(409),
			retrytest.Hang(), retrytest.Cut(5, created), created)

		// With no number given, the hang would use up the call's time.
		order, err := NewClient(server.URL, "token", server.Transport(), retry.WithMaxAttempts(6)).Create(t.Context(), "tea")
		require.NoError(t, err)
		assert.Equal(t, Order{"A1", "tea"}, order)

		requests := server.Requests()
		require.Len(t, requests, 6)
		require.NotEmpty(t, requests[0].Header.Get("Idempotency-Key"))
		for _, r := range requests {
			assert.Equal(t, requests[0].Header, r.Header)
			assert.JSONEq(t, `{"item": "tea"}`, string(r.Body))
		}
	})
}

func TestACallsOwnOptionsWin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewPipeServer(t, retrytest.Reply(503, "down"))
		_, err := NewClient(server.URL, "token", server.Transport()).Get(t.Context(), "A1", retry.WithMaxAttempts(2))
		assert.Equal(t, &APIError{503, "down", 2, retry.AttemptsUsed}, err)
	})
}
