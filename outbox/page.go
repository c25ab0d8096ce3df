package outbox

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	urls "github.com/retry/retry/internal/origin"
	"github.com/retry/retry/internal/outboxapi"
)

// A reader blocks commits, so a page ends once it has examined so many messages, or read so many bytes.
const (
	mostExamined, mostPageBytes = 1000, 4 << 20
	usualPageSize               = 100
)

// A listQuery says which messages a page is to have.
type listQuery struct {
	buckets [][]byte
	to      *originID // nil for all
	after   ID
	limit   int
}

var bucketsOfState = map[string][][]byte{"pending": {queueBucket}, "dead": {deadBucket}, "both": {queueBucket, deadBucket}}

func parseListQuery(text string) (listQuery, error) {
	q := listQuery{buckets: bucketsOfState["both"], limit: usualPageSize}
	parameters, err := url.ParseQuery(text)
	if err != nil {
		return q, badRequest("the query is malformed")
	}
	for name, values := range parameters {
		value := strings.ToLower(strings.TrimSpace(values[0]))
		number, notNumber := strconv.ParseUint(value, 10, 64)
		switch name = strings.ToLower(name); {
		case len(values) > 1:
			return q, badRequest("a parameter is given twice")
		case name == "state" && bucketsOfState[value] != nil:
			q.buckets = bucketsOfState[value]
		case name == "after" && notNumber == nil:
			q.after = ID(number)
		case name == "limit" && notNumber == nil && number >= 1 && number <= mostExamined:
			q.limit = int(number)
		case name == "origin":
			u, err := urls.Parse(value)
			if err != nil {
				return q, badRequest(err.Error())
			}
			q.to = new(originOf(u))
		default:
			return q, badRequest("bad parameter " + strconv.Quote(name) + ": give state=pending|dead|both, origin=https://host, after=ID or limit=1 to 1000")
		}
	}
	return q, nil
}

// page returns the messages that a query asks for, in the order of their IDs.
func (o *Outbox) page(query string) (outboxapi.Page, error) {
	page := outboxapi.Page{Messages: []outboxapi.Summary{}}
	q, err := parseListQuery(query)
	if err != nil {
		return page, err
	}
	err = o.file.view(func(s *store) error {
		examined, read := 0, 0
		for id := s.firstAfter(q.after, q.buckets...); id != 0; id = s.firstAfter(id, q.buckets...) {
			examined++
			if examined > mostExamined || read > mostPageBytes || len(page.Messages) == q.limit {
				page.Next = uint64(id - 1)
				break
			}
			if st, _ := s.state(id); q.to == nil || st.to == *q.to {
				m, damage := s.message(id)
				page.Messages, read = append(page.Messages, summaryOf(m, damage != nil)), read+len(s.record(id))
			}
		}
		return nil
	})
	return page, err
}

// afterOrigin matches all that follows the origin, in a URL or in an error's text as earlier releases stored it.
// A webhook's secret is often in its path.
var afterOrigin = regexp.MustCompile(`(?s)(://[^/?#]*)[/?#].*|[?#].*`)

func summaryOf(m Message, damaged bool) outboxapi.Summary {
	s := outboxapi.Summary{
		ID: uint64(m.ID), State: "pending", Enqueued: m.Enqueued, Due: m.Due, Attempts: m.Attempts, Damaged: damaged,
		LastStatus: m.LastStatus, LastError: afterOrigin.ReplaceAllString(m.LastError, "$1"),
		Method: m.Method, URL: afterOrigin.ReplaceAllString(m.URL, "$1"),
	}
	if m.Reason != 0 {
		s.State = m.Reason.String()
	}
	return s
}

func detailsOf(m Message) outboxapi.Details {
	d := outboxapi.Details{Summary: summaryOf(m, false), Host: m.Host, Header: m.Header, Body: string(m.Body), LastBody: m.LastBody}
	d.URL = m.URL
	if !utf8.Valid(m.Body) {
		d.Body, d.BinaryBody = "", m.Body
	}
	return d
}
