package main

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/sluice/sluice/sqs"
)

const peekHelp = `Usage: sluice peek [flags] QUEUE

Prints messages of QUEUE as JSON, one on each line, and deletes none. The messages
are hidden from consumers while peek runs, and their receive counts increase by one.`

func (env *environment) runPeek(ctx context.Context, args []string) error {
	var config sqs.PeekConfig
	flags, awsValues := newAWSFlagSet()
	flags.IntVar(&config.Limit, "limit", 10, "print at most `N` messages (default 10)")
	addForceFlag(flags, &config.Force)
	queues, err := env.parseArguments(flags, args, peekHelp, "QUEUE")
	if err != nil {
		return err
	}
	if config.Limit < 1 {
		return newUsageError("--limit is %d: it must be at least 1", config.Limit)
	}
	client, err := env.newClient(ctx, *awsValues)
	if err != nil {
		return err
	}

	updateProgress, stopProgress := env.startProgress()
	var totalCount int
	config.OnProgress = func(stats sqs.ScanStats) {
		totalCount = stats.Total
		updateProgress(fmt.Sprintf("received %d", stats.Examined))
	}
	messages, peekErr := sqs.Peek(ctx, client, queues[0], config)
	stopProgress()

	// The messages have been released, so a slow reader of the output does not keep them in flight.
	for _, m := range messages {
		if err := env.printMessage(m); errors.Is(err, syscall.EPIPE) {
			break // the reader, such as head, needs no more
		} else if err != nil {
			return errors.Join(peekErr, err)
		}
	}
	switch {
	case isOnlyError(peekErr, sqs.ErrIncompleteScan):
		env.logf("%v", peekErr)
		return nil
	case peekErr == nil && len(messages) == 0:
		env.logf("no messages")
	case peekErr == nil && len(messages) == config.Limit && totalCount > config.Limit:
		env.logf("printed %d of about %d messages; raise --limit to see more", len(messages), totalCount)
	}
	return peekErr
}
