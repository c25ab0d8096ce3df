package bearer

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

const (
	fetchTimeout = time.Minute
	renewEarly   = 30 * time.Second // or a quarter of a token's life, if that is less

	// When a new token has not helped, none is fetched for a time, which doubles while that goes on.
	firstRest, longestRest = 5 * time.Second, time.Minute
)

type token struct {
	value            string
	renewAt, expires time.Time // zero if it has no end
	replacesRefused  bool
	worked           atomic.Bool
}

// A source keeps the current token, and fetches the next. It is safe for concurrent use.
type source struct {
	fetch func(context.Context) (string, time.Time, error)

	mu         sync.Mutex
	current    *token
	wasRefused bool // the last token, so that there is no current one
	flight     *flight

	rest      time.Duration
	restUntil time.Time
}

// A flight is one call of fetch.
type flight struct {
	ctx     context.Context
	cancel  context.CancelFunc
	waiters int // guarded by the source's mutex

	done  chan struct{}
	token *token
	err   error
}

func (s *source) get(ctx context.Context) (*token, error) {
	s.mu.Lock()
	old := s.current
	if old != nil && (old.renewAt.IsZero() || time.Now().Before(old.renewAt)) {
		s.mu.Unlock()
		return old, nil
	}
	if s.flight == nil {
		s.flight = s.start()
	}
	f := s.flight
	f.waiters++
	s.mu.Unlock()
	defer s.leave(f)

	tok, err := f.wait(ctx)
	switch {
	case err == nil:
		return tok, nil
	case old != nil && ctx.Err() == nil && time.Now().Before(old.expires): // it is still good
		return old, nil
	}
	return nil, fmt.Errorf("bearer: getting a token: %w", err)
}

func (f *flight) wait(ctx context.Context) (*token, error) {
	select {
	case <-f.done:
		return f.token, f.err
	case <-f.ctx.Done(): // fetch may ignore its context
		return nil, f.ctx.Err()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func (s *source) start() *flight {
	f := &flight{done: make(chan struct{})}
	f.ctx, f.cancel = context.WithTimeout(context.Background(), fetchTimeout)
	go func() {
		defer close(f.done)
		f.token, f.err = s.fetchToken(f.ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.flight != f {
			return
		}
		if s.flight = nil; f.err == nil {
			f.token.replacesRefused = s.wasRefused
			s.current, s.wasRefused = f.token, false
		}
	}()
	return f
}

func (s *source) leave(f *flight) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if f.waiters--; f.waiters == 0 {
		f.cancel()
	}
	if s.flight == f && f.ctx.Err() != nil {
		s.flight = nil
	}
}

func (s *source) fetchToken(ctx context.Context) (_ *token, err error) {
	defer func() {
		if cause := recover(); cause != nil { // on this goroutine it would end the program
			err = fmt.Errorf("fetch panicked: %v", cause)
		}
	}()
	value, expires, err := s.fetch(ctx)
	if err != nil {
		return nil, err
	}
	if value = strings.TrimSpace(value); value == "" || strings.ContainsFunc(value, unicode.IsControl) {
		return nil, errors.New("fetch gave a token that is empty or has a control character")
	}
	tok := &token{value: value, expires: expires}
	if !expires.IsZero() {
		tok.renewAt = expires.Add(-min(max(time.Until(expires)/4, 0), renewEarly))
	}
	return tok, nil
}

// accepted notes an answer other than 401. again says that the request had been refused with another token.
func (s *source) accepted(tok *token, again bool) {
	tok.worked.Store(true)
	if again {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rest = 0
	}
}

// refused notes a 401, and reports whether get will now give another token.
func (s *source) refused(tok *token, again bool) (renewed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	switch {
	case tok != s.current:
		return true
	case now.Before(s.restUntil):
		return false
	case again || tok.replacesRefused && !tok.worked.Load():
		tok.replacesRefused = false // after the rest, it is replaced like any other
		s.rest = min(max(2*s.rest, firstRest), longestRest)
		s.restUntil = now.Add(s.rest)
		return false
	}
	s.current, s.wasRefused = nil, true
	return true
}
