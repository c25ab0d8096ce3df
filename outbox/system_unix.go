//go:build unix && !aix && !solaris

package outbox

import (
	"errors"
	"os"
	"syscall"
)

// keepOwner gives f the owner of like, so that a service can still open a file that root has compacted.
func keepOwner(f *os.File, like os.FileInfo) error {
	owner := like.Sys().(*syscall.Stat_t)
	return f.Chown(int(owner.Uid), int(owner.Gid))
}

// lock takes the lock that bbolt is about to take, a little sooner.
func lock(f *os.File, shared bool) error {
	how := syscall.LOCK_EX
	if shared {
		how = syscall.LOCK_SH
	}
	err := syscall.Flock(int(f.Fd()), how|syscall.LOCK_NB)
	if errors.Is(err, syscall.EWOULDBLOCK) {
		return ErrInUse
	}
	return err
}

func unlock(f *os.File) { _ = syscall.Flock(int(f.Fd()), syscall.LOCK_UN) }
