package outbox

import (
	"math"
	"time"

	"github.com/retry/retry/backoff"
)

// An Option configures an [Outbox]. Options are not stored: those given to [Open] apply to every
// message in the file. A nil Option does nothing.
type Option interface{ apply(*config) }

type option func(*config)

func (o option) apply(c *config) { o(c) }

type config struct {
	backoff              backoff.Config
	maxAttempts          int
	ttl, timeout         time.Duration
	maxMessage, maxStore int64
	observers            []func(Event)
}

const forever time.Duration = math.MaxInt64

func newConfig(opts []Option) config {
	c := config{
		backoff:     backoff.Config{Base: time.Second, MaxDelay: 5 * time.Minute, Strategy: backoff.JitterEqual},
		maxAttempts: 11, ttl: 24 * time.Hour, timeout: 10 * time.Second, maxMessage: 8 << 20, maxStore: 1 << 30,
	}
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&c)
		}
	}
	// The schedule must not stop while the device is only offline.
	if retries := c.backoff.MaxRetries; retries > 0 {
		c.maxAttempts = min(c.maxAttempts-1, retries) + 1
	}
	c.backoff.MaxRetries = 0
	return c
}

// WithBackoff sets the waits between attempts. The default starts at 1 s and doubles up to 5 min,
// with equal jitter. No wait is under 10 ms. MaxRetries limits the attempts that count, as
// [WithMaxAttempts] does.
func WithBackoff(cfg backoff.Config) Option { return option(func(c *config) { c.backoff = cfg }) }

// WithMaxAttempts sets how many transient failures make a message a dead letter. Attempts made while
// offline do not count. The default is 11. Below 1 means 1.
func WithMaxAttempts(n int) Option { return option(func(c *config) { c.maxAttempts = max(n, 1) }) }

// WithTTL sets the age at which a message becomes a dead letter. It also caps a Retry-After. The
// default is 24 hours, since servers commonly forget idempotency keys after that. Zero or less means
// no limit.
func WithTTL(d time.Duration) Option { return option(func(c *config) { c.ttl = orForever(d) }) }

// WithTimeout limits each attempt. The default is 10 s. Zero or less means no limit.
func WithTimeout(d time.Duration) Option { return option(func(c *config) { c.timeout = orForever(d) }) }

func orForever(d time.Duration) time.Duration {
	if d <= 0 {
		return forever
	}
	return d
}

// WithMaxBytes limits the size of one message, with its URL and header, and that of all messages
// together, dead letters included. The file is larger than their sum. The defaults are 8 MiB and
// 1 GiB, and zero or less leaves a limit as it is. No message may be over 1 GiB.
func WithMaxBytes(message, store int64) Option {
	return option(func(c *config) {
		if message > 0 {
			c.maxMessage = min(message, 1<<30)
		}
		if store > 0 {
			c.maxStore = store
		}
	})
}

// WithObserver has observe told of each [Event]. The origin's next message waits for it to return,
// and other origins may call it meanwhile. Observers add up. Nil adds none.
func WithObserver(observe func(Event)) Option {
	return option(func(c *config) {
		if observe != nil {
			c.observers = append(c.observers, observe)
		}
	})
}
