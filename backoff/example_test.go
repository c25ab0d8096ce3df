package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry/backoff"
)

func ExampleRetry() {
	tries := 0
	cfg := backoff.Config{Base: time.Millisecond, Strategy: backoff.JitterFull, MaxRetries: 5}
	lock, err := backoff.Retry(context.Background(), cfg, func(context.Context) (string, error) {
		if tries++; tries < 3 {
			return "", errors.New("held by another process")
		}
		return "acquired", nil
	})
	fmt.Println(lock, tries, err)
	// Output: acquired 3 <nil>
}

func ExampleSchedule() {
	s := backoff.New(backoff.Config{Base: 100 * time.Millisecond, MaxDelay: 350 * time.Millisecond, MaxRetries: 4})
	for d := s.Next(); d != backoff.Stop; d = s.Next() {
		fmt.Println(d)
	}
	// Output:
	// 100ms
	// 200ms
	// 350ms
	// 350ms
}
