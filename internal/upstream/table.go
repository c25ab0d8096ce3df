package upstream

import (
	"cmp"
	"iter"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/origin"
)

// A table holds a *V for each of a bounded number of keys. Set capacity and worth before it is used.
// It is safe for concurrent use, and reading takes no lock.
type table[V any] struct {
	capacity int64
	worth    func(*V) float64 // how much would be lost if the value had to make room for another

	values   sync.Map // from origin.Key to *V
	count    atomic.Int64
	evicting sync.Mutex
}

func (t *table[V]) empty() bool { return t.count.Load() == 0 }

// get returns the value of key, or nil.
func (t *table[V]) get(key origin.Key) *V {
	found, _ := t.values.Load(key)
	v, _ := found.(*V)
	return v
}

// add returns the value of key, which becomes v if there is none.
func (t *table[V]) add(key origin.Key, v *V) *V {
	if t.count.Load() >= t.capacity {
		t.makeRoom()
	}
	found, known := t.values.LoadOrStore(key, v)
	if !known {
		t.count.Add(1)
	}
	return found.(*V)
}

// makeRoom drops the eighth of a full table that is worth least.
func (t *table[V]) makeRoom() {
	t.evicting.Lock()
	defer t.evicting.Unlock()
	if t.count.Load() < t.capacity {
		return // another call has just made room
	}
	type entry struct {
		key   origin.Key
		value *V
		worth float64
	}
	entries := make([]entry, 0, t.capacity)
	for key, v := range t.all() {
		entries = append(entries, entry{key, v, t.worth(v)})
	}
	slices.SortFunc(entries, func(a, b entry) int { return cmp.Compare(a.worth, b.worth) })
	for _, e := range entries[:len(entries)/8] {
		t.remove(e.key, e.value)
	}
}

// remove takes v out, if it is still the value of key.
func (t *table[V]) remove(key origin.Key, v *V) {
	if t.values.CompareAndDelete(key, v) {
		t.count.Add(-1)
	}
}

// all yields the keys and values, in no order.
func (t *table[V]) all() iter.Seq2[origin.Key, *V] {
	return func(yield func(origin.Key, *V) bool) {
		t.values.Range(func(key, v any) bool { return yield(key.(origin.Key), v.(*V)) })
	}
}
