package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// QueueConfig describes a queue for [CreateQueue]. The zero value gives SQS's defaults.
type QueueConfig struct {
	// Visibility is the visibility timeout, in whole seconds up to 12 hours. The default is 30 s.
	Visibility time.Duration
	// ContentDeduplication makes a FIFO queue drop, for five minutes, a body that it has seen.
	ContentDeduplication bool
	// DeadLetterQueue is the name, URL or ARN of an existing queue of the same
	// type, to which SQS moves a message that keeps failing.
	DeadLetterQueue string
	// MaxReceives is the number of deliveries before that move, 1 to 1,000. The default is 10.
	MaxReceives int
}

// CreateQueue creates a queue, for local development and tests, and returns its URL. A
// name that ends in .fifo makes a FIFO queue. If the queue exists with the same
// settings, that is not an error. Nothing else in this package creates a queue.
func CreateQueue(ctx context.Context, client *awssqs.Client, name string, config QueueConfig) (string, error) {
	const maxAttempts = 4
	policy := backoff.Policy{Base: 200 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		url, err := config.createQueue(ctx, client, name)
		if err == nil {
			return url, nil
		}
		if sqsapi.GetKind(err) != sqsapi.Transient || attempt == maxAttempts || policy.Sleep(ctx, attempt) != nil {
			return "", fmt.Errorf("sqs: creating a queue: %w", err)
		}
	}
}

func (c QueueConfig) createQueue(ctx context.Context, client *awssqs.Client, name string) (string, error) {
	q, err := sqsapi.NewQueue(client, name)
	if err != nil {
		return "", err
	}
	if q.Name != strings.TrimSpace(name) {
		return "", fmt.Errorf("pass its name, %q, not a URL or ARN", q.Name)
	}
	if err := c.validate(q.IsFIFO()); err != nil {
		return "", fmt.Errorf("queue %q: %w", q.Name, err)
	}
	attributes := map[string]string{}
	if q.IsFIFO() {
		attributes["FifoQueue"] = "true"
	}
	if c.ContentDeduplication {
		attributes["ContentBasedDeduplication"] = "true"
	}
	if c.Visibility != 0 {
		attributes["VisibilityTimeout"] = strconv.Itoa(int(c.Visibility / time.Second))
	}
	if c.DeadLetterQueue != "" {
		if attributes["RedrivePolicy"], err = c.buildRedrivePolicy(ctx, client, q.IsFIFO()); err != nil {
			return "", fmt.Errorf("the dead-letter queue of %q: %w", q.Name, err)
		}
	}
	return q.Create(ctx, attributes)
}

func (c QueueConfig) validate(isFIFO bool) error {
	switch {
	case c.Visibility < 0 || c.Visibility > 12*time.Hour || c.Visibility%time.Second != 0:
		return fmt.Errorf("Visibility is %v: it must be whole seconds, up to 12 hours", c.Visibility)
	case c.ContentDeduplication && !isFIFO:
		return errors.New("ContentDeduplication needs a FIFO queue: end the name in .fifo")
	case c.MaxReceives < 0 || c.MaxReceives > 1000:
		return fmt.Errorf("MaxReceives is %d: it must be 1 to 1,000", c.MaxReceives)
	case c.MaxReceives != 0 && c.DeadLetterQueue == "":
		return errors.New("MaxReceives needs a DeadLetterQueue")
	}
	return nil
}

func (c QueueConfig) buildRedrivePolicy(ctx context.Context, client *awssqs.Client, isFIFO bool) (string, error) {
	target, err := sqsapi.NewQueue(client, c.DeadLetterQueue)
	if err != nil {
		return "", err
	}
	if target.IsFIFO() != isFIFO {
		return "", fmt.Errorf("DeadLetterQueue is %q: both queues must be FIFO, or neither", target.Name)
	}
	attributes, err := target.GetAttributes(ctx, types.QueueAttributeNameQueueArn)
	if err != nil {
		return "", err
	}
	arn := attributes[string(types.QueueAttributeNameQueueArn)]
	return fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, arn, cmp.Or(c.MaxReceives, 10)), nil
}
