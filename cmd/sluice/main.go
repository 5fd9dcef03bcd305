// Sluice is a command-line tool for Amazon SQS queues.
//
// Usage:
//
//	sluice serve [flags] [QUEUE...]   run a local SQS on loopback
//	sluice peek [flags] QUEUE         print messages, and delete none
//	sluice redrive [flags] FROM TO    move messages to another queue
//	sluice send [flags] QUEUE         send each line of standard input as a message
//
// Run "sluice --help" for the exit codes, and "sluice COMMAND --help" for a command's flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"syscall"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
)

const (
	exitSuccess       = 0
	exitFailure       = 1
	exitUsage         = 2
	exitIncomplete    = 3
	exitRedrivePolicy = 4
	exitInterrupted   = 130
)

const usage = `Usage:
  sluice serve [flags] [QUEUE...]   run a local SQS on loopback
  sluice peek [flags] QUEUE         print messages, and delete none
  sluice redrive [flags] FROM TO    move messages to another queue
  sluice send [flags] QUEUE         send each line of standard input as a message

A queue is given by its name, URL or ARN. Credentials, the region and the endpoint
come from the standard AWS configuration. Run "sluice COMMAND --help" for the flags.

Exit codes:
  0    success
  1    failure
  2    invalid command line
  3    redrive could not examine every message
  4    the queue has a redrive policy, or an unreadable one, and --force was not given
  130  interrupted
`

// An environment holds what a command takes from its process.
type environment struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	newClient      func(context.Context, awsFlags) (*awssqs.Client, error)
}

var commands = map[string]func(*environment, context.Context, []string) error{
	"serve":   (*environment).runServe,
	"peek":    (*environment).runPeek,
	"redrive": (*environment).runRedrive,
	"send":    (*environment).runSend,
}

func main() {
	// A closed pipe must fail the write. Ending the process would leave messages in flight.
	signal.Ignore(syscall.SIGPIPE)
	stopSignals := []os.Signal{os.Interrupt, syscall.SIGTERM}
	if !signal.Ignored(syscall.SIGHUP) { // nohup ignores it
		stopSignals = append(stopSignals, syscall.SIGHUP)
	}
	ctx, restoreSignals := signal.NotifyContext(context.Background(), stopSignals...)
	env := &environment{stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, newClient: newClient}
	context.AfterFunc(ctx, func() {
		restoreSignals()
		env.logf("stopping; a second signal ends the process immediately")
	})
	os.Exit(env.runCommand(ctx, os.Args[1:]))
}

// runCommand runs the command that args name, and returns the exit code.
func (env *environment) runCommand(ctx context.Context, args []string) int {
	switch {
	case len(args) == 0:
		fmt.Fprint(env.stderr, usage)
		return exitUsage
	case args[0] == "help" && len(args) > 1:
		return env.runCommand(ctx, []string{args[1], "--help"})
	case slices.Contains([]string{"help", "--help", "-help", "-h"}, args[0]):
		fmt.Fprint(env.stdout, usage)
		return exitSuccess
	case commands[args[0]] == nil:
		env.logf("unknown command %q: expected serve, peek, redrive or send", args[0])
		return exitUsage
	}

	err := commands[args[0]](env, ctx, args[1:])
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return exitSuccess
	}
	env.logf("%v", err)
	switch {
	case errors.Is(err, errUsage):
		env.logf(`run "sluice %s --help" for usage`, args[0])
		return exitUsage
	case ctx.Err() != nil:
		return exitInterrupted
	case errors.Is(err, sqs.ErrRedrivePolicy):
		env.logf("no message was received; pass --force to accept the risk")
		return exitRedrivePolicy
	case isOnlyError(err, sqs.ErrIncompleteScan):
		return exitIncomplete
	}
	return exitFailure
}

// isOnlyError reports whether err wraps target, and is not joined with any other error.
func isOnlyError(err, target error) bool {
	switch wrapper := err.(type) { //nolint:errorlint // this walks the tree itself
	case interface{ Unwrap() error }:
		return isOnlyError(wrapper.Unwrap(), target)
	case interface{ Unwrap() []error }:
		return len(wrapper.Unwrap()) == 1 && isOnlyError(wrapper.Unwrap()[0], target)
	}
	return errors.Is(err, target)
}
