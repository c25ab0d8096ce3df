package retry

import (
	"net/http"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/resume"
)

// Most calls need nothing done before their first attempt or after it, and setting up a call would
// be most of their cost. RoundTrip finds those calls with the tests here, which are small enough to
// be inlined. Where one says no, the loop decides. fastpath_test.go checks that both ways agree.

// canSendUnchanged reports whether req has a URL, and no body that needs keeping.
func canSendUnchanged(req *http.Request) bool {
	return req.URL != nil && (req.GetBody != nil || !hasBody(req))
}

// isPlain reports whether no harm comes of it if net/http sends req twice.
func (t *Transport) isPlain(req *http.Request) bool {
	return req.Method == http.MethodGet && !hasBody(req) || !hasBlankKey(req) && !isConditionalWrite(req) && t.rules.idempotent(req)
}

// hasBlankKey reports whether req has a blank key that would make net/http resend it.
// A GET it resends in any case.
func hasBlankKey(req *http.Request) bool {
	return req.Method != http.MethodGet && idemkey.HasBlank(req.Header)
}

// canReturnUnchanged reports whether the response to a first attempt can be returned untouched.
func canReturnUnchanged(req *http.Request, resp *http.Response) bool {
	return resp != nil && resp.StatusCode < http.StatusBadRequest && resp.Body != nil && !isRedirect(resp) &&
		(req.Method != http.MethodGet && req.Method != "" || !resume.HasValidator(resp))
}
