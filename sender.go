package retry

import (
	"context"
	"errors"
	"net/http"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/replay"
	"github.com/retry/retry/internal/resend"
	"github.com/retry/retry/internal/watchdog"
)

// A sender owns the caller's request and its body, and makes each attempt's copy of them. It knows nothing of retries.
type sender struct {
	t    *Transport
	req  *http.Request // the caller's, which it never changes
	body replay.Source // nil while req's own body will do

	idempotent bool
	leftOrigin bool // a redirect has led away from the origin that the caller addressed
	bodyTaken  bool // the base or a replay.Source has the duty to close req's own body
}

// adopt takes over the caller's request.
func (s *sender) adopt(t *Transport, req *http.Request, settings *settings) {
	s.t, s.req = t, req
	if getBody := resend.GetBody(req); !canReplayItself(req) && getBody != nil {
		s.req = req.WithContext(req.Context())
		s.req.GetBody = getBody
	}
	needsKey := t.rules.addKeys && (req.Method == http.MethodPost || req.Method == http.MethodPatch) && !idemkey.Has(req.Header)
	if needsKey || hasBlankKey(req) {
		s.req = withOwnHeader(req.Context(), s.req)
		idemkey.DeleteBlank(s.req.Header)
	}
	if needsKey {
		s.req.Header[idemkey.Name] = []string{idemkey.New()}
	}
	s.idempotent = t.rules.idempotent(s.req)
	s.leftOrigin = t.rules.edits != nil && t.hasLeftOrigin(req)
	if !canReplayItself(s.req) {
		mayRetry := settings.maxAttempts > 1 && (s.idempotent || t.rules.retryUnsent)
		s.body, s.bodyTaken = replay.New(req, replay.Needs{Replay: mayRetry, Buffer: settings.bodyBuffer, Share: s.idempotent}), true
	}
}

// replace makes later attempts copies of req, which has no body.
func (s *sender) replace(req *http.Request) { s.req = req }

// build gives a its request, in ctx, and starts its timeout and trace. If the caller's own code fails
// (its body, or WithPrepare), that becomes a's outcome, and it has no request to send.
func (s *sender) build(ctx context.Context, a *attempt, settings *settings) {
	needsTrace := !s.idempotent || needsEverySendCounted(s.req)
	// net/http may resend a request with no body, whatever its method.
	needsSendLimit := !hasBody(s.req) && !s.idempotent
	needsWatch := settings.hasTimeouts() || a.abandonable || needsSendLimit
	// A connection that is retired cannot be upgraded: the two Connection headers would disagree.
	reconnect := a.permit.Reconnect && s.req.Header.Get("Upgrade") == ""
	a.req, a.host = s.req, a.permit.Host
	if !a.isNumbered && !needsTrace && !needsWatch && !reconnect && a.host == "" && s.body == nil && s.t.rules.edits == nil {
		a.sent, s.bodyTaken = s.req, true
		return
	}

	own := ctx
	if needsWatch {
		own, a.watch = watchdog.Start(own, settings.attemptTimeout)
	}
	if a.sent, a.err = s.copy(own, a.host); a.err != nil {
		a.neverSent, a.callersFault = true, !a.stopTimeout()
		a.watch.Cancel(nil)
		return
	}
	switch {
	case !s.idempotent:
		a.trace = resend.NewUnsafeTrace()
	case needsEverySendCounted(a.sent): // WithPrepare may have added a key or a precondition
		a.trace = resend.NewTrace()
	}
	if a.trace != nil {
		*a.sent = *a.sent.WithContext(a.trace.Attach(a.sent.Context()))
	}
	if needsSendLimit {
		a.trace.LimitSends(a.sent, a.watch.Cancel)
	}
	a.req, a.sent.Close, s.bodyTaken = a.sent, a.sent.Close || reconnect, s.bodyTaken || s.body == nil

	// Policies and observers get a context that the attempt timeout does not end. Otherwise they
	// would take a timeout for the caller's cancellation.
	if a.hasOwnContext() && (settings.retryable != nil || settings.observer != nil || s.t.config.Logger != nil) {
		a.req = a.sent.WithContext(ctx)
	}
}

// copy returns one attempt's request, which goes to host unless that is empty.
func (s *sender) copy(ctx context.Context, host string) (*http.Request, error) {
	req := s.req.WithContext(ctx)
	if host != "" {
		sendTo(host, req)
	}
	if s.body != nil {
		if err := s.body.Attach(req); err != nil {
			return nil, err
		}
	}
	if s.t.rules.edits == nil {
		return req, nil
	}
	req = withOwnHeader(ctx, req)
	if err := prepare(req, s.t.rules.edits, s.leftOrigin); err != nil {
		s.closeReaders()
		return nil, err
	}
	idemkey.DeleteBlank(req.Header)
	return req, nil
}

// receive gives a what the base made of its request, and notes what a Transport below did with that.
func (s *sender) receive(a *attempt, resp *http.Response, err error) {
	if a.resp, a.err = resp, err; err != nil {
		a.inner = innerOfError(a.sent, err, s.bodyErr())
		_, a.neverSent = errors.AsType[*neterr.NotSent](err)
	} else if s.t.base.Saw(a.sent.URL, resp); resp.Request != a.sent && resp.Request != nil {
		a.inner = callContextOf(resp.Request.Context()).asInner()
	}
	if a.inner.gaveUp == NotReplayable && replay.Seeks(s.body) { // that one cannot Seek the body, and this one can
		a.inner.gaveUp = 0
	}
}

// sendsUnedited reports whether a's request has the same URL and header as the sender's.
func (s *sender) sendsUnedited(a *attempt) bool { return a.host == "" && s.t.rules.edits == nil }

// blameBody makes a failure to read the caller's body a's outcome, and reports whether there was
// one. Such an error may well look like a network's.
func (s *sender) blameBody(a *attempt) bool {
	err := s.bodyErr()
	if err != nil && !errors.Is(a.err, err) {
		a.fail(err)
	}
	a.callersFault = a.callersFault || err != nil
	return err != nil
}

// isSafeAfter reports whether the request can be sent again after a, without doing its work twice.
func (s *sender) isSafeAfter(a *attempt) bool {
	// A request that has GetBody has been resent already, as long as it was not processed.
	unsent := a.err != nil && (a.trace.NeverConnected() || s.req.GetBody == nil && neterr.IsStreamUnprocessed(a.err))
	return s.idempotent || a.neverSent || s.t.rules.retryUnsent && unsent || s.t.rules.saysNothingWasDone(a.resp)
}

// reserveBody keeps the body ready for another attempt, and reports whether it can.
func (s *sender) reserveBody() bool {
	if s.body == nil && hasBody(s.req) {
		s.body = replay.FromGetBody()
	}
	return s.body == nil || s.body.Reserve()
}

// bodyErr returns the error, if any, that reading the caller's body gave.
func (s *sender) bodyErr() error {
	if s.body == nil {
		return nil
	}
	return s.body.Err()
}

func (s *sender) closeReaders() {
	if s.body != nil {
		s.body.CloseReaders()
	}
}

// release says that no attempt will follow.
func (s *sender) release() {
	if s.body != nil {
		s.body.Release()
	}
	if !s.bodyTaken {
		closeBody(s.req)
	}
}
