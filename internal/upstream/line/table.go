package line

import (
	"math"
	"net/url"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/origin"
)

// A key can stand only in the ways of its own set, as in a processor's cache.
const sets, ways = 1024, 8

// A Table holds a V for each of at most 8,192 origins. The zero value is empty and takes no room.
// It is safe for concurrent use, and only Add takes a lock.
type Table[V any] struct {
	count atomic.Int64
	slots atomic.Pointer[[sets][ways]atomic.Pointer[Entry[V]]]
	mu    sync.Mutex
}

// An Entry is one origin's place in a Table.
type Entry[V any] struct {
	key   origin.Key
	Value V
}

// Empty reports whether t has no entries.
func (t *Table[V]) Empty() bool { return t.count.Load() == 0 }

// Get returns the entry of u's origin, or nil.
func (t *Table[V]) Get(u *url.URL) *Entry[V] {
	if t.Empty() {
		return nil
	}
	return t.find(origin.KeyOf(u))
}

func (t *Table[V]) find(key origin.Key) *Entry[V] {
	set := &t.slots.Load()[key%sets]
	for i := range set {
		if e := set[i].Load(); e != nil && e.key == key {
			return e
		}
	}
	return nil
}

// Add returns the entry of u's origin, which starts as a zero V. If there is no room for a new
// one, it takes the place of the neighbour that has the least worth.
func (t *Table[V]) Add(u *url.URL, worth func(*V) float64) *Entry[V] {
	key := origin.KeyOf(u)
	if !t.Empty() {
		if e := t.find(key); e != nil {
			return e
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.slots.Load() == nil {
		t.slots.Store(new([sets][ways]atomic.Pointer[Entry[V]]))
	}
	if e := t.find(key); e != nil {
		return e
	}
	set := &t.slots.Load()[key%sets]
	place, least := 0, math.Inf(1)
	for i := range set {
		e := set[i].Load()
		if e == nil {
			place = i
			break
		}
		if w := worth(&e.Value); w < least {
			place, least = i, w
		}
	}
	e := &Entry[V]{key: key}
	if set[place].Swap(e) == nil {
		t.count.Add(1)
	}
	return e
}

// Delete removes e, if it is still there.
func (t *Table[V]) Delete(e *Entry[V]) {
	set := &t.slots.Load()[e.key%sets]
	for i := range set {
		if set[i].CompareAndSwap(e, nil) {
			t.count.Add(-1)
		}
	}
}
