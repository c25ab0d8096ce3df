package outbox

import (
	"cmp"
	"slices"
	"time"
)

// An entry is what the schedule keeps in memory of a pending message.
type entry struct {
	id       ID
	enqueued time.Time
	agePlace int

	setback *setback // nil until an attempt has failed
}

// A setback is how a message's last attempt went wrong.
type setback struct {
	wait       wait
	firm       bool
	unanswered bool  // an attempt may have been cut short by a crash
	failed     bool  // transiently, so that no later message may pass it
	job        int64 // the number of that attempt's job

	refusedSince time.Time // zero unless it was refused
	refusedAfter int64     // how many jobs had begun by then
	refusedAlone bool      // it has been refused again after the origin accepted another
}

func (e *entry) refused() bool { return e.setback != nil && !e.setback.refusedSince.IsZero() }

// A chain is the pending messages that have one origin and one key. They go in the order of their
// IDs, one at a time. The exception is that refused ones may be passed.
type chain struct {
	key     orderKey
	entries []*entry
	busy    bool // one has a job

	passing bool // the first has been refused for so long that later ones are tried
	held    int  // so many at the front are known to be refused
	passes  int  // attempts made while passing
	culled  int  // refused messages that have died; each shortens the patience with the next

	rejections int           // and refusals, since the last delivery
	pause      wait          // between its messages
	yield      time.Duration // the last Retry-After that it got, until it has a delivery

	// The lane ranks its chains by these.
	due, deadline                       time.Time
	readyPlace, yieldPlace, expiryPlace int
}

func (c *chain) find(id ID) (i int, found bool) {
	return slices.BinarySearchFunc(c.entries, id, func(e *entry, id ID) int { return cmp.Compare(e.id, id) })
}

func (c *chain) insert(e *entry) {
	i, _ := c.find(e.id)
	c.entries, c.held = slices.Insert(c.entries, i, e), min(c.held, i)
}

func (c *chain) removeAt(i int) {
	if i == 0 {
		c.entries[0], c.entries = nil, c.entries[1:]
	} else {
		c.entries = slices.Delete(c.entries, i, i+1)
	}
	if i < c.held {
		c.held--
	}
}

// heldSince returns when the first message was first refused, or zero if it is not refused.
func (c *chain) heldSince() time.Time {
	if len(c.entries) == 0 || !c.entries[0].refused() {
		return time.Time{}
	}
	return c.entries[0].setback.refusedSince
}

// current returns the message to try next. While passing, that is the first that has not been refused,
// and if all have, each in turn.
func (c *chain) current() *entry {
	if !c.passing {
		return c.entries[0]
	}
	for c.held < len(c.entries) && c.entries[c.held].refused() {
		c.held++
	}
	if c.held < len(c.entries) {
		return c.entries[c.held]
	}
	return c.entries[c.passes%len(c.entries)]
}
