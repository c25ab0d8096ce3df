package outbox

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
)

// minWait keeps a lane from spinning on a zero backoff, or on a server that says "now".
const minWait = 10 * time.Millisecond

type verdict int

const (
	delivered verdict = iota
	rejected
	failed  // transiently, which uses up an attempt
	blocked // by something other than the message or its server's health, which does not
)

// attempt sends m once, and reports what came of it.
func (l *lane) attempt(ctx context.Context, m Message) error {
	var conn connection
	timed, cancel := context.WithTimeout(retry.Override(conn.trace(ctx), retry.WithMaxAttempts(1)), l.timeout)
	defer cancel()
	req, err := m.request(timed)
	if err != nil {
		m.Reason = Unreadable
		return l.report(Event{Message: m})
	}
	resp, err := l.client.Do(req)
	if resp != nil {
		defer resp.Body.Close()
		defer discard(resp.Body, cancel)
	} else if ctx.Err() != nil {
		return nil // not the message's fault
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err // the URL may hold a secret
	}

	v := judge(resp, err, &conn, hostPort(req.URL))
	l.plan(&m, v, resp, time.Now())
	switch {
	case err != nil:
		m.LastStatus, m.LastError = 0, err.Error()[:min(len(err.Error()), 512)]
	case v != delivered:
		m.LastStatus, m.LastError = resp.StatusCode, ""
	}
	return l.report(Event{m, v == delivered, resp, err})
}

// discard reads the rest of a body that is short and prompt, so that its connection can be reused.
func discard(body io.Reader, cancel func()) {
	defer time.AfterFunc(100*time.Millisecond, cancel).Stop()
	_, _ = io.CopyN(io.Discard, body, 64<<10)
}

func judge(resp *http.Response, err error, conn *connection, server string) verdict {
	transient := retry.Retryable(nil, resp, err)
	if err != nil {
		// A TLS alert can come after the connection was got, as when a client certificate is refused.
		op, ok := errors.AsType[*net.OpError](err)
		alert := ok && op.Op == "remote error"
		// A final error from another server is that of a token's renewal, in the client's transport.
		if to, got := conn.last(); !got || alert || !transient && to != server {
			return blocked
		}
		return failed
	}
	switch code := resp.StatusCode; {
	case code/100 == 2:
		return delivered
	case code/100 == 3, code == http.StatusUnauthorized, code == http.StatusProxyAuthRequired,
		code == http.StatusNetworkAuthenticationRequired:
		return blocked
	case transient:
		return failed
	}
	return rejected
}

// plan counts an attempt against m, and sets the origin's hold.
func (l *lane) plan(m *Message, v verdict, resp *http.Response, now time.Time) {
	next := hold{start: now, message: m.ID}
	if v != blocked {
		m.Attempts++
	}
	switch {
	case v == delivered:
	case v == rejected:
		m.Reason = Rejected
	case v == blocked:
		next.offline = l.hold.offline + 1
		next.length = l.delay(next.offline)
	case m.Attempts >= l.maxAttempts:
		m.Reason = AttemptsUsed
	default:
		next.length = l.delay(m.Attempts)
	}
	if asked, _ := retry.RetryAfter(resp); asked >= minWait && (v == failed || v == blocked) {
		next.length, next.message = min(asked, l.ttl), 0
	}
	if l.hold = next; m.Reason == 0 {
		m.Due = next.due(m.ID)
	}
}

// delay returns the schedule's nth delay. Working it out anew lets a count stand for it on disk.
func (l *lane) delay(n int) (d time.Duration) {
	schedule := backoff.New(l.backoff)
	for range min(n, 1000) {
		d = schedule.Next()
	}
	return max(d, minWait)
}

// A connection follows the last one that the client asked for.
type connection struct {
	mu  sync.Mutex
	to  string
	got bool
}

func (c *connection) trace(ctx context.Context) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(hostPort string) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.to, c.got = strings.ToLower(hostPort), false
		},
		GotConn: func(httptrace.GotConnInfo) {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.got = true
		},
	})
}

func (c *connection) last() (hostPort string, got bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.to, c.got
}
