package outbox

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.etcd.io/bbolt"
)

// DB lets a test count transactions.
func DB(o *Outbox) *bbolt.DB { return o.file.db.DB }

// SetEnqueued changes the time at which a message in a closed file was enqueued.
func SetEnqueued(t *testing.T, path string, id ID, at time.Time) {
	f, err := openFile(path)
	require.NoError(t, err)
	require.NoError(t, f.update(func(s *store) error {
		st, _ := s.state(id)
		st.enqueued = at
		return s.putState(st)
	}, nil))
	require.NoError(t, f.close())
}
