package retry

import (
	"errors"
	"net/http"
	"strconv"
	"strings"
)

// A Decision is what a Transport made of an attempt. The zero value is invalid.
type Decision int

// All but Retrying and Resuming end the call.
const (
	Done          Decision = iota + 1 // a response that needs no retry, whatever its status
	Retrying                          // a transient failure, and another attempt is planned
	Resuming                          // a download broke off, and the rest will be asked for
	Final                             // an error that a retry would not mend
	NotIdempotent                     // sending the request again might do its work twice
	NotReplayable                     // the request's body cannot be read again
	AttemptsUsed                      // the attempts, or the schedule's delays, are used up
	WaitTooLong                       // the next wait would pass a deadline or a limit
	OverBudget                        // the attempts or the time ran out after the Budget held a retry back
	Canceled                          // the caller's context ended
	CircuitOpen                       // the origin is down; see WithBreaker
)

var decisionNames = [...]string{
	"done", "retrying", "resuming", "final", "not idempotent", "not replayable",
	"attempts used", "wait too long", "over budget", "canceled", "circuit open",
}

// String returns the decision in lower-case words, such as "over budget".
func (d Decision) String() string {
	if d < Done || d > CircuitOpen {
		return "Decision(" + strconv.Itoa(int(d)) + ")"
	}
	return decisionNames[d-Done]
}

// Outcome tells why a call ended as it did, given what RoundTrip or an [http.Client] returned.
func Outcome(resp *http.Response, err error) Decision {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Decision
	}
	switch {
	case err != nil && strings.HasSuffix(err.Error(), "(Client.Timeout exceeded while awaiting headers)"):
		return Canceled // http.Client keeps only the text of the error that its Timeout caused
	case err != nil, resp == nil:
		return Final
	case resp.Request == nil:
		return Done
	}
	return max(markOf(resp.Request.Context()).decision, Done)
}
