//go:build unix

package outbox

import (
	"os"
	"syscall"
)

// keepOwner gives f the owner of like, so that a service can still open a file that root has compacted.
func keepOwner(f *os.File, like os.FileInfo) error {
	owner := like.Sys().(*syscall.Stat_t)
	return f.Chown(int(owner.Uid), int(owner.Gid))
}
