package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"syscall"

	"github.com/sluice/sluice/sqs"
)

const redriveHelp = `Usage: sluice redrive [flags] FROM TO

Moves the matching messages of queue FROM to queue TO. A message is deleted only
after SQS has confirmed its copy. The other messages stay in FROM: they are hidden
from consumers while redrive runs, and their receive counts increase by one.`

func (env *environment) runRedrive(ctx context.Context, args []string) error {
	var config sqs.RedriveConfig
	flags, awsValues := newAWSFlagSet()
	expression := flags.String("match", "", "move only messages whose body contains a match of `REGEXP` (default all)")
	flags.Float64Var(&config.Rate, "rate", 0, "move at most `N` messages a second (default no limit)")
	flags.BoolVar(&config.DryRun, "dry-run", false, "print the matching messages as peek does, and move none")
	addForceFlag(flags, &config.Force)
	queues, err := env.parseArguments(flags, args, redriveHelp, "FROM", "TO")
	if err != nil {
		return err
	}
	pattern, err := regexp.Compile(*expression)
	if err != nil {
		return newUsageError("--match is %q: %v", *expression, err)
	}
	if !(config.Rate >= 0) { // also true for NaN
		return newUsageError("--rate is %v: it must be positive, or 0 for no limit", config.Rate)
	}
	client, err := env.newClient(ctx, *awsValues)
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	config.Match = func(m sqs.Message) bool {
		matches := pattern.MatchString(m.Body)
		if matches && config.DryRun {
			if err := env.printMessage(m); err != nil {
				cancel(err)
			}
		}
		return matches
	}
	updateProgress, stopProgress := env.startProgress()
	config.OnProgress = func(stats sqs.ScanStats) { updateProgress(formatStats(stats, config.DryRun)) }
	stats, err := sqs.Redrive(ctx, client, queues[0], queues[1], config)
	stopProgress()
	if errors.Is(context.Cause(ctx), syscall.EPIPE) && (isOnlyError(err, syscall.EPIPE) || isOnlyError(err, context.Canceled)) {
		return nil // the reader of a dry run, such as head, needs no more, and every message has been released
	}
	if err == nil || stats.Examined+stats.Late > 0 {
		env.logf("%s", formatStats(stats, config.DryRun))
	}
	return err
}

func formatStats(stats sqs.ScanStats, dryRun bool) string {
	text := fmt.Sprintf("examined %d", stats.Examined)
	if stats.Total > stats.Examined {
		text += fmt.Sprintf(" of about %d", stats.Total)
	}
	text += fmt.Sprintf(", matched %d, moved %d", stats.Matched, stats.Moved)
	if stats.Late > 0 {
		text += fmt.Sprintf(", skipped %d that were sent after the start", stats.Late)
	}
	if dryRun {
		text += " (dry run)"
	}
	return text
}
