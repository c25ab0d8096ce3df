package outbox

import (
	"crypto/tls"
	"encoding/hex"
	"errors"
	"html"
	"iter"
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
	pieceLength   = 8       // a word that shares so many bytes in a row with a credential is hidden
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

// describeBody returns the start of resp's body, without whatever it quotes of that which the client's
// transport added to req. sent is the values of the header fields that went out.
func describeBody(resp *http.Response, req *http.Request, sent []string) string {
	if last := resp.Request; last != nil && last.URL != nil { // for a transport that does not trace
		sent = append(sent, textsOf(last)...)
	}
	secret := map[string]bool{}
	for _, text := range withBasicDecoded(sent) {
		for piece := range piecesOf(text) {
			secret[piece] = true
		}
	}
	for _, text := range textsOf(req) { // the file has these already
		for piece := range piecesOf(text) {
			delete(secret, piece)
		}
	}
	body := string(retry.Peek(resp, keptBytes+longestSecret))
	return firstBytes(word.ReplaceAllStringFunc(body, func(w string) string {
		for piece := range piecesOf(w) {
			if secret[piece] {
				return "[hidden]"
			}
		}
		return w
	}))
}

// textsOf returns the parts of req that may hold a credential.
func textsOf(req *http.Request) []string {
	texts := []string{req.URL.String()}
	for _, values := range req.Header {
		texts = append(texts, values...)
	}
	return texts
}

// withBasicDecoded adds the user and password of each value that has the Basic scheme of RFC 7617.
func withBasicDecoded(values []string) []string {
	for _, value := range values {
		carrier := http.Request{Header: http.Header{"Authorization": {value}}}
		if user, password, ok := carrier.BasicAuth(); ok {
			values = append(values, user, password)
		}
	}
	return values
}

var (
	word   = regexp.MustCompile(`[^\s"]+`)
	escape = regexp.MustCompile(`(?i)\\u00[0-9a-f]{2}|\\x[0-9a-f]{2}|%(25)*[0-9a-f]{2}`)
)

// piecesOf yields each run of pieceLength bytes in text. It first undoes the escapes of JSON, URLs and HTML, and
// the case of letters. So a credential has the same pieces however it is spelled, and also if only a part is quoted.
func piecesOf(text string) iter.Seq[string] {
	unescaped := escape.ReplaceAllStringFunc(text, func(e string) string {
		char, _ := hex.DecodeString(e[len(e)-2:])
		return string(char)
	})
	plain := strings.ToLower(strings.ReplaceAll(html.UnescapeString(unescaped), `\`, ""))
	return func(yield func(string) bool) {
		for end := pieceLength; end <= len(plain); end++ {
			if !yield(plain[end-pieceLength : end]) {
				return
			}
		}
	}
}

func firstBytes(text string) string { return strings.Clone(text[:min(len(text), keptBytes)]) }
