package stormtest

import (
	"net/http"
	"time"
)

const refusalTakes, serviceTakes = 20 * ms, 100 * ms

func admit(ok bool, takes, retryAfter time.Duration) Answer {
	if ok {
		return Answer{Status: http.StatusOK, Takes: takes}
	}
	return Answer{Status: http.StatusTooManyRequests, Takes: refusalTakes, RetryAfter: retryAfter}
}

// A bucket is a server's token bucket. The zero value is full.
type bucket struct {
	spent float64
	at    time.Duration
}

func (b *bucket) take(now time.Duration, rate, burst float64) bool {
	b.spent, b.at = max(b.spent-rate*(now-b.at).Seconds(), 0), now
	if b.spent+1 > burst+1e-9 {
		return false
	}
	b.spent++
	return true
}

// Bucket accepts so many requests a second, and a burst of so many.
func Bucket(rate, burst float64, takes, retryAfter time.Duration) func() Server {
	return func() Server {
		var b bucket
		return func(r Request) Answer { return admit(b.take(r.At, rate, burst), takes, retryAfter) }
	}
}

// Window accepts n requests in each window. If told, a refusal gives the time to the window's end.
func Window(n int, length time.Duration, told bool) func() Server {
	return func() Server {
		used := map[time.Duration]int{}
		return func(r Request) Answer {
			var retryAfter time.Duration
			if told {
				retryAfter = length - r.At%length
			}
			used[r.At/length]++
			return admit(used[r.At/length] <= n, serviceTakes, retryAfter)
		}
	}
}
