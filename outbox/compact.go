package outbox

import (
	"errors"
	"os"
	"path/filepath"
	"runtime"

	"go.etcd.io/bbolt"
)

// Compact rewrites the outbox at path so that it takes no more space than its messages need, and
// holds no trace of those that are gone. The file must not be open, or the error is [ErrInUse].
//
// It writes a copy beside the file and then renames that, so it needs room for the copy, and a
// crash loses nothing.
func Compact(path string) error { return aboutFile("compacting", path, compact(path)) }

func compact(path string) error {
	path, err := filepath.EvalSymlinks(path)
	if err != nil {
		return err
	}
	if found, err := inspect(path); err != nil || found.version == 0 {
		return err
	}
	old, err := openDatabase(path, false)
	if err != nil {
		return err
	}
	source := newFile(old)
	defer source.close() //nolint:errcheck // nothing was written

	next := path + ".compacting"
	_ = os.Remove(next)   // what a crash has left
	defer os.Remove(next) //nolint:errcheck // it is gone if all went well
	if err := copyDatabase(source, next); err != nil {
		return err
	}
	// The lock must be held until the rename. But Windows renames nothing over an open file, whoever has it.
	if runtime.GOOS == "windows" {
		_ = source.close()
	}
	if err := os.Rename(next, path); err != nil {
		return err
	}
	syncDirectoryOf(path)
	return nil
}

func copyDatabase(old *file, path string) error {
	info, err := old.db.raw.Stat()
	if err != nil {
		return err
	}
	db, err := openDatabase(path, false)
	if err != nil {
		return err
	}
	const commitEvery = 16 << 20
	f := newFile(db)
	err = old.transact("copying", func() error { return bbolt.Compact(db.DB, old.db.DB, commitEvery) })
	f.written, f.broken = true, old.broken
	return errors.Join(err, db.raw.Chmod(info.Mode()), keepOwner(db.raw, info), f.close())
}
