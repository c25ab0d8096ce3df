package outbox

import (
	"errors"
	"fmt"
	"sync"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

// A file is the open database. It groups writes into commits.
type file struct {
	db database

	// One transaction runs at a time. A reader would keep a commit from using the pages freed last time.
	txMu   sync.Mutex
	broken error // bbolt has panicked, and may still hold its own locks

	mu      sync.Mutex // guards waiting and totals
	waiting []*write
	totals  totals

	turn    chan struct{} // full while a caller commits; it guards what follows
	room    room
	written bool
}

type write struct {
	apply     func(*store) error
	committed func()
	err       error
	done      chan struct{}
}

func newFile(db database) *file {
	return &file{db: db, room: room{db: db}, turn: make(chan struct{}, 1)}
}

func (f *file) currentTotals() totals {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.totals
}

func (f *file) view(read func(*store) error) error {
	return f.transact("reading", func() error {
		return f.db.View(func(tx *bbolt.Tx) error { return read(&store{tx: tx}) })
	})
}

// transact is the only way to bbolt. After a panic there, it gives that error and does nothing.
func (f *file) transact(doing string, run func() error) error {
	f.txMu.Lock()
	defer f.txMu.Unlock()
	err := f.broken
	if err == nil {
		err = guard(run)
	}
	if errors.Is(err, errFault) {
		f.broken = err
	}
	return explain(doing, err)
}

func explain(doing string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, bolterrors.ErrDatabaseNotOpen):
		return ErrClosed
	}
	return fmt.Errorf("outbox: %s the file: %w", doing, err)
}

// A refusal is an error that a write returns before it has changed anything.
// Any other fails all the writes that share its commit.
type refusal struct{ error }

// update returns once apply's changes are on disk. Writes that arrive during a commit share the next
// one. (bbolt's own Batch waits for company, which would slow down a caller who is alone.)
//
// If they are committed, it first calls committed, which may be nil. Those calls come one at a time
// and in the order of the writes, so what they keep in memory follows the file exactly.
func (f *file) update(apply func(*store) error, committed func()) error {
	w := &write{apply: apply, committed: committed, done: make(chan struct{})}
	f.mu.Lock()
	f.waiting = append(f.waiting, w)
	f.mu.Unlock()
	select {
	case <-w.done:
	case f.turn <- struct{}{}:
		f.commitWaiting()
		<-f.turn
	}
	return w.err
}

func (f *file) commitWaiting() {
	f.mu.Lock()
	writes, s := f.waiting, store{totals: f.totals, room: &f.room}
	f.waiting = nil
	f.mu.Unlock()

	err := f.transact("writing", func() error { return f.commit(&s, writes) })
	if err == nil {
		f.mu.Lock()
		f.totals = s.totals
		f.mu.Unlock()
	}
	for _, w := range writes {
		if err != nil {
			w.err = err
		}
		if w.err == nil && w.committed != nil {
			w.committed()
		}
		close(w.done)
	}
}

func (f *file) commit(s *store, writes []*write) (err error) {
	s.tx, err = f.db.Begin(true)
	if err != nil {
		return err
	}
	defer s.tx.Rollback() //nolint:errcheck // it fails after a Commit, as it should
	changed := false
	for _, w := range writes {
		err := w.apply(s)
		if refused, ok := errors.AsType[refusal](err); ok {
			w.err = refused.error
		} else if changed = true; err != nil {
			return err
		}
	}
	if !changed {
		return nil
	}
	f.written = true
	return f.db.commit(s.tx)
}

// close ends with a commit that changes nothing. If the meta page of the last commit is damaged,
// bbolt goes back to the one before, and this way that loses nothing.
func (f *file) close() error {
	f.turn <- struct{}{}
	defer func() { <-f.turn }()
	err := f.transact("closing", func() error {
		if f.written {
			_ = f.commit(&store{}, []*write{{apply: func(*store) error { return nil }}}) // all else is on disk already
		}
		return f.db.Close()
	})
	if errors.Is(err, errFault) {
		f.db.abandon()
		return nil
	}
	return err
}
