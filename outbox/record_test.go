package outbox

import (
	"bytes"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzDecode(f *testing.F) {
	m := Message{Method: "POST", URL: "http://a.test/", Header: http.Header{"A": {"b", ""}, "C": nil}}
	f.Add(append(encodeHead(m), "body"...))
	f.Add(state{id: 1, enqueued: time.Unix(1, 0), lastError: "no"}.encode())
	f.Add(appendInts(nil, 0, 0, 0, 1<<62))
	f.Fuzz(func(t *testing.T, fields []byte) {
		record := seal(bytes.Clone(fields)) // or hardly any input would get past the checksum

		if st, err := decodeState(record); err == nil {
			again, err := decodeState(st.encode())
			require.NoError(t, err)
			require.Equal(t, st, again)
		}
		h := decodeHold(record)
		require.Equal(t, h, decodeHold(h.encode()))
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
