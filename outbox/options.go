package outbox

import (
	"cmp"
	"net/http"
	"time"

	"github.com/retry/retry"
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
	ttl                  time.Duration
	timeout              time.Duration // zero for the default, which depends on a message's size
	concurrency          int
	maxInFlight          int
	ordering             func(*http.Request) string
	retryable            func(*http.Request, *http.Response, error) bool
	retryAfter           func(*http.Response) (time.Duration, bool)
	maxMessage, maxStore int64
	observers            []func(Event)
}

const (
	forever = 100 * 365 * 24 * time.Hour

	// The default timeout is usualTimeout, and a second more for each slowUplink bytes of the body.
	usualTimeout, slowUplink = 10 * time.Second, 16 << 10
)

func newConfig(opts []Option) config {
	c := config{
		backoff:     backoff.Config{Base: time.Second, MaxDelay: 5 * time.Minute, Strategy: backoff.JitterEqual},
		maxAttempts: 11, ttl: 24 * time.Hour, concurrency: 8, maxInFlight: 256, maxMessage: 8 << 20, maxStore: 1 << 30,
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

func (c *config) rules() *rules {
	cfg := c.backoff
	// Working a delay out anew lets a count stand for the schedule on disk.
	delay := func(n int) (d time.Duration) {
		schedule := backoff.New(cfg)
		for range min(n, 1000) {
			d = schedule.Next()
		}
		return min(max(d, minWait), forever)
	}
	return &rules{c.maxAttempts, c.ttl, delay, cmp.Or(c.timeout, usualTimeout), c.concurrency, c.maxInFlight}
}

func (c *config) sender(client http.Client) sender {
	if client.Transport == nil {
		client.Transport = http.DefaultTransport
	}
	s := sender{client: client, retryable: c.retryable, retryAfter: c.retryAfter, timeout: c.timeout}
	if s.retryAfter == nil {
		s.retryAfter = retry.RetryAfter
	}
	return s
}

// WithOrdering divides an origin's messages, as by customer. Those for which key gives the same text
// go in order, one at a time, and a failure holds up no others. "" means no order at all. Without it,
// all of an origin's messages have one key.
//
// Enqueue calls key, which must not read the body, and stores a hash of its answer. So this option
// does not change the order of messages that are stored already. Nil restores the default.
func WithOrdering(key func(*http.Request) string) Option {
	return option(func(c *config) { c.ordering = key })
}

// WithConcurrency sets how many messages may be on their way to one origin at once. They must have
// different keys; see [WithOrdering]. The default is 8. Below 1 means 1.
func WithConcurrency(perOrigin int) Option {
	return option(func(c *config) { c.concurrency = max(perOrigin, 1) })
}

// WithMaxInFlight sets how many messages may be on their way at once, over all origins. Each holds a
// connection, and its body in memory. Origins whose last attempt timed out share at most half of them,
// so that they cannot hold up the rest. The default is 256. Below 1 means 1.
func WithMaxInFlight(n int) Option { return option(func(c *config) { c.maxInFlight = max(n, 1) }) }

// WithRetryable replaces [retry.Retryable] as the test of whether an outcome is a transient failure,
// which uses up an attempt unless it is a 429. It is not asked about a redirect, a 401, 407 or 511, or being offline.
// It may use [retry.Peek], but must not read the body. Nil restores the default.
func WithRetryable(policy func(*http.Request, *http.Response, error) bool) Option {
	return option(func(c *config) { c.retryable = policy })
}

// WithRetryAfter replaces [retry.RetryAfter] as the reader of how long a server asks to wait.
// Nil restores the default.
func WithRetryAfter(policy func(*http.Response) (time.Duration, bool)) Option {
	return option(func(c *config) { c.retryAfter = policy })
}

// WithBackoff sets the waits between attempts. The default starts at 1 s and doubles up to 5 min,
// with equal jitter. No wait is under 10 ms, or over half of the time until the message expires.
// MaxRetries limits the attempts that count, as
// [WithMaxAttempts] does.
func WithBackoff(cfg backoff.Config) Option { return option(func(c *config) { c.backoff = cfg }) }

// WithMaxAttempts sets how many transient failures make a message a dead letter. A 429, being offline
// and a client that declines to send do not count. A gateway's 502, 503 or 504 counts, but kills a message
// only once its origin has taken another. The default is 11. Below 1 means 1.
func WithMaxAttempts(n int) Option { return option(func(c *config) { c.maxAttempts = max(n, 1) }) }

// WithTTL sets the age at which a message becomes a dead letter. The
// default is 24 hours, since servers commonly forget idempotency keys after that. Zero or less means
// no limit.
func WithTTL(d time.Duration) Option { return option(func(c *config) { c.ttl = orForever(d) }) }

// WithTimeout limits each attempt. The default is 10 s, and a second more for each 16 KiB of the body,
// to allow for a slow uplink. A limit given here is the total at any size. Zero or less means no limit.
func WithTimeout(d time.Duration) Option { return option(func(c *config) { c.timeout = orForever(d) }) }

func orForever(d time.Duration) time.Duration {
	if d <= 0 {
		return forever
	}
	return min(d, forever)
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

// WithObserver has observe told of each [Event]. The next message in the same order waits for it to
// return, and others may call it meanwhile. Observers add up. Nil adds none.
func WithObserver(observe func(Event)) Option {
	return option(func(c *config) {
		if observe != nil {
			c.observers = append(c.observers, observe)
		}
	})
}
