package outbox

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const formatVersion = 1

// A file is the bbolt database, with its format checked and its writes grouped.
type file struct {
	db *bbolt.DB

	turn    chan struct{} // full while a caller commits
	mu      sync.Mutex
	waiting []*write
}

type write struct {
	apply func(store) error
	err   error
	done  chan struct{}
}

func openFile(path string) (*file, error) {
	// Opening a database for writing can change it, so one that exists is first only read.
	if info, err := os.Stat(path); err == nil && info.Size() > 0 {
		db, err := openDB(path, true)
		if err != nil {
			return nil, err
		}
		_ = db.Close()
	}
	db, err := openDB(path, false)
	if err != nil {
		return nil, err
	}
	return &file{db: db, turn: make(chan struct{}, 1)}, nil
}

var errNoOutbox = errors.New("it is not an outbox file")

func openDB(path string, readOnly bool) (db *bbolt.DB, err error) {
	err = guard(func() (err error) {
		// Any Timeout this short makes bbolt try the lock just once.
		if db, err = bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: readOnly, Timeout: time.Millisecond}); err != nil {
			return err
		}
		var blank bool
		if err = db.View(func(tx *bbolt.Tx) (err error) {
			blank, err = checkFormat(tx)
			return err
		}); err != nil || !blank || readOnly {
			return err
		}
		return create(db)
	})
	if err == nil {
		return db, nil
	}
	if db != nil {
		_ = db.Close()
	}
	switch _, system := errors.AsType[*os.PathError](err); {
	case errors.Is(err, bolterrors.ErrTimeout):
		return nil, fmt.Errorf("%w: %s", ErrInUse, path)
	case db == nil && readOnly && !system:
		err = fmt.Errorf("%w, or is damaged: %w", errNoOutbox, err)
	}
	return nil, fmt.Errorf("outbox: opening %s: %w", path, err)
}

// checkFormat accepts an outbox of this version, and a database with nothing in it, which is what
// a crash during create leaves.
func checkFormat(tx *bbolt.Tx) (blank bool, err error) {
	if first, _ := tx.Cursor().First(); first == nil {
		return true, nil
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return false, errNoOutbox
	}
	switch version, err := strconv.Atoi(string(meta.Get(versionKey))); {
	case err != nil || version < 1:
		return false, errNoOutbox
	case version > formatVersion:
		return false, fmt.Errorf("it has the newer format version %d, and this program reads version %d", version, formatVersion)
	}
	if info, err := os.Stat(tx.DB().Path()); err != nil || info.Size() < tx.Size() {
		return false, errors.Join(errors.New("the file is damaged: it is cut short"), err)
	}
	return false, nil
}

func create(db *bbolt.DB) error {
	if err := os.Chmod(db.Path(), 0o600); err != nil { // it may have existed, empty
		return err
	}
	// A new file is durable only once its directory is. Windows has no such call, and no need.
	if dir, err := os.Open(filepath.Dir(db.Path())); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
	return db.Update(func(tx *bbolt.Tx) error {
		for _, name := range [][]byte{metaBucket, requestsBucket, queueBucket, deadBucket, holdsBucket} {
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return tx.Bucket(metaBucket).Put(versionKey, []byte(strconv.Itoa(formatVersion)))
	})
}

// guard makes errors of the panics and memory faults with which bbolt meets a damaged page.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the file is damaged: %v", cause)
		}
	}()
	return f()
}

func (f *file) view(read func(store) error) error {
	return explain("reading", guard(func() error {
		return f.db.View(func(tx *bbolt.Tx) error { return read(store{tx}) })
	}))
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
func (f *file) update(apply func(store) error) error {
	w := &write{apply: apply, done: make(chan struct{})}
	f.mu.Lock()
	f.waiting = append(f.waiting, w)
	f.mu.Unlock()
	select {
	case <-w.done:
	case f.turn <- struct{}{}:
		f.commit()
		<-f.turn
	}
	return w.err
}

func (f *file) commit() {
	f.mu.Lock()
	writes := f.waiting
	f.waiting = nil
	f.mu.Unlock()

	err := explain("writing", guard(func() error {
		tx, err := f.db.Begin(true)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // it fails after a Commit, as it should
		changed := false
		for _, w := range writes {
			err := w.apply(store{tx})
			if refused, ok := errors.AsType[refusal](err); ok {
				w.err = refused.error
			} else if changed = true; err != nil {
				return err
			}
		}
		if !changed {
			return nil
		}
		return tx.Commit()
	}))
	for _, w := range writes {
		if err != nil {
			w.err = err
		}
		close(w.done)
	}
}
