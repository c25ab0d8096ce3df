package origin

import (
	"hash/maphash"
	"net/url"
	"sync/atomic"
)

// A Set remembers something of origins, or of quota keys at origins, at next to no cost to a healthy call:
// it takes no lock, and writes only what is new. In return it may forget, since an origin has one place in it,
// which another can take. The zero value is empty. A key of zero stands for none.
type Set struct {
	// Many Transports meet only one origin. So the first has a place of its own, and the others are made when needed.
	owner, first atomic.Uint64
	others       atomic.Pointer[places]
}

type places [1024]atomic.Uint64

// Put puts u's origin and the key in s, or takes them out.
func (s *Set) Put(u *url.URL, key Key, belongs bool) {
	place, hash := s.placeOf(u, key)
	if !belongs {
		hash = 0
	}
	if place.Load() != hash {
		place.Store(hash)
	}
}

// Has reports whether u's origin and the key are in s.
func (s *Set) Has(u *url.URL, key Key) bool {
	place, hash := s.placeOf(u, key)
	return place.Load() == hash
}

// placeOf hashes the host as it is spelled, which is quicker than KeyOf. The length of the scheme
// tells http from https.
func (s *Set) placeOf(u *url.URL, key Key) (_ *atomic.Uint64, hash uint64) {
	hash = maphash.String(seed, u.Host) + uint64(len(u.Scheme)) + uint64(key)
	if s.owner.Load() == 0 {
		s.owner.CompareAndSwap(0, hash)
	}
	if s.owner.Load() == hash {
		return &s.first, hash
	}
	if s.others.Load() == nil {
		s.others.CompareAndSwap(nil, new(places))
	}
	others := s.others.Load()
	return &others[hash%uint64(len(others))], hash
}
