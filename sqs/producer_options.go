package sqs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// defaultSendLinger is long enough for a busy producer to fill a batch, and short compared with a round trip.
const defaultSendLinger = 5 * time.Millisecond

// ProducerOption changes a [Producer]'s defaults.
type ProducerOption func(*producerConfig) error

type producerConfig struct {
	batchSize          int
	linger             time.Duration
	skipLingerWhenIdle bool
	maxRequests        int
	bufferMessages     int
	bufferBytes        int
	retryDuration      time.Duration
	packGroups         bool
	beforeSend         []func(context.Context, Outgoing) (Outgoing, error)
}

func newProducerConfig(options []ProducerOption) (producerConfig, error) {
	c := producerConfig{
		batchSize:          sqsapi.MaxBatchEntries,
		linger:             defaultSendLinger,
		skipLingerWhenIdle: true,
		maxRequests:        128,
		bufferMessages:     10_000,
		bufferBytes:        32 << 20,
		retryDuration:      30 * time.Second,
	}
	for _, option := range options {
		if option == nil {
			return c, errors.New("an option is nil")
		}
		if err := option(&c); err != nil {
			return c, err
		}
	}
	return c, nil
}

// SendBatch sends a batch when it has size messages (1 to 10), or when its first message has lingered for wait. Even
// a single message then lingers, which saves requests at a low message rate.
//
// By default a batch has 10 messages. It is sent immediately if no request is in flight, and otherwise lingers for 5 ms.
func SendBatch(size int, wait time.Duration) ProducerOption {
	return func(c *producerConfig) error {
		if size < 1 || size > sqsapi.MaxBatchEntries || wait < 0 {
			return fmt.Errorf("SendBatch(%d, %v): size must be 1 to %d, and wait must not be negative", size, wait, sqsapi.MaxBatchEntries)
		}
		c.batchSize, c.linger, c.skipLingerWhenIdle = size, wait, false
		return nil
	}
}

// SendRequests sets the maximum number of requests in flight. The default is 128. The producer uses fewer while SQS
// throttles it or the network is slow.
func SendRequests(n int) ProducerOption {
	return func(c *producerConfig) error {
		if n < 1 {
			return fmt.Errorf("SendRequests(%d): the number of requests must be at least 1", n)
		}
		c.maxRequests = n
		return nil
	}
}

// SendBuffer limits the messages that have no result yet, including those in flight. A message counts as at least
// bytes/messages bytes, and one that is larger than the buffer occupies all of it. The default is 10,000 and 32 MiB.
func SendBuffer(messages, bytes int) ProducerOption {
	return func(c *producerConfig) error {
		if messages < 1 || bytes < 1 {
			return fmt.Errorf("SendBuffer(%d, %d): both limits must be at least 1", messages, bytes)
		}
		c.bufferMessages, c.bufferBytes = messages, bytes
		return nil
	}
}

// SendRetryFor sets how long after a message's first attempt a transient failure is still retried. One backoff (up to
// 5 s) and one request (10 s plus its transfer time) can follow that time. While every request fails, the time that a
// message spends in the buffer counts too. The default is 30 s, and zero disables retries. A FIFO queue remembers a
// deduplication id for five minutes, so a later retry can create a duplicate.
func SendRetryFor(d time.Duration) ProducerOption {
	return func(c *producerConfig) error {
		if d < 0 {
			return fmt.Errorf("SendRetryFor(%v): the duration must not be negative", d)
		}
		c.retryDuration = d
		return nil
	}
}

// PackGroups lets one request carry several messages of a FIFO group, which makes a single group up to ten times as
// fast. The risk is that SQS fails one of them and accepts a later one; the first then fails with [ErrOvertaken]. If
// the response to that request is also lost, the reordering is not detected.
func PackGroups() ProducerOption {
	return func(c *producerConfig) error {
		c.packGroups = true
		return nil
	}
}

// BeforeSend calls transform once for each message before it is validated, synchronously and with the sender's
// context. An error fails that message. Several transforms run in the order given. Content-based deduplication still
// uses the body as it was before them.
//
// The attribute map belongs to the sender, so add to it with [Outgoing.With]. [Outgoing.Validate] detects whether an
// optional attribute would make the message invalid.
func BeforeSend(transform func(context.Context, Outgoing) (Outgoing, error)) ProducerOption {
	return func(c *producerConfig) error {
		if transform == nil {
			return errors.New("BeforeSend(nil): pass a function")
		}
		c.beforeSend = append(c.beforeSend, transform)
		return nil
	}
}
