package interop

import (
	"net/http"
	"testing"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/option"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

var completion = answer(200, `{"choices": [{"message": {"content": "hello"}}]}`)

func complete(t *testing.T, server *retrytest.Server) (*openai.ChatCompletion, error) {
	opts := append([]retry.Option{retry.WithPacing(), retry.WithRetryRefused(529)}, withHints...)
	client := openai.NewClient(option.WithBaseURL(server.URL), option.WithAPIKey("test"), option.WithMaxRetries(0),
		option.WithHTTPClient(&http.Client{Transport: retry.New(server.Transport(), opts...)}))
	return client.Chat.Completions.New(t.Context(), openai.ChatCompletionNewParams{
		Model: "any", Messages: []openai.ChatCompletionMessageParamUnion{openai.UserMessage("hi")},
	})
}

func TestARefusedCompletionIsRetried(t *testing.T) {
	limited := answer(429, `{"error": {"code": "rate_limit_exceeded"}}`, "x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "300ms")
	server := retrytest.NewServer(t, limited, answer(529, `{"error": {"type": "overloaded"}}`), completion)
	got, err := complete(t, server)
	require.NoError(t, err)
	assert.Equal(t, "hello", got.Choices[0].Message.Content)
	requests := server.Requests()
	require.Len(t, requests, 3)
	assert.GreaterOrEqual(t, requests[1].Time.Sub(requests[0].Time).Milliseconds(), int64(300))
	assert.Equal(t, requests[0].Body, requests[2].Body)
}

func TestACompletionWhoseReplyIsLostArrivesOnce(t *testing.T) {
	server := retrytest.NewServer(t, retrytest.LoseReply(completion), completion)
	_, err := complete(t, server)
	assert.Equal(t, retry.NotIdempotent, retry.Outcome(nil, err))
	assert.Len(t, server.Requests(), 1)
}
