package origin

// A Result is what one attempt showed of its origin's health.
type Result int

// The results of an attempt.
const (
	Abandoned   Result = iota // nothing: it was canceled, or failed for a reason of its own
	Served                    // a response that needs no retry
	Throttled                 // a response that means "slower"
	Failed                    // a response that is a transient failure
	Dropped                   // a transient error
	Unreachable               // a failure to connect
	TimedOut                  // no response within its deadline or timeout
)

// Answered reports whether the origin sent a response.
func (r Result) Answered() bool { return r == Served || r == Throttled || r == Failed }
