//go:build linux || darwin

package outbox_test

import (
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// withFileLimit runs f while the system refuses to write past n bytes of any file.
func withFileLimit(t *testing.T, n uint64, f func()) {
	var usual syscall.Rlimit
	require.NoError(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &usual))
	require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: n, Max: usual.Max}))
	defer func() { require.NoError(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &usual)) }()
	f()
}

func TestAFailedWriteLosesNothing(t *testing.T) {
	path, large := newPath(t), strings.Repeat("x", 4<<20)
	box := open(t, path, accepts)
	enqueue(t, box, someURL, "first")

	var enqueueErr, drainErr error
	withFileLimit(t, 1<<20, func() { _, enqueueErr = box.Enqueue(post(someURL, large)) })
	require.ErrorContains(t, enqueueErr, "writing the file")
	require.ErrorContains(t, enqueueErr, "file too large")
	withFileLimit(t, 0, func() { drainErr = box.Drain(t.Context()) })
	require.ErrorIs(t, drainErr, syscall.EFBIG)

	enqueue(t, box, someURL, large)
	require.NoError(t, box.Close())
	box = open(t, path, accepts)
	pending := all(t, box.Pending())
	require.Len(t, pending, 2)
	assert.Equal(t, "first", string(pending[0].Body))
	assert.Len(t, pending[1].Body, len(large))
	require.NoError(t, box.Drain(t.Context()))
}
