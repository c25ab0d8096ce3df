package replay

import "sync"

const blockSize = 16 << 10

type block [blockSize]byte

// spareBlocks come from finished streams. Touching fresh memory would show in the time of a fast upload.
var spareBlocks = sync.Pool{New: func() any { return new(block) }}

// blocks holds the start of a stream. Unlike a slice, it grows without copying and never has more
// than one block to spare.
type blocks struct {
	list []*block
	size int // the bytes that are filled
}

// room returns space for up to n more bytes. Whoever fills it adds to size.
func (b *blocks) room(n int) []byte {
	if b.size == len(b.list)*blockSize {
		b.list = append(b.list, spareBlocks.Get().(*block))
	}
	free := b.list[len(b.list)-1][b.size%blockSize:]
	return free[:min(n, len(free))]
}

// copyTo copies some of the bytes from off, which is below size, and returns how many.
func (b *blocks) copyTo(p []byte, off int) int {
	return copy(p[:min(len(p), b.size-off)], b.list[off/blockSize][off%blockSize:])
}

// recycle gives the blocks away. They must not be used again.
func (b *blocks) recycle() {
	for _, each := range b.list {
		spareBlocks.Put(each)
	}
}
