package outbox

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"regexp"
	"strings"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/neterr"
)

// The texts of a failure go into the file and into lists, so they must hold none of the credentials that
// the client's transport has.

const (
	keptBytes     = 512
	longestSecret = 8 << 10 // so much more is read, to find one that begins within keptBytes
)

// describeError names err. Most errors are named without their text, which may quote anything.
func describeError(err error, kind outcomeKind) string {
	if dns, ok := errors.AsType[*net.DNSError](err); ok {
		return firstBytes(dns.Error())
	}
	if certificate, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return firstBytes(certificate.Error())
	}
	if kind == throttled {
		return "the client declined to send it: " + neterr.Describe(err)
	}
	return neterr.Describe(err)
}

// secretLike matches the parts of a header's value or of a query that are long enough to be a credential.
var secretLike = regexp.MustCompile(`[\w.~+/%-]{8,}`)

// describeBody returns the start of resp's body, without whatever it quotes of that which the client's
// transport added to req. sent is the values of the header fields that went out.
func describeBody(resp *http.Response, req *http.Request, sent []string) string {
	if last := resp.Request; last != nil && last.URL != nil { // for a transport that does not trace
		sent = append(sent, last.URL.RawQuery, fmt.Sprint(last.Header))
	}
	body, stored := string(retry.Peek(resp, keptBytes+longestSecret)), fmt.Sprint(req.URL, req.Header)
	for _, word := range secretLike.FindAllString(strings.Join(sent, " "), -1) {
		if !strings.Contains(stored, word) {
			body = strings.ReplaceAll(body, word, "[hidden]")
		}
	}
	return firstBytes(body)
}

func firstBytes(text string) string { return strings.Clone(text[:min(len(text), keptBytes)]) }
