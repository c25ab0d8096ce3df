// Package origin keeps state for each origin, in bounded memory and with no lock for readers.
package origin

import (
	"hash/maphash"
	"net/url"
	"strings"
)

// A Key stands for a scheme, a host and an effective port. It is a hash with a random seed, so a
// long name takes no more room, and nobody can pick names that collide.
type Key uint64

var seed = maphash.MakeSeed()

// KeyOf returns the Key of u's origin. It does not allocate for a name that DNS allows.
func KeyOf(u *url.URL) Key {
	host := strings.TrimSuffix(u.Host, ":")
	switch {
	case strings.EqualFold(u.Scheme, "https"):
		host = strings.TrimSuffix(host, ":443")
	case strings.EqualFold(u.Scheme, "http"):
		host = strings.TrimSuffix(host, ":80")
	}
	name := append(append(append(make([]byte, 0, 288), u.Scheme...), '/'), host...)
	for i, c := range name {
		if 'A' <= c && c <= 'Z' {
			name[i] += 'a' - 'A'
		}
	}
	return Key(maphash.Bytes(seed, name))
}
