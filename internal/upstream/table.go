package upstream

import (
	"iter"
	"math"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/origin"
)

// A key can stand only in the ways of its own set, as in a processor's cache.
const sets, ways = 1024, 8

// A table holds a *V for each of at most 8,192 keys. The zero value is empty and takes no room.
// It is safe for concurrent use, and only adding a key takes a lock.
type table[V any] struct {
	count atomic.Int64
	slots atomic.Pointer[[sets][ways]atomic.Pointer[entry[V]]]
	mu    sync.Mutex
}

type entry[V any] struct {
	key   origin.Key
	value *V
}

func (t *table[V]) empty() bool { return t.count.Load() == 0 }

// get returns the value of key, or nil.
func (t *table[V]) get(key origin.Key) *V {
	if t.empty() {
		return nil
	}
	set := &t.slots.Load()[key%sets]
	for i := range set {
		if e := set[i].Load(); e != nil && e.key == key {
			return e.value
		}
	}
	return nil
}

// add returns the value of key, which create makes if there is none. If there is no room for it,
// it takes the place of the neighbour that has the least worth.
func (t *table[V]) add(key origin.Key, create func() *V, worth func(*V) float64) *V {
	if v := t.get(key); v != nil {
		return v
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if v := t.get(key); v != nil {
		return v
	}
	if t.slots.Load() == nil {
		t.slots.Store(new([sets][ways]atomic.Pointer[entry[V]]))
	}
	set := &t.slots.Load()[key%sets]
	place, least := 0, math.Inf(1)
	for i := range set {
		e := set[i].Load()
		if e == nil {
			place = i
			break
		}
		if w := worth(e.value); w < least {
			place, least = i, w
		}
	}
	v := create()
	if set[place].Swap(&entry[V]{key, v}) == nil {
		t.count.Add(1)
	}
	return v
}

// remove takes v out, if it is still the value of key.
func (t *table[V]) remove(key origin.Key, v *V) {
	set := &t.slots.Load()[key%sets]
	for i := range set {
		if e := set[i].Load(); e != nil && e.value == v && set[i].CompareAndSwap(e, nil) {
			t.count.Add(-1)
		}
	}
}

// all yields the values, in no order.
func (t *table[V]) all() iter.Seq[*V] {
	return func(yield func(*V) bool) {
		for i := 0; i < sets*ways && !t.empty(); i++ {
			if e := t.slots.Load()[i/ways][i%ways].Load(); e != nil && !yield(e.value) {
				return
			}
		}
	}
}
