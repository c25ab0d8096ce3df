package retry

import (
	"net/http"
	"strconv"
	"strings"
)

// Many errors of net/http and crypto/tls have no exported type, and those of quic-go would need an
// import. So they are known by their text. The tests provoke them on each supported Go release.

// knownTexts are matched in order against the start of an error's text. Only the start will do,
// since the rest of an error may quote anything that a server has sent.
var knownTexts = [...]struct {
	prefix string
	kind   errorKind
}{
	// HTTP/1.1
	{"http: server closed idle connection", dropped},
	{"net/http: cannot rewind body after connection loss", dropped},
	{"readLoopPeekFailLocked: ", dropped}, // the server spoke on an idle connection as we took it
	{"http: unexpected EOF reading trailer", dropped},
	{"http: suspiciously long trailer", dropped}, // what a connection that ends within the trailers gives
	// With these three, the pool closed the connection before it handed the reply over.
	{"http: CloseIdleConnections called", dropped},
	{"http: idle connection timeout", dropped},
	{"http: putIdleConn: ", dropped},

	// HTTP/2
	{"http2: client connection ", dropped}, // "lost"; "force closed", when another stream's write fails
	{"http2: client conn ", dropped},       // "is closed", "not usable", "could not be established"
	{"connection error: ", damaged},        // a bad frame, which ends every stream on the connection
	{"stream error: stream ID ", streamReset},
	{"http2: Transport: cannot retry err [", streamReset},
	{"http2: Transport received ", goingAway},
	{"http2: server sent GOAWAY", goingAway},

	// TLS. The other alerts are about certificates, versions and ciphers, and would come again.
	{"local error: tls: bad record MAC", damaged},
	{"local error: tls: record overflow", damaged},
	{"local error: tls: unexpected message", damaged},
	{"tls: oversized record received", damaged},
	{"tls: received record with version ", damaged},
	{"remote error: tls: bad record MAC", damaged},
	{"remote error: tls: decryption failed", damaged},
	{"remote error: tls: record overflow", damaged},
	{"remote error: tls: unexpected message", damaged},
	{"remote error: tls: internal error", tlsFailure},
	{"remote error: tls: user canceled", tlsFailure},

	// A SOCKS proxy's replies. The others are a rule against the request, or a feature that it lacks.
	{"unknown error general SOCKS server failure", proxyFailed},
	{"unknown error network unreachable", proxyFailed},
	{"unknown error host unreachable", proxyFailed},
	{"unknown error connection refused", proxyFailed},
	{"unknown error TTL expired", proxyFailed},

	// quic-go. Its other ends of a connection wrap net.ErrClosed, and so count as dropped.
	{"CRYPTO_ERROR 0x150 ", tlsFailure}, // 0x100 plus TLS's internal_error alert
	{"CRYPTO_ERROR ", final},
	{"TRANSPORT_PARAMETER_ERROR ", final},
	{"no compatible QUIC version", final},
	{"quic: transport closed", final},
	{"H3_VERSION_FALLBACK", final},
	{"H3_MESSAGE_ERROR", final},
	{"H3_SETTINGS_ERROR", final},
	{"H3_MISSING_SETTINGS", final},
	{"H3_", streamReset},
	{"H3 error (", streamReset},
	{"connection in graceful shutdown", goingAway},
	{"0-RTT rejected", dropped},
}

// kindByText judges the text of one error, and not of those that it wraps.
func kindByText(text string) (_ errorKind, known bool) {
	for _, t := range knownTexts {
		if strings.HasPrefix(text, t.prefix) {
			return onlyIf(!refusesHTTP2(text), t.kind), true
		}
	}
	switch {
	case isCutHead(text):
		return dropped, true
	case isTransientReason(text):
		return proxyFailed, true
	}
	return final, false
}

// refusesHTTP2 reports whether a reset or GOAWAY has one of the two codes that no retry over the
// same transport can get past (RFC 9113, section 7).
func refusesHTTP2(text string) bool {
	text, _, _ = strings.Cut(text, "debug=") // what follows is the server's own words
	return strings.Contains(text, "HTTP_1_1_REQUIRED") || strings.Contains(text, "INADEQUATE_SECURITY")
}

// isCutHead reports whether text is net/http's complaint about a line that is only the start of a
// good one. When a connection ends within a response's head, net/http parses the part that came.
func isCutHead(text string) bool {
	complaint, quoted, _ := strings.Cut(text, ` "`)
	part, err := strconv.Unquote(`"` + quoted)
	if err != nil {
		return false
	}
	// If the cut falls between a CR and its LF, the line keeps the CR.
	cutAfterCR := strings.HasSuffix(part, "\r")
	switch complaint {
	case "malformed HTTP response":
		return part != "" && (strings.HasPrefix("HTTP/1.1", part) || part == "HTTP/1.0") //nolint:gocritic // part is the shorter
	case "malformed HTTP status code":
		return cutAfterCR || len(part) < 3 && strings.Trim(part, "0123456789") == ""
	case "malformed MIME header: missing colon:":
		return !strings.Contains(part, " ") // a header's name, so far
	case "malformed MIME header line:":
		return cutAfterCR
	}
	return false
}

// isTransientReason reports whether text is the reason phrase of a transient status. That is all that
// net/http keeps of a proxy's answer to CONNECT.
func isTransientReason(text string) bool {
	// Apache and nginx have their own spellings: "Gateway Time-out", "Service Temporarily Unavailable".
	text = strings.NewReplacer("-", "", "temporarily ", "").Replace(strings.ToLower(strings.TrimSpace(text)))
	for code := http.StatusBadRequest; code <= http.StatusNetworkAuthenticationRequired; code++ {
		if transientStatus(code) && text != "" && strings.EqualFold(text, http.StatusText(code)) {
			return true
		}
	}
	return false
}
