// Package ranking is a heap from which any item can be removed.
package ranking

import "container/heap"

// A Ranking keeps items in the order that Before gives. Set its two functions before it is used.
type Ranking[T any] struct {
	Before func(a, b *T) bool
	Place  func(*T) *int // where an item keeps its position, from 1; zero if it is not in this Ranking

	// Items is in no order but for the first. Do not change it.
	Items []*T
}

// First returns nil if there are no items.
func (r *Ranking[T]) First() *T {
	if len(r.Items) == 0 {
		return nil
	}
	return r.Items[0]
}

// Set adds item or moves it to its place, if it belongs in r. Otherwise it removes it.
func (r *Ranking[T]) Set(item *T, belongs bool) {
	switch place := *r.Place(item); {
	case belongs && place == 0:
		heap.Push((*asHeap[T])(r), item)
	case belongs:
		heap.Fix((*asHeap[T])(r), place-1)
	case place != 0:
		heap.Remove((*asHeap[T])(r), place-1)
	}
}

// asHeap is a Ranking as a [heap.Interface].
type asHeap[T any] Ranking[T]

func (h *asHeap[T]) Len() int           { return len(h.Items) }
func (h *asHeap[T]) Less(i, j int) bool { return h.Before(h.Items[i], h.Items[j]) }

func (h *asHeap[T]) Swap(i, j int) {
	h.Items[i], h.Items[j] = h.Items[j], h.Items[i]
	*h.Place(h.Items[i]), *h.Place(h.Items[j]) = i+1, j+1
}

func (h *asHeap[T]) Push(item any) {
	h.Items = append(h.Items, item.(*T))
	*h.Place(item.(*T)) = len(h.Items)
}

func (h *asHeap[T]) Pop() any {
	last := len(h.Items) - 1
	item := h.Items[last]
	*h.Place(item), h.Items[last], h.Items = 0, nil, h.Items[:last]
	return item
}
