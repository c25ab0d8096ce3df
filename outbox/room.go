package outbox

// Removing a message takes space too, since bbolt writes new pages before it frees the old. So a
// message is stored only if this much is left in the file afterwards, and a full disk can still drain.
const spareRoom = 128 << 10

// room keeps space at the end of the file, by writing zeros there.
type room struct {
	db  database
	end int64 // the disk has space for the file up to here
}

// ensure makes sure that n more bytes fit, with spareRoom left. used is how far bbolt's pages reach.
// It must be called within a write transaction.
func (r *room) ensure(n, used int64) error {
	stats := r.db.Stats()
	free := int64(stats.FreePageN+stats.PendingPageN) * int64(r.db.Info().PageSize)
	r.end = max(r.end, used)
	needed := used + n + spareRoom - free
	if r.end >= needed {
		return nil
	}
	var err error
	for zeros := make([]byte, spareRoom); err == nil && r.end < needed+spareRoom; {
		var written int
		written, err = r.db.raw.WriteAt(zeros, r.end)
		r.end += int64(written)
	}
	if r.end < needed {
		return err
	}
	return r.db.raw.Sync()
}
