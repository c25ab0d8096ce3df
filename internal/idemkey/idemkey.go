// Package idemkey reads the headers that carry an idempotency key.
package idemkey

import (
	"net/http"
	"slices"
	"strings"
)

// The names that net/http knows too.
const (
	Name    = "Idempotency-Key"
	oldName = "X-Idempotency-Key"
)

// Has reports whether h has a key, under a name in any case. As in net/http, a name with no values
// counts, though it is not sent.
func Has(h http.Header) bool {
	for name, values := range h {
		if (strings.EqualFold(name, Name) || strings.EqualFold(name, oldName)) && !blank(values) {
			return true
		}
	}
	return false
}

// Sends reports whether h has a key that the server will see.
func Sends(h http.Header) bool {
	for name, values := range h {
		if (strings.EqualFold(name, Name) || strings.EqualFold(name, oldName)) && Filled(values) {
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
