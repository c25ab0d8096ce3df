package main

import (
	"errors"
	"fmt"
	"iter"
	"os"
	"strconv"
	"strings"

	"github.com/retry/retry/outbox"
)

// A command works on an open outbox. It may return a report of what it did before an error.
type command func(*outbox.Outbox) (report, error)

func execute(name, path string, args []string) (report, error) {
	if name == "compact" && len(args) == 0 {
		return compact(path)
	}
	do, err := commandFor(name, args)
	if err != nil {
		return nil, err
	}
	if _, err := sizeOf(path); err != nil { // or Open would create it
		return nil, err
	}
	box, err := outbox.Open(path, nil)
	if err != nil {
		return nil, err
	}
	result, err := do(box)
	return result, errors.Join(err, box.Close())
}

func commandFor(name string, args []string) (command, error) {
	which := strings.ToLower(strings.Join(args, " "))
	switch {
	case name == "stats" && len(args) == 0:
		return stats, nil
	case name == "list" && (which == "" || which == "pending" || which == "dead"):
		return func(box *outbox.Outbox) (report, error) { return list(box, which) }, nil
	case name == "show" && len(args) == 1:
		ids, err := parseIDs(args)
		return func(box *outbox.Outbox) (report, error) { return show(box, ids[0]) }, err
	case name == "requeue" && len(args) > 0:
		return change("requeued", (*outbox.Outbox).Requeue, which)
	case name == "delete" && len(args) > 0:
		return change("deleted", (*outbox.Outbox).Delete, which)
	}
	return nil, usageError(fmt.Sprintf("no command is %q with those arguments", name))
}

func parseIDs(words []string) (ids []outbox.ID, _ error) {
	for _, word := range words {
		id, err := strconv.ParseUint(strings.TrimSpace(word), 10, 64)
		if err != nil {
			return nil, usageError(fmt.Sprintf("%q is not an ID", word))
		}
		ids = append(ids, outbox.ID(id))
	}
	return ids, nil
}

func sizeOf(path string) (int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

func compact(path string) (report, error) {
	before, err := sizeOf(path)
	if err == nil {
		err = outbox.Compact(path)
	}
	if err != nil {
		return nil, err
	}
	after, err := sizeOf(path)
	return compaction{before, after}, err
}

func stats(box *outbox.Outbox) (report, error) {
	s, err := box.Stats()
	return counts(s), err
}

func list(box *outbox.Outbox, which string) (report, error) {
	var lists []iter.Seq2[outbox.Message, error]
	if which != "dead" {
		lists = append(lists, box.Pending())
	}
	if which != "pending" {
		lists = append(lists, box.Dead())
	}
	all, errs := summaries{}, []error(nil)
	for _, messages := range lists {
		for m, err := range messages {
			if errs = append(errs, err); m.ID != 0 {
				all = append(all, summaryOf(m))
			}
		}
	}
	return all, errors.Join(errs...)
}

func show(box *outbox.Outbox, id outbox.ID) (report, error) {
	m, err := box.Get(id)
	if err != nil {
		return nil, err
	}
	return detailsOf(m), nil
}

// change returns a command that applies edit to the messages named by which. It goes on past those that fail.
func change(did string, edit func(*outbox.Outbox, outbox.ID) error, which string) (command, error) {
	var ids []outbox.ID
	if which != "dead" {
		var err error
		if ids, err = parseIDs(strings.Fields(strings.ReplaceAll(which, ",", " "))); err != nil {
			return nil, err
		}
	}
	return func(box *outbox.Outbox) (report, error) {
		if which == "dead" {
			for m, err := range box.Dead() {
				if err != nil {
					return nil, err
				}
				ids = append(ids, m.ID)
			}
		}
		done, errs := changes{Did: did, IDs: []outbox.ID{}}, []error(nil)
		for _, id := range ids {
			if err := edit(box, id); err != nil {
				errs = append(errs, err)
			} else {
				done.IDs = append(done.IDs, id)
			}
		}
		return done, errors.Join(errs...)
	}, nil
}
