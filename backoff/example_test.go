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

func ExampleLoop() {
	errReadOnly := errors.New("the database is read-only")
	saving := backoff.Loop{
		Backoff:   backoff.Config{Base: time.Millisecond},
		MaxTries:  3,
		Retryable: func(err error) bool { return !errors.Is(err, errReadOnly) },
		OnFailure: func(try int, err error, wait time.Duration) {
			if wait != backoff.Stop {
				fmt.Printf("try %d: %v; waiting %v\n", try, err, wait)
			}
		},
	}
	err := saving.Run(context.Background(), func(context.Context) error { return errors.New("deadlock") })
	fmt.Println(errors.Is(err, backoff.ErrTriesUsed), err)
	// Output:
	// try 1: deadlock; waiting 1ms
	// try 2: deadlock; waiting 2ms
	// true no tries are left: deadlock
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
