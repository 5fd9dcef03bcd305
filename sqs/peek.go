package sqs

import (
	"cmp"
	"context"
	"fmt"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// PeekConfig holds the settings of [Peek]. The zero value gives the defaults.
type PeekConfig struct {
	// Limit is the maximum number of messages to return. The default is 10.
	Limit int
	// Force allows a queue that has a redrive policy, or an unreadable one; see [ErrRedrivePolicy].
	Force bool
	// OnProgress, if not nil, is called with the counts whenever they change. Calls are not concurrent.
	OnProgress func(ScanStats)
}

// Peek returns messages of a queue, given by its name, URL or ARN, and deletes none. The messages are in flight
// while Peek runs and are visible again when it returns, even if ctx has ended. Their receive counts increase by one.
//
// Peek ends at the limit, or when it has received the messages that were on the queue at its start. If some of those
// cannot be received, it returns the others and an [ErrIncompleteScan]. A FIFO queue delivers at most the first ten
// messages of each group. With any error, Peek also returns the messages that it has received.
func Peek(ctx context.Context, client *awssqs.Client, queue string, config PeekConfig) ([]Message, error) {
	if config.Limit < 0 {
		return nil, fmt.Errorf("sqs: peek: Limit is %d: it must be positive, or zero for the default", config.Limit)
	}
	q, err := sqsapi.NewQueue(client, queue)
	if err != nil {
		return nil, fmt.Errorf("sqs: peek: %w", err)
	}
	var messages []Message
	s := &scan{
		queue: q, force: config.Force, onProgress: config.OnProgress, maxMessages: cmp.Or(config.Limit, 10), maxReceivers: 1,
		visit: func(_ context.Context, received []Message) error {
			messages = append(messages, received...)
			return nil
		},
	}
	if err := s.run(ctx); err != nil {
		return messages, fmt.Errorf("sqs: peek: %w", err)
	}
	return messages, nil
}
