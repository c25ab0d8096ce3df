package retry

import (
	"bytes"
	"net/http"

	"github.com/retry/retry/internal/readahead"
)

// Peek returns the first n bytes of resp's body, and leaves the body whole for its reader. It is for
// policies and observers. It returns fewer bytes if the body ends or fails first, and nil for a 101.
//
// Peek waits for those bytes, so ask for it only on responses that you know to be short, or set
// [WithAttemptTimeout].
func Peek(resp *http.Response, n int) []byte {
	if n <= 0 || !hasContent(resp) {
		return nil
	}
	return bytes.Clone(readahead.Of(resp).Peek(int64(n)))
}

// hasContent reports whether resp has a body that may be read ahead. That of a 101 is a connection.
func hasContent(resp *http.Response) bool {
	return resp != nil && resp.Body != nil && resp.Body != http.NoBody && resp.StatusCode != http.StatusSwitchingProtocols
}
