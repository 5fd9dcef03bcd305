package sqs

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/lease"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// ErrLeaseLost is in the cause of a callback's context when that is canceled because the message's lease has ended:
// it could not be extended in time, or it reached [MaxLease]. Read it with [context.Cause].
var ErrLeaseLost = lease.ErrLost

// Backoff is [stream.Backoff]. On SQS its argument is the receive count, and its result is rounded up to whole seconds and limited
// to the longest delay that the server accepts.
type Backoff = stream.Backoff

// Redeliver is [stream.Redeliver] as an option of a source. By default a failed message returns when its visibility timeout
// expires, as redrive policies assume. During the delay it occupies no worker and counts toward no limit.
func Redeliver(backoff Backoff) SourceOption { return Stage(stream.Redeliver(backoff)) }

// Immediately redelivers a failed message with no delay, so one that keeps failing reaches the redrive policy's
// maxReceiveCount within moments.
func Immediately() Backoff { return stream.Linear(0, 0) }

// Linear is [stream.Linear].
func Linear(first, step time.Duration) Backoff { return stream.Linear(first, step) }

// Exponential is [stream.Exponential].
func Exponential(first, maximum time.Duration) Backoff { return stream.Exponential(first, maximum) }

// ChangeVisibility sets the visibility timeout of the messages from which a callback's item is derived to d, counted
// from now, and waits for SQS to confirm it. Slow work does not need it, because leases are extended automatically;
// extension resumes near the end of d. If the item fails before then, it is redelivered when d ends, unless
// [Redeliver] or the error sets another delay.
func ChangeVisibility(ctx context.Context, d time.Duration) error {
	if d <= 0 || d > sqsapi.MaxVisibility {
		return fmt.Errorf("sqs: ChangeVisibility(%v): the duration must be above zero and at most %v; to redeliver a message "+
			"immediately, fail it with stream.RetryAfter(err, 0)", d, sqsapi.MaxVisibility)
	}
	var results []<-chan error
	for message := range broker.ListMessages[Message](ctx) {
		if l := lease.FromAcknowledger(message.Acknowledger); l != nil {
			results = append(results, l.SetVisibility(d))
		}
	}
	if len(results) == 0 {
		return errors.New("sqs: ChangeVisibility: ctx must be the context of a callback whose item is derived from a Source")
	}
	var errs error
	for _, result := range results {
		select {
		case err := <-result:
			errs = errors.Join(errs, err)
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return errs
}
