package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"

	"github.com/retry/retry/internal/outboxapi"
	"github.com/retry/retry/outbox"
)

// A command works on an outbox. It may return a report of what it did before an error.
type command func(*client) (report, error)

// execute runs the command called name.
func execute(name, target string, args []string) (report, error) {
	if name == "compact" && len(args) == 0 {
		return compact(target)
	}
	do, err := commandFor(name, strings.Fields(strings.ToLower(strings.ReplaceAll(strings.Join(args, " "), ",", " "))))
	if err != nil {
		return nil, err
	}
	var c *client
	if isURL(target) {
		c, err = connect(target)
	} else {
		c, err = open(target, changes[name].did == "")
	}
	if err != nil {
		return nil, err
	}
	result, err := do(c)
	return result, errors.Join(err, c.close())
}

func commandFor(name string, args []string) (command, error) {
	which, edit := strings.Join(args, " "), changes[name]
	switch {
	case name == "list" && (which == "pending" || which == "dead"):
		return func(c *client) (report, error) { return list(c, which) }, nil
	case name == "list" && (which == "" || which == "both"):
		return func(c *client) (report, error) { return list(c, "pending", "dead") }, nil
	case (name == "requeue" || name == "delete") && which == "dead":
		return edit.applyToDead, nil
	case name == "stats" && len(args) == 0:
		return func(c *client) (report, error) {
			return reportOf(call[counts](c, http.MethodGet, "stats", nil))
		}, nil
	case name == "show" && len(args) == 1:
		ids, err := parseIDs(args)
		return func(c *client) (report, error) {
			message, err := call[details](c, http.MethodGet, fmt.Sprint("messages/", ids[0]), nil)
			return reportOf(message.masked(), err)
		}, err
	case edit.did != "" && len(args) > 0:
		ids, err := parseIDs(args)
		return func(c *client) (report, error) { return edit.apply(c, ids) }, err
	}
	return nil, usageError(fmt.Sprintf("no command is %q with those arguments", name))
}

// reportOf returns no report if there is an error.
func reportOf(r report, err error) (report, error) {
	if err != nil {
		return nil, err
	}
	return r, nil
}

func parseIDs(words []string) (ids []uint64, _ error) {
	for _, word := range words {
		id, err := strconv.ParseUint(word, 10, 64)
		if err != nil {
			return nil, usageError(fmt.Sprintf("%q is not an ID", word))
		}
		ids = append(ids, id)
	}
	return ids, nil
}

func compact(path string) (report, error) {
	if isURL(path) {
		return nil, usageError("compact needs a file that no program has open")
	}
	before, err := os.Stat(path)
	if err == nil {
		err = outbox.Compact(path)
	}
	if err != nil {
		return nil, err
	}
	after, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	return compaction{before.Size(), after.Size()}, nil
}

// fetchAll reads every page of the messages in each state.
func fetchAll(c *client, states ...string) (summaries, error) {
	all := summaries{}
	for _, state := range states {
		query := url.Values{"state": {state}, "limit": {"1000"}}
		for more := true; more; {
			page, err := call[outboxapi.Page](c, http.MethodGet, "messages", query)
			if err != nil {
				return nil, err
			}
			all, more = append(all, page.Messages...), page.Next != 0
			query.Set("after", fmt.Sprint(page.Next))
		}
	}
	return all, nil
}

func list(c *client, states ...string) (report, error) {
	all, err := fetchAll(c, states...)
	if err != nil {
		return nil, err
	}
	for _, m := range all {
		if m.Damaged {
			err = errors.Join(err, fmt.Errorf("message %d: its record is damaged", m.ID))
		}
	}
	return all, err
}

// A change is a command that edits messages one by one.
type change struct{ did, method, suffix string }

var changes = map[string]change{
	"requeue": {"requeued", http.MethodPost, "/requeue"},
	"retry":   {"retried", http.MethodPost, "/retry"},
	"delete":  {"deleted", http.MethodDelete, ""},
}

func (edit change) applyToDead(c *client) (report, error) {
	all, err := fetchAll(c, "dead")
	if err != nil {
		return nil, err
	}
	var ids []uint64
	for _, m := range all {
		ids = append(ids, m.ID)
	}
	return edit.apply(c, ids)
}

// apply goes on past a message that cannot be changed, but stops at any other failure.
func (edit change) apply(c *client, ids []uint64) (report, error) {
	done, errs := changed{Did: edit.did, IDs: []uint64{}}, []error(nil)
	for _, id := range ids {
		answer, err := call[changed](c, edit.method, fmt.Sprint("messages/", id, edit.suffix), nil)
		done.IDs, errs = append(done.IDs, answer.IDs...), append(errs, err)
		if _, goOn := errors.AsType[messageError](err); err != nil && !goOn {
			break
		}
	}
	return done, errors.Join(errs...)
}
