package boltcheck

import (
	"errors"
	"hash/fnv"
	"io"
	"math"
	"os"
)

// After its header, a meta page has a magic number, a version, the page size and flags, in 4 bytes each.
// Then come the root bucket's page and sequence, the freelist's page, the number of pages, the number of
// the commit, and a checksum of all those, in 8 bytes each.
const (
	magic, version = 0xED0CDAED, 2
	metaSize       = 64
	noFreelist     = math.MaxUint64
)

type meta struct {
	root, freelist, pages, commit uint64
	valid                         bool
}

func checksum(fields []byte) uint64 {
	hash := fnv.New64a()
	_, _ = hash.Write(fields[:metaSize-8])
	return hash.Sum64()
}

func readMeta(file io.ReaderAt, pageOffset int) meta {
	b := make([]byte, metaSize)
	_, err := file.ReadAt(b, int64(pageOffset+headerSize))
	return meta{
		root: order.Uint64(b[16:]), freelist: order.Uint64(b[32:]), pages: order.Uint64(b[40:]), commit: order.Uint64(b[48:]),
		valid: err == nil && order.Uint32(b) == magic && order.Uint32(b[4:]) == version && order.Uint64(b[56:]) == checksum(b),
	}
}

// newestMeta returns the meta page that bbolt will use, and whether the other may have been newer.
func newestMeta(file io.ReaderAt, pageSize int) (_ meta, otherLost bool, _ error) {
	m, other := readMeta(file, 0), readMeta(file, pageSize)
	if !m.valid || other.valid && other.commit > m.commit {
		m, other = other, m
	}
	if !m.valid {
		return m, false, errors.New("both its meta pages are damaged")
	}
	return m, !other.valid && other.commit != m.commit-1, nil
}

// Unfinished reports whether content is what a full disk or a power cut can leave of a new file: the
// four pages that bbolt starts with, with some of them missing or zero. Such a file holds nothing.
func Unfinished(content []byte) bool {
	blank := blankFile(os.Getpagesize())
	for i, b := range content {
		if b != 0 && (i >= len(blank) || b != blank[i]) {
			return false
		}
	}
	return true
}

func blankFile(pageSize int) []byte {
	file := make([]byte, 4*pageSize)
	for id, kind := range []uint16{metaPage, metaPage, freelistPage, leafPage} {
		p := file[id*pageSize:]
		order.PutUint64(p, uint64(id))
		order.PutUint16(p[8:], kind)
		if kind != metaPage {
			continue
		}
		fields := p[headerSize:]
		for i, n := range []uint32{magic, version, uint32(pageSize)} {
			order.PutUint32(fields[4*i:], n)
		}
		for i, n := range []uint64{3, 0, 2, 4, uint64(id)} {
			order.PutUint64(fields[16+8*i:], n)
		}
		order.PutUint64(fields[metaSize-8:], checksum(fields))
	}
	return file
}
