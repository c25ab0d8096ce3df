// Outbox shows and changes an outbox: a file that no program has open, or the URL of an outbox.Handler.
// Run it with -h for its usage.
//
// It never sends a message. A command that changes a file first brings it to the current format.
// One that only reads works on a temporary copy, and leaves the file as it is.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/retry/retry/outbox"
)

const usage = `Usage:
  outbox stats   BOX                           count the messages
  outbox list    BOX [pending | dead | both]   one line for each message
  outbox show    BOX ID                        a whole message
  outbox requeue BOX (ID... | dead)            make dead letters pending again
  outbox retry   BOX ID...                     end the waits of pending messages
  outbox delete  BOX (ID... | dead)            remove messages, or all dead letters
  outbox compact FILE                          give unused space back to the disk

BOX is a file that no program has open, or the URL where a service has outbox.Handler.
$OUTBOX_TOKEN is sent there as a bearer token.
With -json, it prints JSON in place of tables.
`

// A usageError is a mistake in the arguments.
type usageError string

func (e usageError) Error() string { return string(e) }

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit status: 1 if the command failed, and 2 if it was not understood.
func run(args []string, stdout, stderr io.Writer) int {
	words, asJSON, err := parse(args)
	if err == nil {
		var result report
		if result, err = execute(strings.ToLower(words[0]), words[1], words[2:]); result != nil {
			err = errors.Join(err, write(stdout, result, asJSON))
		}
	}
	_, misused := errors.AsType[usageError](err)
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		_, _ = io.WriteString(stdout, usage)
		return 0
	case misused:
		_, _ = fmt.Fprintf(stderr, "outbox: %s\n\n%s", printable(err.Error()), usage)
		return 2
	case errors.Is(err, outbox.ErrInUse):
		err = fmt.Errorf("%s is in use. Stop the program that has it open, or give the URL of its handler", words[1])
	}
	for line := range strings.SplitSeq(err.Error(), "\n") {
		_, _ = fmt.Fprintln(stderr, "outbox:", printable(strings.TrimPrefix(line, "outbox: ")))
	}
	return 1
}

// parse takes the flag from anywhere among the words.
func parse(args []string) (words []string, asJSON bool, err error) {
	flags := flag.NewFlagSet("outbox", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	flags.BoolVar(&asJSON, "json", false, "")
	for err = flags.Parse(args); err == nil && flags.NArg() > 0; err = flags.Parse(flags.Args()[1:]) {
		words = append(words, flags.Arg(0))
	}
	switch {
	case err != nil && !errors.Is(err, flag.ErrHelp):
		err = usageError(err.Error())
	case err == nil && len(words) < 2:
		err = usageError("give a command and a file or URL")
	}
	return words, asJSON, err
}
