package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/retry/retry/internal/idemkey"
	"github.com/retry/retry/internal/outboxapi"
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
	buffered := bufio.NewWriter(w)
	table := tabwriter.NewWriter(buffered, 0, 0, 2, ' ', 0)
	for _, row := range r.rows() {
		for i, cell := range row {
			row[i] = printable(cell)
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	return errors.Join(table.Flush(), buffered.Flush())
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
	return t.Local().Format(time.RFC3339)
}

type counts outboxapi.Stats

func (c counts) rows() [][]string {
	return [][]string{{"pending", strconv.Itoa(c.Pending)}, {"dead", strconv.Itoa(c.Dead)}, {"bytes", strconv.FormatInt(c.Bytes, 10)}, {"oldest", clock(c.Oldest)}}
}

func lastFailure(s outboxapi.Summary) string {
	if s.LastStatus != 0 {
		return strconv.Itoa(s.LastStatus)
	}
	return cmp.Or(s.LastError, "-")
}

// shortened cuts a cell that would widen every row of a list.
func shortened(text string) string {
	const widest = 100
	if utf8.RuneCountInString(text) <= widest {
		return text
	}
	return fmt.Sprintf("%.*s...", widest, text)
}

type summaries []outboxapi.Summary

func (all summaries) rows() [][]string {
	rows := [][]string{{"ID", "STATE", "ENQUEUED", "ATTEMPTS", "REQUEST", "LAST FAILURE"}}
	for _, s := range all {
		rows = append(rows, []string{fmt.Sprint(s.ID), s.State, clock(s.Enqueued), strconv.Itoa(s.Attempts), shortened(s.Method + " " + s.URL), shortened(lastFailure(s))})
	}
	return rows
}

type details outboxapi.Details

var secretHeader = regexp.MustCompile(`(?i)key|token|secret|password`)

// masked returns d without the values of headers whose names suggest a credential, also where the answer quotes them.
func (d details) masked() details {
	const mask = "[hidden]"
	d.Header = d.Header.Clone()
	for name, values := range d.Header {
		if !secretHeader.MatchString(name) || idemkey.IsName(name) {
			continue
		}
		for i, value := range values {
			if value != "" {
				d.LastBody = strings.ReplaceAll(d.LastBody, value, mask)
			}
			values[i] = mask
		}
	}
	return d
}

func (d details) rows() [][]string {
	rows := [][]string{
		{"id", fmt.Sprint(d.ID)}, {"state", d.State}, {"enqueued", clock(d.Enqueued)}, {"due", clock(d.Due)},
		{"attempts", strconv.Itoa(d.Attempts)}, {"last failure", lastFailure(d.Summary)}, {"its answer", cmp.Or(d.LastBody, "-")},
		{"request", d.Method + " " + d.URL}, {"host", d.Host},
	}
	for _, name := range slices.Sorted(maps.Keys(d.Header)) {
		for _, value := range d.Header[name] {
			rows = append(rows, []string{"header", name + ": " + value})
		}
	}
	return append(rows, []string{"body", d.Body + string(d.BinaryBody)})
}

type changed outboxapi.Changes

func (c changed) rows() [][]string { return [][]string{{c.Did, strconv.Itoa(len(c.IDs))}} }

type compaction struct {
	Before int64 `json:"bytes_before"`
	After  int64 `json:"bytes_after"`
}

func (c compaction) rows() [][]string {
	return [][]string{{"bytes before", strconv.FormatInt(c.Before, 10)}, {"bytes after", strconv.FormatInt(c.After, 10)}}
}
