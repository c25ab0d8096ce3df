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
	isWrite    bool // its method is not a safe one
	leftOrigin bool // a redirect has led away from the origin that the caller addressed
	bodyTaken  bool // the base or a replay.Source has the duty to close req's own body
}

// adopt takes over the caller's request.
func (s *sender) adopt(t *Transport, req *http.Request, settings *settings) {
	s.t, s.req, s.isWrite = t, req, isWrite(req)
	if !canReplayItself(req) {
		s.req = resend.WithGetBody(req) // a Transport above may have hidden it
	}
	if t.rules.addKeys || hasBlankKey(req) {
		s.settleKey()
	}
	s.idempotent = t.rules.idempotent(s.req)
	s.leftOrigin = t.rules.edits != nil && t.hasLeftOrigin(req)
	if !canReplayItself(s.req) {
		s.keepBody(settings)
	}
}

// settleKey removes a blank idempotency key, and adds one if the Transport is to do that.
func (s *sender) settleKey() {
	takesKey := s.req.Method == http.MethodPost || s.req.Method == http.MethodPatch
	needsKey := s.t.rules.addKeys && takesKey && !idemkey.Has(s.req.Header)
	if needsKey || hasBlankKey(s.req) {
		s.req = withOwnHeader(s.req.Context(), s.req)
		idemkey.DeleteBlank(s.req.Header)
	}
	if needsKey {
		s.req.Header[idemkey.Name] = []string{idemkey.New()}
	}
}

// keepBody makes a body that has no GetBody fit to be sent again.
func (s *sender) keepBody(settings *settings) {
	mayRetry := settings.maxAttempts > 1 && (s.idempotent || s.t.rules.retryUnsent)
	s.body = replay.New(s.req, replay.Needs{Replay: mayRetry, Buffer: settings.bodyBuffer, Share: s.idempotent})
	s.bodyTaken = true
}

// replace makes later attempts copies of req, which has no body.
func (s *sender) replace(req *http.Request) { s.req = req }

// build gives a its request, in ctx, and starts its timeout and trace. If the caller's own code fails
// (its body, or WithPrepare), that becomes a's outcome, and it has no request to send.
func (s *sender) build(ctx context.Context, a *attempt, settings *settings) {
	a.req, a.host = s.req, a.permit.Host
	needsWatch := settings.hasTimeouts() || a.abandonable || s.needsSendLimit()
	needsEdit := a.isNumbered || a.permit.Reconnect || !s.sendsUnedited(a) || s.body != nil
	if !needsWatch && !needsEdit && !s.needsTrace(s.req) {
		a.sent, s.bodyTaken = s.req, true
		return
	}

	own := ctx
	if needsWatch {
		own, a.watch = watchdog.Start(ctx, settings.attemptTimeout)
	}
	a.sent, a.err = s.copy(own, a)
	if a.err != nil {
		timedOut := a.stopTimeout()
		a.neverSent, a.callersFault = true, !timedOut
		a.watch.Cancel(nil)
		return
	}
	if s.needsTrace(a.sent) { // WithPrepare may have added a key or a precondition
		s.trace(a)
	}
	a.req = a.sent
	s.bodyTaken = s.bodyTaken || s.body == nil

	// Policies and observers get a context that the attempt timeout does not end. Otherwise they
	// would take a timeout for the caller's cancellation.
	if a.hasOwnContext() && (settings.retryable != nil || settings.observer != nil || s.t.config.Logger != nil) {
		a.req = a.sent.WithContext(ctx)
	}
}

// needsTrace reports whether it matters how often net/http sends req. It does for a request that is not idempotent,
// and for a write that a resend could put in conflict with itself. A trace allocates, so a plain PUT goes without.
func (s *sender) needsTrace(req *http.Request) bool {
	return !s.idempotent || s.isWrite && hasHeader(req, isKeyOrPrecondition)
}

// needsSendLimit reports whether only a cancellation can keep net/http from repeating the request. It may resend
// one with no body, whatever its method.
func (s *sender) needsSendLimit() bool { return !s.idempotent && !hasBody(s.req) }

// trace has net/http report each send of a's request.
func (s *sender) trace(a *attempt) {
	if s.idempotent {
		a.trace = resend.NewTrace()
	} else {
		a.trace = resend.NewUnsafeTrace()
	}
	*a.sent = *a.sent.WithContext(a.trace.Attach(a.sent.Context()))
	if s.needsSendLimit() {
		a.trace.LimitSends(a.sent, a.watch.Cancel)
	}
}

// copy returns a's own copy of the request.
func (s *sender) copy(ctx context.Context, a *attempt) (*http.Request, error) {
	req := s.req.WithContext(ctx)
	// A connection that is to be closed cannot be upgraded: the two Connection headers would disagree.
	if a.permit.Reconnect && req.Header.Get("Upgrade") == "" {
		req.Close = true
	}
	if a.host != "" {
		sendTo(a.host, req)
	}
	if s.body != nil {
		if err := s.body.Attach(req); err != nil {
			return nil, err
		}
	}
	if s.t.rules.edits != nil {
		return s.edit(req)
	}
	return req, nil
}

// edit returns a copy of req with the edits of WithPrepare.
func (s *sender) edit(req *http.Request) (*http.Request, error) {
	req = withOwnHeader(req.Context(), req)
	if err := prepare(req, s.t.rules.edits, s.leftOrigin); err != nil {
		s.closeReaders()
		return nil, err
	}
	idemkey.DeleteBlank(req.Header)
	return req, nil
}

// receive gives a what the base made of its request, and notes what a Transport below did with that.
func (s *sender) receive(a *attempt, resp *http.Response, err error) {
	a.resp, a.err = resp, err
	if err != nil {
		a.inner = innerOfError(a.sent, err, s.bodyErr())
		_, a.neverSent = errors.AsType[*neterr.NotSent](err)
	} else {
		s.t.base.Saw(a.sent.URL, resp)
		a.inner = innerOfResponse(a.sent, resp)
	}
	if a.inner.gaveUp == NotReplayable && replay.Seeks(s.body) { // that one cannot Seek the body, and this one can
		a.inner.gaveUp = 0
	}
}

// sendsUnedited reports whether a's request has the same URL and header as the sender's.
func (s *sender) sendsUnedited(a *attempt) bool { return a.host == "" && s.t.rules.edits == nil }

// blameBody makes a failure to read the caller's body a's outcome, if there was one.
// Such an error may well look like a network's.
func (s *sender) blameBody(a *attempt) {
	err := s.bodyErr()
	if err == nil {
		return
	}
	if !errors.Is(a.err, err) {
		a.fail(err)
	}
	a.callersFault = true
}

// isSafeAfter reports whether the request can be sent again after a, without doing its work twice.
func (s *sender) isSafeAfter(a *attempt) bool {
	return s.idempotent || a.neverSent || s.t.rules.retryUnsent && s.wasNotProcessed(a) || s.t.rules.saysNothingWasDone(a.resp)
}

// wasNotProcessed reports whether a failed in a way that proves that the server did nothing.
func (s *sender) wasNotProcessed(a *attempt) bool {
	// If the request has GetBody, it has been resent already for as long as it was not processed.
	return a.err != nil && (a.trace.NeverConnected() || s.req.GetBody == nil && neterr.IsStreamUnprocessed(a.err))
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
