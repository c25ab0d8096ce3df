package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/retry/retry/outbox"
)

// A report is what a command prints: as a table of its rows, or as the JSON of its fields.
type report interface{ rows() [][]string }

func write(w io.Writer, r report, asJSON bool) error {
	if asJSON {
		text, err := json.MarshalIndent(r, "", "  ")
		if err == nil {
			_, err = fmt.Fprintln(w, printableJSON(string(text)))
		}
		return err
	}
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	for _, row := range r.rows() {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return table.Flush()
}

// printable writes as escapes whatever a terminal could take for a command, or would not show.
func printable(text string) string {
	quoted := strconv.Quote(text)
	return strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
}

// printableJSON does that for what package json leaves as it is, such as DEL and the C1 controls.
func printableJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || unicode.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

func clock(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.Format(time.RFC3339)
}

type counts struct {
	Pending int       `json:"pending"`
	Dead    int       `json:"dead"`
	Bytes   int64     `json:"bytes"`
	Oldest  time.Time `json:"oldest,omitzero"`
}

func (c counts) rows() [][]string {
	return [][]string{{"pending", strconv.Itoa(c.Pending)}, {"dead", strconv.Itoa(c.Dead)}, {"bytes", strconv.FormatInt(c.Bytes, 10)}, {"oldest", clock(c.Oldest)}}
}

type summary struct {
	ID         outbox.ID `json:"id"`
	State      string    `json:"state"` // "pending", or the reason for a dead letter
	Enqueued   time.Time `json:"enqueued"`
	Due        time.Time `json:"due,omitzero"`
	Attempts   int       `json:"attempts"`
	LastStatus int       `json:"last_status,omitzero"`
	LastError  string    `json:"last_error,omitzero"`
	Method     string    `json:"method"`
	URL        string    `json:"url"`
}

// summaryOf leaves out the URL's query, which may hold a secret.
func summaryOf(m outbox.Message) summary {
	s := summary{m.ID, "pending", m.Enqueued, m.Due, m.Attempts, m.LastStatus, m.LastError, m.Method, ""}
	if s.URL, _, _ = strings.Cut(m.URL, "?"); m.Reason != 0 {
		s.State = m.Reason.String()
	}
	return s
}

func (s summary) lastFailure() string {
	if s.LastStatus != 0 {
		return strconv.Itoa(s.LastStatus)
	}
	return cmp.Or(s.LastError, "-")
}

type summaries []summary

func (all summaries) rows() [][]string {
	rows := [][]string{{"ID", "STATE", "ENQUEUED", "ATTEMPTS", "REQUEST", "LAST FAILURE"}}
	for _, s := range all {
		rows = append(rows, []string{fmt.Sprint(s.ID), s.State, clock(s.Enqueued), strconv.Itoa(s.Attempts), s.Method + " " + s.URL, s.lastFailure()})
	}
	return rows
}

type details struct {
	summary
	Host       string      `json:"host"`
	Header     http.Header `json:"header"`
	Body       string      `json:"body,omitzero"`
	BinaryBody []byte      `json:"body_base64,omitzero"` // in place of Body, if that is not UTF-8
	LastBody   string      `json:"last_body,omitzero"`
}

func detailsOf(m outbox.Message) details {
	d := details{summary: summaryOf(m), Host: m.Host, Header: m.Header, Body: string(m.Body), LastBody: m.LastBody}
	if d.URL = m.URL; !utf8.Valid(m.Body) {
		d.Body, d.BinaryBody = "", m.Body
	}
	return d
}

func (d details) rows() [][]string {
	rows := [][]string{
		{"id", fmt.Sprint(d.ID)}, {"state", d.State}, {"enqueued", clock(d.Enqueued)}, {"due", clock(d.Due)},
		{"attempts", strconv.Itoa(d.Attempts)}, {"last failure", d.lastFailure()}, {"its answer", cmp.Or(d.LastBody, "-")},
		{"request", d.Method + " " + d.URL}, {"host", d.Host},
	}
	for _, name := range slices.Sorted(maps.Keys(d.Header)) {
		for _, value := range d.Header[name] {
			rows = append(rows, []string{"header", name + ": " + value})
		}
	}
	return append(rows, []string{"body", d.Body + string(d.BinaryBody)})
}

type changes struct {
	Did string      `json:"did"`
	IDs []outbox.ID `json:"ids"`
}

func (c changes) rows() [][]string { return [][]string{{c.Did, strconv.Itoa(len(c.IDs))}} }

type compaction struct {
	Before int64 `json:"bytes_before"`
	After  int64 `json:"bytes_after"`
}

func (c compaction) rows() [][]string {
	return [][]string{{"bytes before", strconv.FormatInt(c.Before, 10)}, {"bytes after", strconv.FormatInt(c.After, 10)}}
}
