package main

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sluice/sluice/sqs"
)

const sendHelp = `Usage: sluice send [flags] QUEUE

Sends each line of standard input to QUEUE as a message. Line endings, empty lines
and a leading byte order mark are not sent. On a FIFO queue the lines keep their
order, and equal lines are separate messages. If a line cannot be sent, send stops
and reports the line from which to resume.`

const (
	maxLineSize   = 1 << 20
	byteOrderMark = "\uFEFF"

	// The maximum numbers of lines that are sent together, which an interrupted send still completes. The lines of
	// a FIFO group need one round trip each.
	standardChunkSize = 250
	fifoChunkSize     = 10
)

type inputLine struct {
	number  int // from 1
	message sqs.Outgoing
}

func (env *environment) runSend(ctx context.Context, args []string) error {
	flags, awsValues := newAWSFlagSet()
	groupID := flags.String("group", "", "send with this message group `ID` (default \"default\" on a FIFO queue, otherwise none)")
	queues, err := env.parseArguments(flags, args, sendHelp, "QUEUE")
	if err != nil {
		return err
	}
	if err := (sqs.Outgoing{Body: "body", GroupID: *groupID}).Validate(); err != nil {
		return newUsageError("--group is %q: %v", *groupID, err)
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
		chunkSize, *groupID = fifoChunkSize, cmp.Or(*groupID, "default")
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	lines, readErr := make(chan inputLine, chunkSize-1), error(nil)
	go func() { // not waited for, because a read of standard input cannot be canceled
		defer close(lines)
		readErr = readLines(ctx, env.stdin, *groupID, lines)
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

// readLines passes the lines of input to lines as messages, until one is invalid or ctx ends.
func readLines(ctx context.Context, input io.Reader, groupID string, lines chan<- inputLine) error {
	scanner := bufio.NewScanner(input)
	scanner.Buffer(make([]byte, 64<<10), len(byteOrderMark)+maxLineSize+len("\r\n"))
	number := 1
	// After a read error, the scanner returns the incomplete last line too.
	for ; scanner.Scan() && scanner.Err() == nil; number++ {
		// An explicit id stops a FIFO queue with content-based deduplication from dropping a repeated line.
		message := sqs.Outgoing{Body: scanner.Text(), GroupID: groupID, DeduplicationID: rand.Text()}
		if number == 1 {
			message.Body = strings.TrimPrefix(message.Body, byteOrderMark)
		}
		if message.Body == "" {
			continue
		}
		if err := message.Validate(); err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
		select {
		case lines <- inputLine{number, message}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	switch err := scanner.Err(); {
	case errors.Is(err, bufio.ErrTooLong):
		return fmt.Errorf("line %d is longer than the limit of %d bytes", number, maxLineSize)
	case err != nil:
		return fmt.Errorf("read standard input: %w", err)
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
func (s *lineSender) sendLines(ctx context.Context, lines <-chan inputLine) error {
	updateProgress, stopProgress := s.env.startProgress()
	defer stopProgress()
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case first, isOpen := <-lines:
			if !isOpen {
				return nil
			}
			chunk := []inputLine{first}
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
func (s *lineSender) sendChunk(ctx context.Context, chunk []inputLine) error {
	messages := make([]sqs.Outgoing, len(chunk))
	for i, line := range chunk {
		messages[i] = line.message
	}
	results, _ := s.producer.SendAll(ctx, messages) // each result has its own error

	var failures []error
	skippedCount := 0 // failures that precede a sent line, and that resuming therefore does not repeat
	for i, result := range results {
		if result.Err != nil {
			failures = append(failures, fmt.Errorf("line %d: %w", chunk[i].number, result.Err))
			continue
		}
		s.sentCount++
		s.nextLineNumber, skippedCount = chunk[i].number+1, len(failures)
	}
	return errors.Join(failures[:min(skippedCount+1, len(failures))]...)
}
