//go:build !unix

package outbox

import "os"

func keepOwner(*os.File, os.FileInfo) error { return nil }
