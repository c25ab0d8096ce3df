// Package outbox delivers HTTP requests that must outlive the process: webhooks, or the readings of a
// device that may be offline for hours. It keeps them in one file, and needs no server.
//
// Delivery is at least once. Each message has an Idempotency-Key, by which a server can drop duplicates.
// A message is removed only after a 2xx. A final status, used-up attempts or the TTL make it a dead
// letter, which stays until [Outbox.Requeue] or [Outbox.Delete]. A 429 and being offline use up no attempts.
//
// The messages to one origin go in order, one at a time, unless [WithOrdering] divides them. One origin
// never holds up another. There is one exception to order. A redirect, which is never followed, a 401 or a
// gateway's 503 may be about all messages or about one. So after some minutes of that, each time that a
// message is turned away the next is tried at once, and may arrive first.
package outbox

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"net/http"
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
	ordering             func(*http.Request) string
	maxMessage, maxStore int64

	file       *file
	schedule   *schedule
	dispatcher *dispatcher
	delivering chan struct{} // full while a call runs the dispatcher; unlike a mutex, it lets virtual time pass

	closed     context.Context // ends with ErrClosed
	markClosed context.CancelCauseFunc
}

// Open opens the outbox at path, or creates it with mode 0600. It changes nothing if the file is in
// use, is no outbox, or has a newer format. It reads the whole file to check it, and brings an older
// format up to date, after which older releases cannot open it.
//
// Messages are sent with client, or [http.DefaultClient] if that is nil. Put credentials in its
// transport: they are then fresh at delivery, and never on disk. If it retries with package retry,
// it makes one attempt for each of the outbox's.
func Open(path string, client *http.Client, opts ...Option) (*Outbox, error) {
	if client == nil {
		client = http.DefaultClient
	}
	c := newConfig(opts)
	f, err := openFile(path)
	if err != nil {
		return nil, aboutFile("opening", path, err)
	}
	o := &Outbox{ordering: c.ordering, maxMessage: c.maxMessage, maxStore: c.maxStore, file: f, schedule: newSchedule(c.rules())}
	if err := f.load(o.schedule); err != nil {
		_ = f.close()
		return nil, aboutFile("opening", path, err)
	}
	o.delivering = make(chan struct{}, 1)
	o.closed, o.markClosed = context.WithCancelCause(context.Background())
	o.dispatcher = &dispatcher{file: f, schedule: o.schedule, sender: c.sender(*client), observers: c.observers}
	return o, nil
}

// Enqueue stores req, and returns once it is on disk. It keeps the method, URL, Host, header and
// body, in clear, and adds an Idempotency-Key if there is none. Like [http.Client.Do], it closes the
// body even if it fails, and does not change req.
//
// It refuses a request that could never be sent, and one with credentials: an Authorization,
// Proxy-Authorization or Cookie header, or userinfo in the URL.
func (o *Outbox) Enqueue(req *http.Request) (ID, error) {
	var st state
	if o.ordering != nil && req != nil && req.URL != nil {
		st.key = keyOf(o.ordering(req))
	}
	record, to, err := capture(req, o.maxMessage)
	if err != nil {
		return 0, err
	}
	if err := o.file.update(func(s *store) error {
		st = s.hold(to).applyTo(state{to: to, key: st.key, enqueued: time.Now().Round(0)})
		return s.add(&st, record, o.maxStore)
	}, func() { o.schedule.add(st, false) }); err != nil {
		return 0, err
	}
	return st.id, nil
}

// Get returns a message, pending or dead. If there is no such message, the error is [ErrNotFound].
// For a pending one that is damaged it returns the ID with an error.
func (o *Outbox) Get(id ID) (m Message, err error) {
	if viewErr := o.file.view(func(s *store) error { m, err = s.message(id); return nil }); viewErr != nil {
		return Message{}, viewErr
	}
	return m, err
}

// Stats returns the counts of the outbox, in a time that does not depend on them.
func (o *Outbox) Stats() (Stats, error) {
	if o.closed.Err() != nil {
		return Stats{}, ErrClosed
	}
	totals := o.file.currentTotals()
	pending, oldest := o.schedule.backlog()
	return Stats{Pending: pending, Dead: totals.dead, Bytes: totals.bytes, Oldest: oldest}, nil
}

// Pending yields the messages that are not yet delivered or dead, in the order of their IDs. For a
// damaged one it yields the ID with an error, and goes on. The loop may call any method of o.
func (o *Outbox) Pending() iter.Seq2[Message, error] { return o.list(queueBucket) }

// Dead yields the dead letters, in the order of their IDs. The loop may call any method of o.
func (o *Outbox) Dead() iter.Seq2[Message, error] { return o.list(deadBucket) }

// list reads each message in a transaction of its own, since an open one would block writers.
func (o *Outbox) list(bucket []byte) iter.Seq2[Message, error] {
	return func(yield func(Message, error) bool) {
		for after := ID(0); ; {
			var m Message
			err := o.file.view(func(s *store) (err error) {
				if id := s.firstAfter(after, bucket); id != 0 {
					m, err = s.message(id)
				}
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
	var st state
	return o.file.update(func(s *store) (err error) {
		st, err = s.revive(id, time.Now().Round(0))
		return err
	}, func() { o.schedule.add(st, false) })
}

// RetryNow ends the wait of a pending message, even if the server asked for that. The message keeps its
// place behind the earlier ones with its key. If id is not pending, the error is [ErrNotFound].
func (o *Outbox) RetryNow(id ID) error {
	var st state
	return o.file.update(func(s *store) (err error) {
		st, err = s.endWait(id)
		return err
	}, func() { o.schedule.endWait(st) })
}

// Delete removes a message, pending or dead. An attempt that is under way may still arrive.
// If there is no such message, the error is [ErrNotFound].
func (o *Outbox) Delete(id ID) error {
	var st state
	return o.file.update(func(s *store) error {
		var found bool
		if st, found = s.state(id); !found {
			return refusal{fmt.Errorf("%w: %d", ErrNotFound, id)}
		}
		return s.remove(id)
	}, func() { o.schedule.remove(st) })
}

// Close ends [Outbox.Run] and [Outbox.Drain], which return [ErrClosed], and closes the file.
// An attempt that it cuts short is made again after the next [Open]. It waits for observers to
// return, so do not call it from one.
func (o *Outbox) Close() error {
	o.markClosed(ErrClosed)
	o.delivering <- struct{}{}
	defer func() { <-o.delivering }()
	_ = o.dispatcher.markSending(false) // if it fails, the next Open only takes more care
	return o.file.close()
}
