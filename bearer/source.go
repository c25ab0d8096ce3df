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

	// A token that comes expired, or all but, shows that a clock is wrong. It is taken to last a minute.
	shortestLife, assumedLife = 10 * time.Millisecond, time.Minute

	// After a fetch has failed, none is made for a time, which doubles while that goes on.
	firstBackoff, longestBackoff = 250 * time.Millisecond, 15 * time.Second

	// The same holds after a new token was refused like the last.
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
	wasRefused bool            // the last token, so that there is no current one
	fetching   context.Context // of the latest fetch; it ends with that, or at its time limit

	fetchErr      error // of the latest fetch that has ended
	backoff, rest pause
}

// A pause doubles each time that it starts, until it is reset.
type pause struct {
	length time.Duration
	until  time.Time
}

func (p *pause) start(first, longest time.Duration) {
	p.length = min(max(2*p.length, first), longest)
	p.until = time.Now().Add(p.length)
}

func (p *pause) active() bool { return time.Now().Before(p.until) }

func hasPassed(t time.Time) bool { return !t.IsZero() && !time.Now().Before(t) }

// get returns a token. It waits for a fetch only if there is no valid one.
func (s *source) get(ctx context.Context) (*token, error) {
	for {
		tok, fetching, err := s.check()
		if tok != nil || err != nil {
			return tok, err
		}
		select {
		case <-fetching.Done():
			if errors.Is(fetching.Err(), context.DeadlineExceeded) { // fetch may ignore its context
				return nil, fetching.Err()
			}
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// check starts a fetch if one is due. It returns a valid token, or else a fetch to wait for, or else
// the error of the last.
func (s *source) check() (_ *token, fetching context.Context, _ error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	busy := s.fetching != nil && s.fetching.Err() == nil
	if !busy && !s.backoff.active() && (s.current == nil || hasPassed(s.current.renewAt)) {
		s.startFetch()
		busy = true
	}
	switch {
	case s.current != nil && !hasPassed(s.current.expires):
		return s.current, nil, nil
	case busy:
		return nil, s.fetching, nil
	}
	return nil, nil, s.fetchErr
}

// startFetch fetches a token, whether or not anyone still waits for it: an issuer may replace its
// refresh token with each answer, and an answer that was abandoned would lose that for good.
func (s *source) startFetch() {
	ctx, finish := context.WithTimeout(context.Background(), fetchTimeout)
	s.fetching = ctx
	go func() {
		tok, err := s.fetchToken(ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		defer finish()
		switch {
		case s.fetching != ctx && (err != nil || s.current != nil): // it ran late, and another has taken over
		case err != nil:
			s.fetchErr = err
			s.backoff.start(firstBackoff, longestBackoff)
		default:
			tok.replacesRefused = s.wasRefused
			s.current, s.wasRefused, s.backoff = tok, false, pause{}
		}
	}()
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
	if !expires.IsZero() && time.Until(expires) < shortestLife {
		expires = time.Now().Add(assumedLife)
	}
	expires = expires.Round(0) // to go by the wall clock: the monotonic one may stop while the machine sleeps
	tok := &token{value: value, expires: expires}
	if !expires.IsZero() {
		tok.renewAt = expires.Add(-min(time.Until(expires)/4, renewEarly))
	}
	return tok, nil
}

// accepted notes an answer other than 401. again says that the request had been refused with another token.
func (s *source) accepted(tok *token, again bool) {
	tok.worked.Store(true)
	if again {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.rest.length = 0
	}
}

// refused notes a 401, and reports whether get will now give another token.
func (s *source) refused(tok *token, again bool) (renewed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case tok != s.current:
		return true
	case s.rest.active():
		return false
	case again || tok.replacesRefused && !tok.worked.Load():
		tok.replacesRefused = false // after the rest, it is replaced like any other
		s.rest.start(firstRest, longestRest)
		return false
	}
	s.current, s.wasRefused = nil, true
	return true
}
