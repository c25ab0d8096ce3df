package outbox

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"maps"
	"net/http"
	"slices"
	"time"
)

// This file and state.go are the records of the format, which docs/outbox-format.md describes. Files in
// it must open in every later release, so a change here needs a new version and a migration.
const formatVersion = 2

var errDamaged = errors.New("its record is damaged")

// Every record ends in a checksum, since bbolt keeps none of its values.
const sumSize = crc32.Size

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func seal(b []byte) []byte { return binary.BigEndian.AppendUint32(b, crc32.Checksum(b, castagnoli)) }

func appendInts(b []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		b = binary.AppendVarint(b, n)
	}
	return b
}

func appendStrings(b []byte, texts ...string) []byte {
	for _, s := range texts {
		b = append(appendInts(b, int64(len(s))), s...)
	}
	return b
}

// A decoder reads a record's fields in turn. After its first error it gives zero values.
type decoder struct {
	rest []byte
	err  error
}

func unseal(record []byte) *decoder {
	end := len(record) - sumSize
	if end < 0 || crc32.Checksum(record[:end], castagnoli) != binary.BigEndian.Uint32(record[end:]) {
		return &decoder{err: errDamaged}
	}
	return &decoder{rest: record[:end]}
}

func (d *decoder) int() int64 {
	n, size := binary.Varint(d.rest)
	if size <= 0 {
		*d = decoder{err: errDamaged}
		return 0
	}
	d.rest = d.rest[size:]
	return n
}

// count reads a number of things that take at least a byte each.
func (d *decoder) count() int {
	n := d.int()
	if n < 0 || n > int64(len(d.rest)) {
		*d = decoder{err: errDamaged}
		return 0
	}
	return int(n)
}

func (d *decoder) string() string {
	n := d.count()
	s := string(d.rest[:n])
	d.rest = d.rest[n:]
	return s
}

func (d *decoder) bool() bool { return d.int() != 0 }

func (d *decoder) time() time.Time {
	if n := d.int(); n != 0 {
		return time.Unix(0, n)
	}
	return time.Time{}
}

func (d *decoder) hash() (sum [16]byte) {
	copy(sum[:], d.string())
	return sum
}

func (d *decoder) wait() wait { return wait{d.time(), time.Duration(d.int())} }

func boolInt(b bool) int64 {
	if b {
		return 1
	}
	return 0
}

func timeInt(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// encodeHead starts a request's record. The body and the seal follow.
func encodeHead(m Message) []byte {
	b := appendInts(appendStrings(make([]byte, 0, 256), m.Method, m.URL, m.Host), int64(len(m.Header)))
	for _, name := range slices.Sorted(maps.Keys(m.Header)) {
		b = appendStrings(appendInts(appendStrings(b, name), int64(len(m.Header[name]))), m.Header[name]...)
	}
	return b
}

func decodeRequest(record []byte) (Message, error) {
	d := unseal(record)
	m := Message{Method: d.string(), URL: d.string(), Host: d.string(), Header: http.Header{}}
	for names := d.count(); names > 0 && d.err == nil; names-- {
		name := d.string()
		m.Header[name] = nil
		for values := d.count(); values > 0 && d.err == nil; values-- {
			m.Header[name] = append(m.Header[name], d.string())
		}
	}
	if d.err != nil {
		return Message{}, d.err
	}
	m.Body = bytes.Clone(d.rest)
	return m, nil
}
