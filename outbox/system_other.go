//go:build !unix || aix || solaris

package outbox

import "os"

func keepOwner(*os.File, os.FileInfo) error { return nil }

// lock does nothing here, but bbolt still takes its own.
func lock(*os.File, bool) error { return nil }

func unlock(*os.File) {}
