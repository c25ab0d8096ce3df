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

// This file is format version 1, which docs/outbox-format.md describes. Files in it must open in
// every later release, so a change here needs a new version and a migration.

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

func (d *decoder) time() time.Time { return time.Unix(0, d.int()) }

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

// A message's state is stored apart from its request, so that an attempt does not rewrite the body.
func encodeState(m Message) []byte {
	return seal(appendStrings(appendInts(nil, m.Enqueued.UnixNano(), int64(m.Attempts), int64(m.Reason), int64(m.LastStatus)), m.LastError))
}

// withState returns m with the state in record. If that is damaged, Enqueued is zero.
func (m Message) withState(record []byte) Message {
	d, with := unseal(record), m
	with.Enqueued, with.Attempts, with.Reason = d.time(), int(d.int()), Reason(d.int())
	with.LastStatus, with.LastError = int(d.int()), d.string()
	if d.err != nil {
		return m
	}
	return with
}

// A hold is a wait of one origin. It is kept as a start and a length, not as an end, so that a clock
// that jumps back cannot make it longer.
type hold struct {
	start   time.Time
	length  time.Duration
	message ID  // the one that backs off, or 0 if a server's Retry-After holds them all
	offline int // attempts in a row that did not count
}

func encodeHold(h hold) []byte {
	return seal(appendInts(nil, h.start.UnixNano(), int64(h.length), int64(h.message), int64(h.offline)))
}

// decodeHold gives no hold for a record that is missing or damaged.
func decodeHold(record []byte) hold {
	d := unseal(record)
	if h := (hold{d.time(), time.Duration(d.int()), ID(d.int()), int(d.int())}); d.err == nil {
		return h
	}
	return hold{}
}

// due returns when h ends for a message, or zero if it does not hold that one.
func (h hold) due(id ID) time.Time {
	if h.length <= 0 || h.message != 0 && h.message != id {
		return time.Time{}
	}
	return h.start.Add(h.length)
}
