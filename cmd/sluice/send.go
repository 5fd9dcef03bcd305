package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sluice/sluice/sqs"
)

const sendHelp = `Usage: sluice send [flags] QUEUE

Sends each line of standard input to QUEUE as a message. An indented JSON document
is one message, and a line that peek printed is sent as the message that it shows.
Line endings, empty lines and byte order marks are not sent. On a FIFO queue the
messages keep their order, and equal ones are separate messages. If one cannot be
sent, send stops and reports the line from which to resume.`

const (
	// The maximum numbers of lines that are sent together, which an interrupted send still completes. The lines of
	// a FIFO group need one round trip each.
	standardChunkSize = 250
	fifoChunkSize     = 10
)

func (env *environment) runSend(ctx context.Context, args []string) error {
	flags, awsValues := newAWSFlagSet()
	var format inputFormat
	flags.StringVar(&format.groupID, "group", "", "send with this message group `ID` (default \"default\" on a FIFO queue, otherwise none)")
	flags.BoolVar(&format.isRaw, "raw", false, "send each line as a body, even if it is part of a JSON document or output of peek")
	queues, err := env.parseArguments(flags, args, sendHelp, "QUEUE")
	if err != nil {
		return err
	}
	if err := (sqs.Outgoing{Body: "body", GroupID: format.groupID}).Validate(); err != nil {
		return newUsageError("--group is %q: %v", format.groupID, err)
	}
	client, err := env.newClient(ctx, *awsValues)
	if err != nil {
		return err
	}
	producer, err := sqs.NewProducer(client, queues[0])
	if err != nil {
		return err
	}
	// Every send has returned by the time Close is called, so it has nothing to flush or report.
	defer func() { _ = producer.Close(context.WithoutCancel(ctx)) }()

	chunkSize := standardChunkSize
	if strings.HasSuffix(strings.TrimRight(strings.TrimSpace(queues[0]), "/"), ".fifo") {
		chunkSize, format.defaultGroupID = fifoChunkSize, "default"
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines, readErr := make(chan inputMessage, chunkSize-1), error(nil)
	go func() { // not waited for, because a read of standard input cannot be canceled
		defer close(lines)
		readErr = format.readMessages(ctx, env.stdin, lines)
	}()

	s := &lineSender{env: env, producer: producer, nextLineNumber: 1}
	if err = s.sendLines(ctx, lines); err == nil {
		err = readErr
	}
	env.logf("sent %d", s.sentCount)
	if err != nil {
		return errors.Join(err, fmt.Errorf("resume from line %d", s.nextLineNumber))
	}
	return nil
}

type lineSender struct {
	env            *environment
	producer       *sqs.Producer
	sentCount      int
	nextLineNumber int // follows the last line that was sent
}

// sendLines sends the lines as they arrive. It returns nil only if lines has been closed.
func (s *lineSender) sendLines(ctx context.Context, lines <-chan inputMessage) error {
	updateProgress, stopProgress := s.env.startProgress()
	defer stopProgress()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case first, isOpen := <-lines:
			if !isOpen {
				return nil
			}
			chunk := []inputMessage{first}
			for range len(lines) {
				chunk = append(chunk, <-lines)
			}
			// A send that was canceled might still arrive, so the line from which to resume would be unknown.
			if err := s.sendChunk(context.WithoutCancel(ctx), chunk); err != nil {
				return err
			}
			updateProgress(fmt.Sprintf("sent %d", s.sentCount))
		}
	}
	return context.Cause(ctx)
}

// sendChunk returns an error for each failed line that precedes a sent one, and for the first after the last sent one.
func (s *lineSender) sendChunk(ctx context.Context, chunk []inputMessage) error {
	messages := make([]sqs.Outgoing, len(chunk))
	for i, line := range chunk {
		messages[i] = line.message
	}
	results, _ := s.producer.SendAll(ctx, messages) // each result has its own error

	var failures []error
	skippedCount := 0 // failures that precede a sent line, and that resuming therefore does not repeat
	for i, result := range results {
		if result.Err != nil {
			failures = append(failures, fmt.Errorf("line %d: %w", chunk[i].firstLine, result.Err))
			continue
		}
		s.sentCount++
		s.nextLineNumber, skippedCount = chunk[i].lastLine+1, len(failures)
	}
	return errors.Join(failures[:min(skippedCount+1, len(failures))]...)
}
