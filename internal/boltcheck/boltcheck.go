// Package boltcheck checks the structure of a bbolt file before bbolt is trusted with it.
//
// bbolt has checksums only on its two meta pages. On any other damaged page it can loop for ever,
// overflow the stack or allocate gigabytes, and so can its own Check. This package reads the file as
// plain bytes, visits no page twice, and believes no length.
package boltcheck

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// The layout of a page, which is in the machine's byte order: a header, a table of elements, and
// then each element's key and value.
const (
	headerSize, elementSize, bucketHeaderSize = 16, 16, 16

	branchPage, leafPage, metaPage, freelistPage = 0x01, 0x02, 0x04, 0x10

	bucketElement = 0x01
)

var order = binary.NativeEndian

type page []byte

func (p page) id() uint64       { return order.Uint64(p) }
func (p page) kind() uint16     { return order.Uint16(p[8:]) }
func (p page) count() int       { return int(order.Uint16(p[10:])) }
func (p page) overflow() uint64 { return uint64(order.Uint32(p[12:])) }

// A Report is what Check found in a file that bbolt can use.
type Report struct {
	// LastCommitLost says that a meta page is damaged, and may be the newer one.
	// bbolt then silently goes back by one commit.
	LastCommitLost bool
}

// Check returns an error if bbolt could go wrong on the file. It cannot tell if a value has changed.
func Check(file io.ReaderAt, size int64, pageSize int) (Report, error) {
	m, lastLost, err := newestMeta(file, pageSize)
	if err != nil {
		return Report{}, err
	}
	if m.pages > uint64(size)/uint64(pageSize) {
		return Report{}, errors.New("it is cut short")
	}
	w := walker{file: file, pageSize: uint64(pageSize), used: make([]bool, m.pages)}
	if err = w.tree(m.root, nil, nil); err == nil && m.freelist != noFreelist {
		err = w.freelist(m.freelist)
	}
	return Report{LastCommitLost: lastLost}, err
}

type walker struct {
	file     io.ReaderAt
	pageSize uint64
	used     []bool
}

// claim notes the use of a run of pages, each of which may have only one.
func (w *walker) claim(first, n uint64) error {
	for id := first; id-first < n; id++ {
		if id < 2 || id >= uint64(len(w.used)) || w.used[id] {
			return fmt.Errorf("page %d is out of range, or is used twice", id)
		}
		w.used[id] = true
	}
	return nil
}

// read claims a page and those that it overflows into, and returns them all.
func (w *walker) read(id uint64) (page, error) {
	if err := w.claim(id, 1); err != nil {
		return nil, err
	}
	p := make(page, w.pageSize)
	if _, err := w.file.ReadAt(p, int64(id*w.pageSize)); err != nil {
		return nil, err
	}
	if p.id() != id {
		return nil, fmt.Errorf("page %d has a bad header", id)
	}
	if err := w.claim(id+1, p.overflow()); err != nil || p.overflow() == 0 {
		return p, err
	}
	p = make(page, (1+p.overflow())*w.pageSize)
	_, err := w.file.ReadAt(p, int64(id*w.pageSize))
	return p, err
}

// tree checks the pages from id down. Unless they are nil, the keys must start with first, and stay below limit.
func (w *walker) tree(id uint64, first, limit []byte) error {
	p, err := w.read(id)
	if err != nil {
		return err
	}
	return w.node(p, first, limit)
}

func (w *walker) node(p page, first, limit []byte) error {
	elements, ok := elementsOf(p)
	for i, e := range elements {
		ok = ok && (limit == nil || bytes.Compare(e.key, limit) < 0) &&
			(i == 0 && (first == nil || bytes.Equal(e.key, first)) || i > 0 && bytes.Compare(elements[i-1].key, e.key) < 0)
	}
	if !ok {
		return fmt.Errorf("page %d is malformed", p.id())
	}
	for i, e := range elements {
		var err error
		switch {
		case p.kind() == branchPage && i+1 < len(elements):
			err = w.tree(e.child, e.key, elements[i+1].key)
		case p.kind() == branchPage:
			err = w.tree(e.child, e.key, limit)
		case e.isBucket:
			err = w.bucket(e.value)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// bucket checks a value that is a bucket. A small one has no root page, and holds its one leaf itself.
func (w *walker) bucket(value []byte) error {
	if len(value) >= bucketHeaderSize && order.Uint64(value) != 0 {
		return w.tree(order.Uint64(value), nil, nil)
	}
	if len(value) < bucketHeaderSize+headerSize {
		return errors.New("a bucket is cut short")
	}
	inline := page(value[bucketHeaderSize:])
	if inline.kind() != leafPage || inline.id() != 0 {
		return errors.New("a bucket is malformed")
	}
	return w.node(inline, nil, nil)
}

type element struct {
	key, value []byte
	child      uint64 // on a branch page
	isBucket   bool
}

// elementsOf returns the elements of a branch or a leaf, if they all lie within it.
func elementsOf(p page) (_ []element, ok bool) {
	isBranch := p.kind() == branchPage && p.count() > 0
	if !isBranch && p.kind() != leafPage || headerSize+p.count()*elementSize > len(p) {
		return nil, false
	}
	elements := make([]element, p.count())
	for i := range elements {
		rest, e := p[headerSize+i*elementSize:], &elements[i]
		field := func(n int) uint64 { return uint64(order.Uint32(rest[4*n:])) }
		flags, start, keySize, valueSize := field(0), field(1), field(2), field(3)
		if isBranch {
			flags, start, keySize, valueSize, e.child = 0, field(0), field(1), 0, order.Uint64(rest[8:])
		}
		if flags > bucketElement || keySize == 0 || start+keySize+valueSize > uint64(len(rest)) {
			return nil, false
		}
		e.key, e.value, e.isBucket = rest[start:][:keySize], rest[start+keySize:][:valueSize], flags == bucketElement
	}
	return elements, true
}

// freelist checks that the pages said to be free are not in use.
func (w *walker) freelist(id uint64) error {
	p, err := w.read(id)
	if err != nil {
		return err
	}
	ids, count := p[headerSize:], uint64(p.count())
	if count == 0xFFFF { // too many for the header
		ids, count = ids[8:], order.Uint64(ids)
	}
	if p.kind() != freelistPage || count > uint64(len(ids)/8) {
		return errors.New("its list of free pages is malformed")
	}
	for i := range count {
		if err := w.claim(order.Uint64(ids[8*i:]), 1); err != nil {
			return err
		}
	}
	return nil
}
