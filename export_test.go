package retry

import "net/http"

// BaseOf lets a test reach the pool that New(nil) makes.
func BaseOf(t *Transport) http.RoundTripper { return t.base }
