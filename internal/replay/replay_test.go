package replay

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const content = "0123456789"

type seeker struct{ io.ReadSeeker }

func (seeker) Close() error { return nil }

// send reads one attempt's copy of a body to its end.
func send(t *testing.T, s Source) (string, error) {
	req := new(http.Request)
	require.NoError(t, s.Attach(req))
	defer req.Body.Close()
	got, err := io.ReadAll(req.Body)
	return string(got), err
}

func TestWhichBodiesCanBeReplayed(t *testing.T) {
	stream := func() io.ReadCloser { return io.NopCloser(bytes.NewBufferString(content)) }
	for name, tc := range map[string]struct {
		body    io.ReadCloser
		needs   Needs
		replays bool
	}{
		"one that is read in place":   {io.NopCloser(strings.NewReader(content)), Needs{Replay: true}, true},
		"a stream within the buffer":  {stream(), Needs{Replay: true, Buffer: 10}, true},
		"a stream beyond it":          {stream(), Needs{Replay: true, Buffer: 9}, false},
		"unless it can Seek":          {seeker{strings.NewReader(content)}, Needs{Replay: true, Buffer: 9}, true},
		"a stream that needs no copy": {stream(), Needs{Buffer: 10}, false},
	} {
		t.Run(name, func(t *testing.T) {
			s := New(&http.Request{Body: tc.body}, tc.needs)
			defer s.Release()
			got, err := send(t, s)
			require.NoError(t, err)
			assert.Equal(t, content, got)
			require.Equal(t, tc.replays, s.Reserve())
			if tc.replays {
				got, err = send(t, s)
				require.NoError(t, err)
				assert.Equal(t, content, got)
			}
		})
	}
}

func TestABodysOwnErrorIsKept(t *testing.T) {
	s := New(&http.Request{Body: io.NopCloser(iotest.ErrReader(io.ErrClosedPipe))}, Needs{Replay: true, Buffer: 10})
	defer s.Release()
	_, err := send(t, s)
	require.ErrorIs(t, err, io.ErrClosedPipe)
	assert.ErrorIs(t, s.Err(), io.ErrClosedPipe)
}
