package upstream

import "time"

// never stands for a length of time that has no limit.
const never = 100 * 365 * 24 * time.Hour

// Never stands for a moment that does not come, such as the deadline of a call that has none.
var Never = time.Unix(1<<40, 0)

// A Kind says why an attempt is wanted.
type Kind uint8

// The kinds of attempt.
const (
	First Kind = iota
	Retry      // after a failure; it pays the budget
	Copy       // of an attempt that is slow; it waits in no quota's queue
)

// A Plan says when an attempt may go, and when its call gives up waiting. It is a value, which [Route.Wait] carries out.
// The zero Plan will do for a first attempt, unless the Scheduler [Scheduler.HoldsFirstAttempts].
type Plan struct {
	Kind Kind
	Made time.Time // calls that wait for a turn go in this order

	NotBefore time.Time
	Cause     string // of the wait until NotBefore, in words for a log

	// The call's time is up at GiveUp. After that, a queue keeps it only while that queue makes progress.
	// The budget's does so until GiveUpAtLast.
	GiveUp, GiveUpAtLast time.Time

	// These limit every wait; see LatestStart.
	Deadline, MaxElapsed time.Time
	LeastRoom, MostRoom  time.Duration

	LongestPause time.Duration // the most that a server may ask the call to wait
	OnlyAttempt  bool          // the call may make no other, and so would not outlast a blip
}

// LatestStart returns the last moment at which the attempt may be sent. That leaves room for its answer before
// the deadline: as much as the origin's answers take, within the plan's bounds.
func (p *Plan) LatestStart(answerTime time.Duration) time.Time {
	room := max(p.LeastRoom, min(answerTime, p.MostRoom))
	return Earlier(p.Deadline.Add(-room), p.MaxElapsed)
}

// Earlier returns the earlier of two times.
func Earlier(a, b time.Time) time.Time {
	if a.Before(b) {
		return a
	}
	return b
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
