package outbox

import (
	"net/http"
	"strconv"
	"time"
)

// An ID names a message within its file. IDs rise from 1, and are never reused.
type ID uint64

// A Message is a stored request, with its counts and times. Changing it changes nothing stored.
type Message struct {
	ID     ID
	Method string
	URL    string
	Host   string // as in [http.Request]
	Header http.Header
	Body   []byte

	Enqueued time.Time // or last requeued; the TTL counts from here
	Due      time.Time // when its wait ends; zero if it waits only for its turn
	Attempts int       // those that counted

	LastStatus int    // of the last failure, if that was a response
	LastError  string // the kind of the last failure, if that was an error; [Event] has the error itself
	Reason     Reason // zero unless it is a dead letter
	LastBody   string // the first 512 bytes of the last failure's response, unless that was a redirect, 401, 407 or 511
}

// Stats are the counts of an [Outbox] at one moment.
type Stats struct {
	Pending, Dead int
	Bytes         int64     // of all messages, dead letters included, as [WithMaxBytes] counts them
	Oldest        time.Time // when the oldest pending message was enqueued; zero if there is none
}

// A Reason is why a message became a dead letter.
type Reason int

// These numbers are stored in files.
const (
	Rejected     Reason = 1 // the server gave a status that a retry would not change, or kept denying it while accepting others
	AttemptsUsed Reason = 2 // see [WithMaxAttempts]
	Expired      Reason = 3 // see [WithTTL]
	Unreadable   Reason = 4 // its records are damaged, so its fields may be empty
)

// String returns the reason in lower-case words, such as "attempts used".
func (r Reason) String() string {
	if r < Rejected || r > Unreadable {
		return "Reason(" + strconv.Itoa(int(r)) + ")"
	}
	return [...]string{"rejected", "attempts used", "expired", "unreadable"}[r-Rejected]
}

// An Event tells an observer of an attempt's end, or of a message that died without one. The outcome
// is already on disk. The message was Delivered, or has a Reason, or else will be tried again when Due.
type Event struct {
	Message   Message
	Delivered bool
	Response  *http.Response // if there was one; its body can be read until the observer returns
	Err       error          // if the attempt failed without one
}
