package sqs

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
)

// untilEmptyWaitTime is the default wait time with [UntilEmpty], where the last long poll delays the end of Run.
const untilEmptyWaitTime = 2 * time.Second

// SourceOption changes a [Source]'s defaults. An invalid value makes Run fail.
type SourceOption interface{ applyToSource(*sourceConfig) error }

type sourceOption func(*sourceConfig) error

func (o sourceOption) applyToSource(c *sourceConfig) error { return o(c) }

type sourceConfig struct {
	poll.Limits
	stageOptions     []stream.Option
	waitTime         time.Duration
	isMaxInFlightSet bool
	matchQueue       func(name string) bool
	isWaitTimeSet    bool
	visibility       time.Duration
	maxLease         time.Duration
	deleteBatchSize  int
	deleteLinger     time.Duration
	deleteHooks      []func(Message, error)
	weigh            func(Message) int
	untilEmpty       bool
	abandonPolls     bool
}

// newSourceConfig applies opts to the defaults. It returns one error, possibly nil, for each option.
func newSourceConfig(opts []SourceOption) (c sourceConfig, errs []error) {
	c = sourceConfig{
		ReceiveSize:     sqsapi.MaxBatchEntries,
		Prefetch:        10_000,
		MaxInFlight:     10_000,
		MaxBytes:        128 << 20,
		waitTime:        sqsapi.MaxWaitTime,
		maxLease:        sqsapi.MaxLeaseDuration,
		deleteBatchSize: sqsapi.MaxBatchEntries,
		deleteLinger:    200 * time.Millisecond,
	}
	for i, o := range opts {
		if o == nil {
			return c, append(errs, fmt.Errorf("opts[%d] is nil: remove it", i))
		}
		errs = append(errs, o.applyToSource(&c))
	}
	if c.untilEmpty && !c.isWaitTimeSet {
		c.waitTime = untilEmptyWaitTime
	}
	if c.untilEmpty && c.waitTime == 0 {
		errs = append(errs, errors.New("UntilEmpty with WaitTime(0): set a WaitTime of at least 1s, because a short poll can miss messages"))
	}
	return c, errs
}

func validateWholeSeconds(option string, d, minimum, maximum time.Duration) error {
	if d < minimum || d > maximum || d%time.Second != 0 {
		return fmt.Errorf("%s(%v): the duration must be whole seconds from %v to %v", option, d, minimum, maximum)
	}
	return nil
}

func validateBatchSize(option string, size int) error {
	if size < 1 || size > sqsapi.MaxBatchEntries {
		return fmt.Errorf("%s: the size is %d, and must be 1 to %d", option, size, sqsapi.MaxBatchEntries)
	}
	return nil
}

// WaitTime sets how long a long poll waits for a message, from 0 to 20 s. The default is 20 s, and zero selects the
// queue's setting. A shutdown waits for open polls, so a shorter time stops an idle source sooner but costs more
// requests. The source shortens it if the HTTP client or a proxy ends polls early.
func WaitTime(d time.Duration) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.waitTime, c.isWaitTimeSet = d, true
		return validateWholeSeconds("WaitTime", d, 0, sqsapi.MaxWaitTime)
	})
}

// ReceiveSize sets the maximum number of messages that one receive requests, from 1 to 10. The default is 10. The
// source requests fewer when the pipeline cannot start that many soon.
func ReceiveSize(n int) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.ReceiveSize = n
		return validateBatchSize("ReceiveSize", n)
	})
}

// Visibility sets the visibility timeout of each receive and extension, from 1 s to 12 h. The default is the queue's
// timeout. It is the delay before a message is redelivered after a crash, and does not limit the processing time.
func Visibility(d time.Duration) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.visibility = d
		return validateWholeSeconds("Visibility", d, time.Second, sqsapi.MaxVisibility)
	})
}

// MaxLease sets how long after its receive a message's lease ends: its callback's context is canceled with
// [ErrLeaseLost], and its visibility timeout is no longer extended. The default is SQS's limit of 12 h, less a minute.
func MaxLease(d time.Duration) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.maxLease = d; d <= 0 || d > sqsapi.MaxVisibility {
			return fmt.Errorf("MaxLease(%v): the duration must be above zero and at most %v", d, sqsapi.MaxVisibility)
		}
		return nil
	})
}

// Prefetch limits the messages that are requested or waiting for a stage. By default their number follows the
// pipeline's rate: about two round trips' worth when it is steady.
func Prefetch(n int) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.Prefetch = n
		return argument.RequirePositive("Prefetch", n)
	})
}

// MaxInFlight limits the messages that are requested, or received and not yet deleted or released. The default is
// 10,000, or twice the size of a later batch if that is more, up to 100,000.
func MaxInFlight(n int) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.MaxInFlight, c.isMaxInFlightSet = n, true
		return argument.RequirePositive("MaxInFlight", n)
	})
}

// MaxBytes limits the total size of the messages in flight. The default is 128 MiB. At the limit the source reads no
// further response, so the total exceeds it by at most one response, which is 10 MiB for the largest messages. A response that has
// waited for half of its visibility timeout is read up to twice the limit, or 10 MiB above it, so that its messages do not expire.
func MaxBytes(n int) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.MaxBytes = n
		return argument.RequirePositive("MaxBytes", n)
	})
}

// Weigh sets how many bytes a message counts toward [MaxBytes] if that is more than its own size, as when it
// references a body that a later stage loads. The function is called concurrently.
func Weigh(bytes func(Message) int) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.weigh = bytes; bytes == nil {
			return errors.New("Weigh(nil): pass a function")
		}
		return nil
	})
}

// DeleteBatch sends deletes when size (1 to 10) are pending, or when one has lingered for wait. The default is 10 and
// 200 ms. A delete does not linger while it blocks a FIFO group, a limit or a shutdown.
func DeleteBatch(size int, wait time.Duration) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.deleteBatchSize, c.deleteLinger = size, wait; wait < 0 {
			return fmt.Errorf("DeleteBatch: wait is %v, and must not be negative", wait)
		}
		return validateBatchSize("DeleteBatch", size)
	})
}

// OnDelete adds a hook that is called for each delete: with a nil error when SQS has confirmed it, or with the error
// when it will not be retried. Calls are concurrent. A message counts toward the limits until its hooks return, and
// Run waits for them.
func OnDelete(hook func(Message, error)) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.deleteHooks = append(c.deleteHooks, hook); hook == nil {
			return errors.New("OnDelete(nil): pass a function")
		}
		return nil
	})
}

// UntilEmpty ends the source when the queue is empty, as a scheduled job requires: no message is in the pipeline, a
// long poll has returned none, and the queue's ApproximateNumberOfMessages is zero. Its default [WaitTime] is 2 s.
// Messages that are in flight at that time, such as failed ones, are left for the next run, and so are
// snoozed ones. It waits for those that stages.FairBy or [stream.Overflow] has deferred. If visible messages
// remain, as behind a failed head of a FIFO group, the source continues; after five minutes without progress Run
// returns an error that counts them.
//
// A [stream.Via] or the reader of [stream.ToChan] may hold a standard queue's messages until its input closes. It
// must not hold a FIFO queue's messages, because they block the rest of their groups.
func UntilEmpty() SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.untilEmpty = true
		return nil
	})
}

// AbandonPolls makes a shutdown cancel the open long polls instead of waiting for them. SQS may still deliver messages
// to such a poll. Their receive count is then incremented, and they stay in flight for a visibility timeout.
func AbandonPolls() SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		c.abandonPolls = true
		return nil
	})
}

// StageOption is an option for both a [Source] and a [Sink].
type StageOption interface {
	SourceOption
	SinkOption
}

// Stage passes the options of any stage, such as [stream.Name], to a [Source] or a [Sink].
func Stage(opts ...stream.Option) StageOption { return stageOption(opts) }

type stageOption []stream.Option

func (o stageOption) applyToSource(c *sourceConfig) error {
	c.stageOptions = append(c.stageOptions, o...)
	return nil
}

func (o stageOption) applyToSink(c *sinkConfig) { c.stageOptions = append(c.stageOptions, o...) }
