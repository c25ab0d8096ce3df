// Poll waits for jobs that answer "not ready", "throttled", "done" or "failed".
//
// The loop is backoff.Retry and not the transport's: a job that is not ready is no failure of the
// server, and should not use up the retry budget.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/retrytest"
)

func main() {
	notReady := retrytest.Status(http.StatusAccepted)
	for _, steps := range [][]http.Handler{
		{notReady, retrytest.Throttle(429, time.Second), notReady, retrytest.Reply(200, "42 rows exported")},
		{notReady, retrytest.Reply(422, "no such table")},
	} {
		server := httptest.NewServer(retrytest.Script(steps...))
		if result, err := await(context.Background(), server.URL); err != nil {
			fmt.Println("failed:", err)
		} else {
			fmt.Println("done:", result)
		}
		server.Close()
	}
}

func await(ctx context.Context, url string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	schedule := backoff.Config{Base: 100 * time.Millisecond, MaxDelay: 5 * time.Second, Strategy: backoff.JitterEqual}
	return backoff.Retry(ctx, schedule, func(ctx context.Context) (string, error) { return look(ctx, url) })
}

// look asks once. Its error tells the loop whether and when to ask again.
func look(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", backoff.Permanent(err)
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	text := strings.TrimSpace(string(body))

	wait, throttled := retry.RetryAfter(resp)
	switch {
	case err != nil, resp.StatusCode == http.StatusOK:
		return text, err
	case throttled:
		fmt.Println("  throttled for", wait)
		return "", backoff.After(wait, errors.New(resp.Status))
	case resp.StatusCode == http.StatusAccepted, retry.Retryable(req, resp, nil):
		fmt.Println("  not ready")
		return "", errors.New(resp.Status)
	}
	return "", backoff.Permanent(errors.New(text))
}
