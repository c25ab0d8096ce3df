package balance

import (
	"io"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/neterr"
	"github.com/retry/retry/internal/upstream/health"
)

// A heldBody is a request's body that stays open if its attempt gets no connection.
type heldBody struct {
	io.ReadCloser
	attempt *attempt
}

func (b heldBody) Close() error {
	if !b.attempt.gotConn.Load() {
		return nil
	}
	return b.ReadCloser.Close()
}

// A responseBody tells its address's health if it breaks off, and ends its attempt when it is closed.
type responseBody struct {
	io.ReadCloser
	attempt *attempt
	over    atomic.Bool // it has failed, or been closed
}

func (b *responseBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	failed := err != nil && err != io.EOF && !b.over.Swap(true)
	if failed && b.attempt.req.Context().Err() == nil && neterr.KindOf(err) != neterr.Final {
		now := time.Now()
		b.attempt.to.health.Record(health.Cut, now, now)
	}
	return n, err
}

func (b *responseBody) Close() error {
	b.over.Store(true)
	defer b.attempt.end()
	return b.ReadCloser.Close()
}
