package sqstest

import (
	"cmp"
	"fmt"
	"time"
)

const (
	region         = "us-east-1"
	defaultAccount = "123456789012"
	arnPrefix      = "arn:aws:sqs:" + region + ":"
	fifoSuffix     = ".fifo"
	// The top-level domain is reserved, so a misconfigured client cannot reach any host.
	defaultBaseURL = "https://sqs." + region + ".invalid"

	maxBatchSize     = 10
	maxPayloadSize   = 1 << 20
	maxDelay         = 15 * time.Minute
	maxWaitTime      = 20 * time.Second
	maxVisibility    = 12 * time.Hour
	dedupWindow      = 5 * time.Minute // also the lifetime of a receive attempt id
	cooldownDuration = time.Minute     // after a purge, or the deletion of a queue
)

// QueueConfig holds a queue's settings. A zero field means SQS's default. Durations are whole seconds.
type QueueConfig struct {
	Visibility            time.Duration // default 30 s
	Delay                 time.Duration
	Wait                  time.Duration // for receives that specify no wait time
	Retention             time.Duration // default 4 days
	MaxMessageSize        int           // in bytes; default 1 MiB
	MaxInFlight           int           // default 120,000
	CallsPerSecond        int           // the quota of each of send, receive, delete and visibility change; default none; see [FIFOQuota]
	ContentDeduplication  bool          // FIFO: the body's hash is the default deduplication id
	DeduplicationPerGroup bool          // FIFO: equal deduplication ids in different groups do not collide
	DeadLetterQueue       *Queue        // where a message is moved after MaxReceives deliveries
	MaxReceives           int           // default 10
	Account               string        // the owner; default "123456789012", which is also every caller's account

	metadata map[string]string // queue attributes that are stored and reported but have no effect
}

func (c QueueConfig) applyDefaults() QueueConfig {
	c.Visibility = cmp.Or(c.Visibility, 30*time.Second)
	c.Retention = cmp.Or(c.Retention, 4*24*time.Hour)
	c.MaxMessageSize = cmp.Or(c.MaxMessageSize, maxPayloadSize)
	c.MaxInFlight = cmp.Or(c.MaxInFlight, 120_000)
	c.MaxReceives = cmp.Or(c.MaxReceives, 10)
	c.Account = cmp.Or(c.Account, defaultAccount)
	return c
}

type durationAttribute struct {
	name               string
	value              *time.Duration
	minValue, maxValue time.Duration
}

func (c *QueueConfig) listDurationAttributes() []durationAttribute {
	return []durationAttribute{
		{"VisibilityTimeout", &c.Visibility, 0, maxVisibility},
		{"DelaySeconds", &c.Delay, 0, maxDelay},
		{"ReceiveMessageWaitTimeSeconds", &c.Wait, 0, maxWaitTime},
		{"MessageRetentionPeriod", &c.Retention, time.Minute, 14 * 24 * time.Hour},
	}
}

// validateFor returns an error for the first setting that is invalid for q.
func (c *QueueConfig) validateFor(q *Queue) *apiError {
	for _, d := range c.listDurationAttributes() {
		switch {
		case *d.value%time.Second != 0:
			return newAttributeValueError(d.name, fmt.Sprintf("%v is not a whole number of seconds", *d.value))
		case *d.value < d.minValue || *d.value > d.maxValue:
			return newAttributeValueError(d.name, "")
		}
	}
	switch target := c.DeadLetterQueue; {
	case c.MaxMessageSize < 1024 || c.MaxMessageSize > maxPayloadSize:
		return newAttributeValueError("MaximumMessageSize", "")
	case c.MaxInFlight < 1:
		return newValueError("MaxInFlight", c.MaxInFlight, "Must be positive")
	case c.CallsPerSecond < 0:
		return newValueError("CallsPerSecond", c.CallsPerSecond, "Must not be negative")
	case !isIdentifier(c.Account):
		return newValueError("Account", c.Account, "Must be 1 to 80 alphanumeric characters, hyphens or underscores")
	case !q.fifo && c.ContentDeduplication:
		return newFIFOAttributeError("ContentBasedDeduplication")
	case !q.fifo && c.DeduplicationPerGroup:
		return newFIFOAttributeError("DeduplicationScope")
	case c.metadata["FifoThroughputLimit"] == "perMessageGroupId" && !c.DeduplicationPerGroup:
		return newAttributeValueError("FifoThroughputLimit", "To set FifoThroughputLimit to perMessageGroupId, the DeduplicationScope must be messageGroup")
	case c.MaxReceives < 1 || c.MaxReceives > 1000:
		return c.newRedriveError(fmt.Sprintf("Invalid value for maxReceiveCount: %d, valid values are from 1 to 1000 both inclusive", c.MaxReceives))
	case target == nil:
		return nil
	case target.server != q.server:
		return c.newRedriveError("Dead letter target does not exist")
	case target.fifo != q.fifo:
		return c.newRedriveError("Dead-letter queue must be same type of queue as the source.")
	}
	return nil
}

func (c *QueueConfig) newRedriveError(reason string) *apiError {
	return newValueError("RedrivePolicy", c.formatRedrivePolicy(), reason)
}

// formatRedrivePolicy returns the attribute RedrivePolicy, or "" if there is no dead-letter queue.
func (c *QueueConfig) formatRedrivePolicy() string {
	if c.DeadLetterQueue == nil {
		return ""
	}
	return fmt.Sprintf(`{"deadLetterTargetArn":%q,"maxReceiveCount":%d}`, c.DeadLetterQueue.ARN(), c.MaxReceives)
}
