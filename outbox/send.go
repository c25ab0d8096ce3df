package outbox

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/neterr"
	urls "github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/resend"
)

// A sender makes attempts, and says what came of them.
type sender struct {
	client     http.Client
	timeout    time.Duration                                   // zero for the default
	retryable  func(*http.Request, *http.Response, error) bool // nil for the default
	retryAfter func(*http.Response) (time.Duration, bool)
}

// send makes one attempt, and calls then while the response, if there is one, can still be read.
func (s *sender) send(ctx context.Context, m Message, then func(outcome, *http.Response, error) error) error {
	conn, sends := &connection{}, resend.NewTrace()
	timeout := cmp.Or(s.timeout, usualTimeout+time.Duration(len(m.Body)/slowUplink)*time.Second)
	timed, cancel := context.WithTimeout(retry.Override(sends.Attach(conn.trace(ctx)), retry.WithMaxAttempts(1)), timeout)
	defer cancel()
	req, err := m.request(timed)
	if err != nil {
		return then(outcome{kind: untried, reason: Unreadable}, nil, nil)
	}
	began := time.Now()
	resp, err := s.do(req)
	o := outcome{at: time.Now(), took: time.Since(began)}
	if err != nil {
		if wrapped, ok := errors.AsType[*url.Error](err); ok {
			err = wrapped.Err // the URL may hold a secret
		}
		// The policy must not take the timeout for a cancellation.
		o.kind, o.unanswered = s.judgeError(req.WithContext(ctx), err, conn.progress(urls.HostPort(req.URL)))
		o.err, o.timedOut = describeError(err, o.kind), neterr.IsTimeout(err)
		return then(o, nil, err)
	}
	defer func() {
		within(100*time.Millisecond, cancel, func() { _, _ = io.CopyN(io.Discard, resp.Body, 64<<10) }) // to reuse the connection
		_ = resp.Body.Close()
	}()
	o.kind, o.status = s.judgeResponse(req, resp), resp.StatusCode
	o.unanswered = sends.Unanswered(nil) || neterr.IsLostByGateway(o.status) // net/http resends a keyed request by itself
	if o.kind != delivered {
		if asked, given := s.retryAfter(resp); given {
			o.asked = asked
		}
	}
	if o.kind == rejected || o.kind == failed || o.kind == throttled { // a denial's body often quotes a token or a URL
		within(time.Second, cancel, func() { o.body = describeBody(resp, req, conn.progress("").values) })
	}
	return then(o, resp, nil)
}

// do sends req, and follows no redirect. The client never sees a Location, since it would take one that
// it cannot parse for a failure, even when it is told not to follow.
func (s *sender) do(req *http.Request) (*http.Response, error) {
	client, hider := s.client, &locationHider{base: s.client.Transport}
	client.Transport = hider
	resp, err := client.Do(req)
	if err == nil && hider.location != nil {
		resp.Header["Location"] = hider.location
	}
	return resp, err
}

type locationHider struct {
	base     http.RoundTripper
	location []string
}

func (h *locationHider) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := h.base.RoundTrip(req)
	if resp != nil && resp.Header["Location"] != nil {
		h.location, resp.Header = resp.Header["Location"], maps.Clone(resp.Header)
		delete(resp.Header, "Location")
	}
	return resp, err
}

// within runs read, and cancels the request if that takes longer than limit.
func within(limit time.Duration, cancel, read func()) {
	defer time.AfterFunc(limit, cancel).Stop()
	read()
}

func (s *sender) transient(req *http.Request, resp *http.Response, err error) bool {
	if s.retryable != nil {
		return s.retryable(req, resp, err)
	}
	return retry.Retryable(nil, resp, err)
}

func (s *sender) judgeResponse(req *http.Request, resp *http.Response) outcomeKind {
	switch code := resp.StatusCode; {
	case code/100 == 3:
		target, err := req.URL.Parse(resp.Header.Get("Location"))
		if err != nil || resp.Header.Get("Location") != "" && strings.EqualFold(target.Hostname(), req.URL.Hostname()) {
			return redirected
		}
		return denied
	case code == http.StatusUnauthorized, code == http.StatusProxyAuthRequired, code == http.StatusNetworkAuthenticationRequired:
		return denied
	case s.transient(req, resp, nil):
		if code == http.StatusTooManyRequests {
			return throttled
		}
		return failed
	case code/100 == 2:
		return delivered
	}
	return rejected
}

func (s *sender) judgeError(req *http.Request, err error, p progress) (_ outcomeKind, unanswered bool) {
	transient := retry.Retryable(nil, nil, err)
	// A TLS alert can come after the connection was got, as when a client certificate is refused.
	op, ok := errors.AsType[*net.OpError](err)
	held, isHeld := errors.AsType[*retry.Error](err)
	_, notSent := errors.AsType[*neterr.NotSent](err)
	switch {
	case req.Context().Err() != nil:
		return stopped, true
	case isHeld && held.Attempts == 0, notSent && !neterr.IsConnect(err):
		return throttled, false
	case notSent, ok && op.Op == "remote error":
		return offline, false
	case !p.connected && (p.dialled || transient):
		return offline, p.written || !p.dialled && errors.Is(err, context.DeadlineExceeded)
	case !transient && !p.written && !p.toServer: // the client's transport has failed, as to get a token
		return throttled, false
	case transient && !s.transient(req, nil, err):
		return rejected, true
	}
	return failed, true
}

// progress is how far an attempt got.
type progress struct {
	dialled, connected bool     // the client asked for a connection; and got the last that it asked for
	toServer           bool     // that one was to the message's server, and not to a proxy or a token's issuer
	written            bool     // the message's own header went out
	values             []string // of all the header fields that went out
}

// A connection follows an attempt through its trace.
type connection struct {
	mu   sync.Mutex
	to   string
	seen progress
}

func (c *connection) trace(ctx context.Context) context.Context {
	note := func(change func()) {
		c.mu.Lock()
		defer c.mu.Unlock()
		change()
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(hostPort string) {
			note(func() { c.to, c.seen.dialled, c.seen.connected = strings.ToLower(hostPort), true, false })
		},
		GotConn: func(httptrace.GotConnInfo) { note(func() { c.seen.connected = true }) },
		WroteHeaderField: func(name string, values []string) {
			isOwn := strings.EqualFold(name, idemkey.Name) // every message has one
			note(func() { c.seen.written, c.seen.values = c.seen.written || isOwn, append(c.seen.values, values...) })
		},
	})
}

func (c *connection) progress(server string) progress {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := c.seen
	p.toServer = c.to == server
	return p
}
