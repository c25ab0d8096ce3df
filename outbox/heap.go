package outbox

import "container/heap"

// A ranking keeps items in the order that before gives, and can move or remove any of them.
type ranking[T any] struct {
	items  []*T
	before func(a, b *T) bool
	place  func(*T) *int // where an item keeps its position, from 1; zero if it is not in this ranking
}

// first returns nil if there are no items.
func (r *ranking[T]) first() *T {
	if len(r.items) == 0 {
		return nil
	}
	return r.items[0]
}

// set adds item or moves it to its place, if it belongs in r. Otherwise it removes it.
func (r *ranking[T]) set(item *T, belongs bool) {
	switch place := *r.place(item); {
	case belongs && place == 0:
		heap.Push(r, item)
	case belongs:
		heap.Fix(r, place-1)
	case place != 0:
		heap.Remove(r, place-1)
	}
}

// The rest is for container/heap.

func (r *ranking[T]) Len() int           { return len(r.items) }
func (r *ranking[T]) Less(i, j int) bool { return r.before(r.items[i], r.items[j]) }

func (r *ranking[T]) Swap(i, j int) {
	r.items[i], r.items[j] = r.items[j], r.items[i]
	*r.place(r.items[i]), *r.place(r.items[j]) = i+1, j+1
}

func (r *ranking[T]) Push(item any) {
	r.items = append(r.items, item.(*T))
	*r.place(item.(*T)) = len(r.items)
}

func (r *ranking[T]) Pop() any {
	last := len(r.items) - 1
	item := r.items[last]
	*r.place(item), r.items[last], r.items = 0, nil, r.items[:last]
	return item
}
