package outbox

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/retry/retry/internal/boltcheck"
)

var (
	errNoOutbox   = errors.New("it is not an outbox file")
	errUnfinished = errors.New("it is what a first Open left when that failed")
	errFault      = errors.New("the file is damaged")
	errLastLost   = errors.New("the file is damaged: its last change may be lost; Compact accepts that, and keeps the rest")
)

// A database is a bbolt database, and the file under it.
type database struct {
	*bbolt.DB
	raw *os.File // bbolt closes it
	log *commitLog
}

// openDatabase takes the file's lock, which is shared if readOnly.
func openDatabase(path string, readOnly bool) (db database, err error) {
	db.log = &commitLog{DefaultLogger: &bbolt.DefaultLogger{Logger: log.New(io.Discard, "", 0)}}
	err = guard(func() (err error) {
		db.DB, err = bbolt.Open(path, 0o600, &bbolt.Options{
			ReadOnly: readOnly,
			Logger:   db.log,
			Timeout:  time.Millisecond, // this short, bbolt tries the lock just once
			// A list of free pages would be written whole with each commit, however long it had grown.
			NoFreelistSync: true, FreelistType: bbolt.FreelistMapType,
			OpenFile: func(name string, flag int, mode os.FileMode) (_ *os.File, err error) {
				db.raw, err = os.OpenFile(name, flag, mode)
				if err == nil {
					err = db.claim(readOnly)
				}
				return db.raw, err
			},
		})
		return err
	})
	if err == nil && !db.isAt(path) { // Compact has replaced it just now
		_, err = db.Close(), ErrInUse
	}
	if errors.Is(err, bolterrors.ErrTimeout) {
		err = ErrInUse
	}
	if err != nil {
		db.abandon()
		return database{}, err
	}
	db.AllocSize = 0 // grow by no more than a commit needs, since the disk may be nearly full
	return db, nil
}

// claim locks the file, and empties it if it is what a first Open left when that failed. Without the
// lock, it could be what another Open is writing just now.
func (db database) claim(readOnly bool) error {
	if err := lock(db.raw, readOnly); err != nil {
		return err
	}
	most := int64(8 * os.Getpagesize())
	switch start, err := io.ReadAll(io.NewSectionReader(db.raw, 0, most+1)); {
	case err != nil || int64(len(start)) > most || !boltcheck.Unfinished(start):
		return err
	case readOnly:
		return errUnfinished
	}
	return db.raw.Truncate(0)
}

// abandon lets go of the file without bbolt's help. Its memory stays mapped, which would keep the lock.
func (db database) abandon() {
	if db.raw != nil {
		unlock(db.raw)
		_ = db.raw.Close()
	}
}

// check reads the file's structure without bbolt, which trusts it.
func (db database) check() (boltcheck.Report, error) {
	info, err := db.raw.Stat()
	if err != nil {
		return boltcheck.Report{}, err
	}
	return boltcheck.Check(db.raw, info.Size(), db.Info().PageSize)
}

// commit commits tx, and must run under guard. After a commit has failed, bbolt walks all its pages on a
// goroutine of its own, where a damaged one would end the program. It logs the failure first, so the file is checked then.
func (db database) commit(tx *bbolt.Tx) error {
	defer func() { db.log.onError = nil }()
	db.log.onError = func() {
		if _, err := db.check(); err != nil {
			panic(err)
		}
	}
	return tx.Commit()
}

// A commitLog is a bbolt.Logger that writes nothing, and tells of errors.
type commitLog struct {
	*bbolt.DefaultLogger
	onError func() // may be nil
}

func (l *commitLog) Errorf(string, ...any) {
	if l.onError != nil {
		l.onError()
	}
}

func (db database) isAt(path string) bool {
	opened, err := db.raw.Stat()
	named, nameErr := os.Stat(path)
	return err == nil && nameErr == nil && os.SameFile(opened, named)
}

// A checkup is what inspect found.
type checkup struct {
	version int // 0 if the file holds nothing yet
	boltcheck.Report
}

// inspect checks a file that exists. It only reads, since opening a database for writing can change it.
func inspect(path string) (checkup, error) {
	db, err := openDatabase(path, true)
	switch _, system := errors.AsType[*os.PathError](err); {
	case errors.Is(err, errUnfinished):
		return checkup{}, nil
	case system, errors.Is(err, ErrInUse):
		return checkup{}, err
	case err != nil:
		return checkup{}, fmt.Errorf("%w, or is damaged: %w", errNoOutbox, err)
	}
	f := newFile(db)
	defer f.close() //nolint:errcheck // nothing was written
	var c checkup
	c.Report, err = db.check()
	if err != nil {
		return c, fmt.Errorf("the file is damaged: %w", err)
	}
	var notOutbox error
	err = f.view(func(s *store) error {
		c.version, notOutbox = versionOf(s.tx)
		return nil
	})
	return c, cmp.Or(err, notOutbox)
}

func versionOf(tx *bbolt.Tx) (int, error) {
	// A database that has had more than its first commit and is empty has lost its buckets.
	if name, _ := tx.Cursor().First(); name == nil && (tx.ID() <= 2 || tx.Writable()) {
		return 0, nil
	}
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return 0, fmt.Errorf("%w, or is damaged", errNoOutbox)
	}
	version, err := strconv.Atoi(string(meta.Get(versionKey)))
	switch {
	case err != nil || version < 1:
		return 0, fmt.Errorf("%w, or is damaged", errNoOutbox)
	case version > formatVersion:
		return 0, fmt.Errorf("it has the newer format version %d, and this program reads up to %d", version, formatVersion)
	}
	for _, name := range buckets {
		if tx.Bucket(name) == nil {
			return 0, fmt.Errorf("the file is damaged: it has no bucket %q", name)
		}
	}
	return version, nil
}

// openFile opens or creates the outbox at path, in the current format.
func openFile(path string) (*file, error) {
	found, err := inspect(path)
	switch {
	case errors.Is(err, os.ErrNotExist):
	case err != nil:
		return nil, err
	case found.version == 1 && found.LastCommitLost: // later versions end with a commit that can be spared
		return nil, errLastLost
	}
	db, err := openDatabase(path, false)
	if err != nil {
		return nil, err
	}
	f := newFile(db)
	if found.version < formatVersion {
		err = f.update(func(s *store) error { return s.upgrade(path) }, nil)
	}
	if err != nil {
		_ = f.close()
		return nil, err
	}
	return f, nil
}

// upgrade brings a file to the current format. Another process may have done that since it was inspected.
func (s *store) upgrade(path string) error {
	version, err := versionOf(s.tx)
	switch {
	case err != nil || version == formatVersion:
		return err
	case version == 0:
		err = s.create(path)
	case version == 1:
		err = s.migrateFromVersion1()
	}
	if err != nil {
		return err
	}
	return s.tx.Bucket(metaBucket).Put(versionKey, []byte(strconv.Itoa(formatVersion)))
}

func (s *store) create(path string) error {
	if err := os.Chmod(path, 0o600); err != nil { // it may have existed, empty
		return err
	}
	syncDirectoryOf(path)
	if err := s.reserve(0); err != nil {
		return err
	}
	for _, name := range buckets {
		if _, err := s.tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return nil
}

// syncDirectoryOf makes a new name durable. Windows has no such call, and no need.
func syncDirectoryOf(path string) {
	if dir, err := os.Open(filepath.Dir(path)); err == nil {
		_, _ = dir.Sync(), dir.Close()
	}
}

// guard makes errors of the panics and memory faults with which bbolt meets a damaged page.
func guard(f func() error) (err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", errFault, cause)
		}
	}()
	return f()
}

// aboutFile adds to err what was being done, and to which file.
func aboutFile(doing, path string, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, ErrInUse):
		return fmt.Errorf("%w: %s", ErrInUse, path)
	}
	return fmt.Errorf("outbox: %s %s: %w", doing, path, err)
}
