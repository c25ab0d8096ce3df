// Package idemkey makes idempotency keys, and reads the headers that carry them.
package idemkey

import (
	"crypto/rand"
	"encoding/hex"
	"net/http"
	"slices"
	"strings"
)

// The names that net/http knows too.
const (
	Name    = "Idempotency-Key"
	oldName = "X-Idempotency-Key"
)

// New returns a random UUID of version 4 (RFC 9562, section 5.4), since some APIs take no other key.
func New() string {
	var id [16]byte
	_, _ = rand.Read(id[:])   // it never fails
	id[6] = id[6]&0x0f | 0x40 // the version
	id[8] = id[8]&0x3f | 0x80 // the variant
	var text [32]byte
	hex.Encode(text[:], id[:])
	return string(text[:8]) + "-" + string(text[8:12]) + "-" + string(text[12:16]) + "-" + string(text[16:20]) + "-" + string(text[20:])
}

// IsName reports whether a header of this name, in any case, carries a key.
func IsName(name string) bool {
	return strings.EqualFold(name, Name) || strings.EqualFold(name, oldName)
}

// Has reports whether h has a key, under a name in any case. As in net/http, a name with no values
// counts, though it is not sent.
func Has(h http.Header) bool {
	for name, values := range h {
		if IsName(name) && !blank(values) {
			return true
		}
	}
	return false
}

// Sends reports whether h has a key that the server will see.
func Sends(h http.Header) bool {
	for name, values := range h {
		if IsName(name) && Filled(values) {
			return true
		}
	}
	return false
}

// HasBlank reports whether h has a blank key, which net/http would take as permission to resend.
func HasBlank(h http.Header) bool { return len(h) > 0 && (blank(h[Name]) || blank(h[oldName])) }

// DeleteBlank removes what HasBlank finds.
func DeleteBlank(h http.Header) {
	for _, name := range [...]string{Name, oldName} {
		if blank(h[name]) {
			delete(h, name)
		}
	}
}

// Filled reports whether any of a header's values is more than white space.
func Filled(values []string) bool {
	return slices.ContainsFunc(values, func(v string) bool { return strings.TrimSpace(v) != "" })
}

func blank(values []string) bool { return len(values) > 0 && !Filled(values) }
