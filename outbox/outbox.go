// Package outbox delivers HTTP requests that must outlive the process, for a device or job that may
// be offline for hours. It keeps them in one file, and needs no server.
//
// Delivery is at least once, and in order within an origin; one origin never holds up another. Each
// message has an Idempotency-Key, by which a server can drop duplicates. A message is removed only
// after a 2xx. A final status, used-up attempts or the TTL make it a dead letter, which stays until
// [Outbox.Requeue] or [Outbox.Delete].
//
// Being offline uses up no attempts. Nor do the signs of a captive portal or an expired token: a
// redirect, which is never followed, a 401, 407 or 511, or a TLS failure.
package outbox

import (
	"errors"
	"iter"
	"net/http"
	"sync"
	"time"
)

// The errors that a program may want to act on. Test for them with [errors.Is].
var (
	ErrInUse    = errors.New("outbox: the file is already open, in this process or another")
	ErrClosed   = errors.New("outbox: closed")
	ErrTooLarge = errors.New("outbox: the message is too large")
	ErrFull     = errors.New("outbox: the store is full")
	ErrNotFound = errors.New("outbox: no such message")
)

// An Outbox is a durable queue of requests. Make one with [Open]. It is safe for concurrent use.
type Outbox struct {
	config
	client http.Client
	file   *file

	shift sync.Mutex // held while a courier starts or stops, so that two never overlap

	mu      sync.Mutex
	courier *courier // nil while neither Run nor Drain is running
	woken   bool     // Wake was called while there was no courier
}

// Open opens the outbox at path, or creates it with mode 0600. It changes nothing if the file is in
// use, is no outbox, or has a newer format.
//
// Messages are sent with client, or [http.DefaultClient] if that is nil. Put credentials in its
// transport: they are then fresh at delivery, and never on disk. If it retries with package retry,
// it makes one attempt for each of the outbox's.
func Open(path string, client *http.Client, opts ...Option) (*Outbox, error) {
	if client == nil {
		client = http.DefaultClient
	}
	f, err := openFile(path)
	if err != nil {
		return nil, err
	}
	o := &Outbox{config: newConfig(opts), client: *client, file: f}
	o.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return o, nil
}

// Enqueue stores req, and returns once it is on disk. It keeps the method, URL, Host, header and
// body, in clear, and adds an Idempotency-Key if there is none. Like [http.Client.Do], it closes the
// body even if it fails, and does not change req.
//
// It refuses a request that could never be sent, and one with credentials: an Authorization,
// Proxy-Authorization or Cookie header, or userinfo in the URL.
func (o *Outbox) Enqueue(req *http.Request) (id ID, err error) {
	record, to, err := capture(req, o.maxMessage)
	if err != nil {
		return 0, err
	}
	if err = o.file.update(func(s store) (err error) {
		id, err = s.add(to, record, time.Now(), o.maxStore)
		return err
	}); err != nil {
		return 0, err
	}
	o.notify(to)
	return id, nil
}

// Pending yields the messages that are not yet delivered or dead, in the order of their IDs. For a
// damaged one it yields the ID with an error, and goes on. The loop may call any method of o.
func (o *Outbox) Pending() iter.Seq2[Message, error] { return o.list(store.nextPending) }

// Dead yields the dead letters, in the order of their IDs. The loop may call any method of o.
func (o *Outbox) Dead() iter.Seq2[Message, error] { return o.list(store.nextDead) }

// list reads each message in a transaction of its own, since an open one would block writers.
func (o *Outbox) list(next func(store, ID) (Message, error)) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for after := ID(0); ; {
			var m Message
			err := o.file.view(func(s store) (err error) {
				m, err = next(s, after)
				return err
			})
			if m.ID == 0 && err == nil || !yield(m, err) || m.ID <= after {
				return
			}
			after = m.ID
		}
	}
}

// Requeue makes a dead letter pending again, with its attempts and its TTL afresh. It keeps its ID,
// and so goes ahead of later messages, and its Idempotency-Key. If id is no dead letter, the error
// is [ErrNotFound].
func (o *Outbox) Requeue(id ID) error {
	return o.change(func(s store) (origin, error) { return s.revive(id, time.Now()) })
}

// Delete removes a message, pending or dead. An attempt that is under way may still arrive.
// If there is no such message, the error is [ErrNotFound].
func (o *Outbox) Delete(id ID) error {
	return o.change(func(s store) (origin, error) {
		to := s.originOf(id)
		return to, s.remove(to, id)
	})
}

// change runs an update, and has the origin that it concerns look at its queue again.
func (o *Outbox) change(update func(store) (origin, error)) error {
	var to origin
	err := o.file.update(func(s store) (err error) {
		to, err = update(s)
		return err
	})
	if err == nil {
		o.notify(to)
	}
	return err
}

// Close ends [Outbox.Run] and [Outbox.Drain], which return [ErrClosed], and closes the file.
// An attempt that it cuts short is made again after the next [Open]. It waits for observers to
// return, so do not call it from one.
func (o *Outbox) Close() error {
	o.shift.Lock()
	defer o.shift.Unlock()
	o.dismiss(ErrClosed)
	return o.file.db.Close()
}
