// Package origin parses and names origins, and gives each a key for the state that is kept of it.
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

// KeyOf returns the Key of u's origin. It does not allocate.
func KeyOf(u *url.URL) Key {
	host := strings.TrimSuffix(u.Host, ":")
	switch {
	case strings.EqualFold(u.Scheme, "https"):
		return Key(hashLower(strings.TrimSuffix(host, ":443")))
	case strings.EqualFold(u.Scheme, "http"):
		return Key(^hashLower(strings.TrimSuffix(host, ":80")))
	}
	return Key(hashLower(host) + 31*hashLower(u.Scheme))
}

// hashLower returns the hash of s with its ASCII letters in lower case. Unlike strings.ToLower, it never allocates.
func hashLower(s string) uint64 {
	var hash maphash.Hash
	hash.SetSeed(seed)
	for _, c := range []byte(s) {
		if 'A' <= c && c <= 'Z' {
			c += 'a' - 'A'
		}
		_ = hash.WriteByte(c)
	}
	return hash.Sum64()
}
