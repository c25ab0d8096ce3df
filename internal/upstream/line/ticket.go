package line

import "time"

// Terms are what one call asks of a line.
type Terms struct {
	NotBefore time.Time     // the end of the call's own wait; zero for a first attempt
	Latest    time.Time     // no turn after this is of use
	Deadline  time.Time     // the attempt must also be answered by this; zero if there is none
	Patience  time.Duration // the most that the line may add to the call's own wait
	Toll      Toll          // nil if the turn is free
}

// A Toll is what a retry has to pay for its turn. While the first in line cannot pay, the line waits.
type Toll interface{ Pay(now time.Time) bool }

// A Verdict is how a wait in line ended.
type Verdict int

// The ways for a wait to end.
const (
	waiting  Verdict = iota
	Go               // the turn has come, and any toll is paid
	TooSlow          // the turn would come too late
	NoToll           // the same, because tolls could not be paid
	Canceled         // the caller left
)

// An Outcome is the end of a wait in line.
type Outcome struct {
	Verdict  Verdict
	Turn     Turn
	HoldLeft time.Duration // how much longer a server's wait was holding the line
}

// A Ticket is one call's place in a line.
type Ticket struct {
	Terms
	line     *line
	number   int64
	joined   time.Time
	stride   float64 // the gap before its turn, as a share of the average
	punctual bool    // a retry that found the line empty; it goes as soon as its own wait is over

	queue *queue // where it stands; nil once it is decided
	place int

	outcome Outcome
	decided chan struct{}
}

// Wait blocks until the ticket is decided. sleep must wait for a time or until a channel is closed,
// and return false if the caller has left. The toll may have been paid whatever the outcome.
func (t *Ticket) Wait(sleep func(time.Duration, <-chan struct{}) bool) Outcome {
	for {
		left, undecided := t.check()
		if !undecided {
			return t.outcome
		}
		if !sleep(left, t.decided) {
			t.leave()
			return Outcome{Verdict: Canceled}
		}
	}
}

// check returns how much longer t can wait. If that is no time at all, it decides t.
func (t *Ticket) check() (left time.Duration, undecided bool) {
	l := t.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.queue == nil {
		return 0, false
	}
	now := time.Now()
	if left = l.limit(t).Sub(now); left > 0 {
		return left, true
	}
	if l.serve(now); t.queue != nil { // its turn may be due at this very moment
		l.decide(t, l.lastChance(t, now), now)
		l.serve(now)
	}
	return 0, false
}

func (t *Ticket) leave() {
	l := t.line
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.queue != nil {
		now := time.Now()
		l.decide(t, Canceled, now)
		l.serve(now)
	}
}

// A queue is tickets in the order that before gives. It is a [container/heap.Interface].
type queue struct {
	tickets []*Ticket
	before  func(a, b *Ticket) bool
}

func (q *queue) first() *Ticket     { return q.tickets[0] }
func (q *queue) Len() int           { return len(q.tickets) }
func (q *queue) Less(i, j int) bool { return q.before(q.tickets[i], q.tickets[j]) }

func (q *queue) Swap(i, j int) {
	q.tickets[i], q.tickets[j] = q.tickets[j], q.tickets[i]
	q.tickets[i].place, q.tickets[j].place = i, j
}

func (q *queue) Push(ticket any) {
	t := ticket.(*Ticket)
	t.queue, t.place = q, len(q.tickets)
	q.tickets = append(q.tickets, t)
}

func (q *queue) Pop() any {
	last := len(q.tickets) - 1
	t := q.tickets[last]
	t.queue, q.tickets[last], q.tickets = nil, nil, q.tickets[:last]
	return t
}
