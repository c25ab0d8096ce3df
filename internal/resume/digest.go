package resume

import (
	"bytes"
	"hash/maphash"
)

const blockSize = 1 << 10

// The seed is random, so that no server can aim for a collision.
var seed = maphash.MakeSeed()

// A digest stands for the bytes that were written to it, however they were split. The zero value has none.
// It hashes whole blocks, since a maphash.Hash takes so few bytes at a time that it would slow a fast download.
type digest struct {
	blocks uint64
	rest   []byte // less than a block
}

func (d *digest) Write(p []byte) (int, error) {
	written := len(p)
	if len(d.rest) > 0 {
		n := min(len(p), blockSize-len(d.rest))
		d.rest, p = append(d.rest, p[:n]...), p[n:]
	}
	if len(d.rest) == blockSize {
		d.addBlock(d.rest)
		d.rest = d.rest[:0]
	}
	for ; len(p) >= blockSize; p = p[blockSize:] {
		d.addBlock(p)
	}
	d.rest = append(d.rest, p...)
	return written, nil
}

// addBlock takes in the block at the start of p.
func (d *digest) addBlock(p []byte) {
	block := maphash.Comparable(seed, [blockSize]byte(p))
	d.blocks = maphash.Comparable(seed, [2]uint64{d.blocks, block})
}

func (d *digest) equals(other *digest) bool {
	return d.blocks == other.blocks && bytes.Equal(d.rest, other.rest)
}
