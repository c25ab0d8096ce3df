package retry

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/readahead"
)

// news is what has happened since the last Event. It is kept only if the call has an observer.
type news struct {
	nextKind AttemptKind // of the next attempt that is not a copy; zero before the first
	waited   time.Duration
	copies   *[]SentAttempt
}

// noteDeparture starts the account of a, which is about to be sent.
func (c *call) noteDeparture(a *attempt, isCopy bool) {
	if c.settings.observer == nil {
		return
	}
	kind := HedgeAttempt
	if !isCopy {
		kind, c.news.nextKind = max(c.news.nextKind, FirstAttempt), RetryAttempt
	}
	a.account, a.pass.sentAt = SentAttempt{Kind: kind, Number: c.plan.sent, Host: a.req.URL.Host}, time.Now()
}

// noteArrival notes that a has come back or was canceled.
func (a *attempt) noteArrival() {
	if a.account.Kind == 0 {
		return
	}
	if a.account.Took = time.Since(a.pass.sentAt); a.resp != nil {
		a.account.Status = a.resp.StatusCode
	}
}

// takeAccount returns the account of a the first time, and after that the zero one.
func (a *attempt) takeAccount() (account SentAttempt) {
	if account, a.account = a.account, (SentAttempt{}); account.Status == 0 {
		account.Err = a.err
	}
	return account
}

// noteCopy keeps the account of a copy that has no Event of its own, for the next.
func (c *call) noteCopy(a *attempt) {
	if account := a.takeAccount(); account.Kind != 0 {
		if c.news.copies == nil {
			c.news.copies = new([]SentAttempt)
		}
		*c.news.copies = append(*c.news.copies, account)
	}
}

// noteWait adds the time since began to what the next Event says was waited.
func (c *call) noteWait(began time.Time) { c.news.waited += time.Since(began) }

// report tells the observers and the logger of a decision about a.
func (c *call) report(a *attempt, decision Decision, wait time.Duration) {
	if c.settings.observer == nil && c.t.logger == nil {
		return
	}
	e := Event{Request: a.req, Response: a.resp, Err: a.err, Attempt: c.plan.sent, Wait: wait, Decision: decision}
	e.EndsCall = c.gap == nil && decision != Retrying
	e.Waited, e.sent, e.copies = c.news.waited, a.takeAccount(), c.news.copies
	c.news = news{nextKind: c.news.nextKind}
	if a.limiterErr != nil {
		e.Err = errors.Join(a.err, a.limiterErr)
	}
	if c.settings.observer != nil {
		observe(c.settings.observer, e, a.watch.Deadline())
	}
	if c.t.logger != nil && decision != Done {
		log(c.t.logger, e, a)
	}
}

// observe calls an observer. The attempt has been judged by now, so its timeout can no longer cut
// the body. But a Peek at a body that stalls must still end, and so it gives up at the deadline.
func observe(observer func(Event), e Event, deadline time.Time) {
	if !deadline.IsZero() && hasContent(e.Response) {
		body := readahead.Of(e.Response)
		body.SetPeekDeadline(deadline)
		defer body.SetPeekDeadline(time.Time{})
	}
	observer(e)
}

func log(logger *slog.Logger, e Event, a *attempt) {
	attrs := append(make([]slog.Attr, 0, 6),
		slog.String("method", methodOf(e.Request)), slog.String("host", e.Request.URL.Host),
		slog.Int("attempt", e.Attempt), slog.String("decision", e.Decision.String()))
	if e.Response != nil {
		attrs = append(attrs, slog.Int("status", e.Response.StatusCode))
	} else {
		attrs = append(attrs, slog.String("error", kindOf(a.err)))
	}
	if a.limiterErr != nil {
		attrs = append(attrs, slog.String("limiter_error", kindOf(a.limiterErr)))
	}
	if e.Decision == Retrying || e.Decision == Resuming {
		logger.LogAttrs(e.Request.Context(), slog.LevelInfo, "retry: trying again", append(attrs, slog.Duration("wait", e.Wait))...)
		return
	}
	logger.LogAttrs(e.Request.Context(), slog.LevelWarn, "retry: giving up", attrs...)
}

// kindOf names err without its text, which may quote a URL, a header or a server's reply.
func kindOf(err error) string {
	if kind := neterr.KindOf(err); kind != neterr.Final {
		return string(kind)
	}
	for inner := err; inner != nil; inner = errors.Unwrap(inner) {
		err = inner
	}
	return fmt.Sprintf("%T", err)
}
