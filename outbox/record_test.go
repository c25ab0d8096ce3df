package outbox

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	m := Message{Method: "POST", URL: "http://a.test/", Header: http.Header{"A": {"b", ""}, "C": nil}, Enqueued: time.Unix(1, 0), LastError: "no"}
	f.Add(append(encodeHead(m), "body"...))
	f.Add(encodeState(m))
	f.Add(appendInts(nil, 0, 0, 0, 1<<62))
	f.Fuzz(func(t *testing.T, fields []byte) {
		record := seal(bytes.Clone(fields)) // or hardly any input would get past the checksum

		state, h := Message{}.withState(record), decodeHold(record)
		if !state.Enqueued.IsZero() {
			require.Equal(t, state, Message{}.withState(encodeState(state)))
		}
		if !h.start.IsZero() {
			require.Equal(t, h, decodeHold(encodeHold(h)))
		}
		if m, err := decodeRequest(record); err == nil {
			again, err := decodeRequest(seal(append(encodeHead(m), m.Body...)))
			require.NoError(t, err)
			require.Equal(t, m, again)
		}

		record[len(record)/2] ^= 1
		_, err := decodeRequest(record)
		require.ErrorIs(t, err, errDamaged)
	})
}
