package sqs

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/sqs/internal/lease"
	"github.com/sluice/sluice/stream/broker"
)

// ErrLeaseLost is in the cause of a callback's context when that is canceled because the message's lease has ended:
// it could not be extended in time, or it reached [MaxLease]. Read it with [context.Cause].
var ErrLeaseLost = lease.ErrLost

// Backoff returns the delay before a failed message is redelivered, given its receive count. The result is rounded
// up to whole seconds, and limited to the longest delay that the server accepts. It is called concurrently.
type Backoff func(receiveCount int) time.Duration

// Redeliver sets when a failed message is redelivered. By default that is when its visibility timeout expires, as
// redrive policies assume. During the delay the message occupies no worker and counts toward no limit.
func Redeliver(backoff Backoff) SourceOption {
	return sourceOption(func(c *sourceConfig) error {
		if c.redeliveryBackoff = backoff; backoff == nil {
			return errors.New("Redeliver(nil): pass a Backoff")
		}
		return nil
	})
}

// Immediately redelivers a failed message with no delay, so one that keeps failing reaches the redrive policy's
// maxReceiveCount within moments.
func Immediately() Backoff { return Linear(0, 0) }

// Linear delays by first after the first receive, and by step more after each further receive.
func Linear(first, step time.Duration) Backoff {
	return func(receiveCount int) time.Duration {
		return clampDelay(float64(first)+float64(step)*float64(max(receiveCount, 1)-1), lease.MaxVisibility)
	}
}

// Exponential delays by first after the first receive, and doubles the delay after each further one, up to maximum.
func Exponential(first, maximum time.Duration) Backoff {
	return func(receiveCount int) time.Duration {
		return clampDelay(math.Ldexp(float64(first), min(max(receiveCount, 1)-1, 64)), maximum)
	}
}

// Jitter returns a Backoff whose delay is uniformly random between half of b's delay and all of it.
func (b Backoff) Jitter() Backoff {
	return func(receiveCount int) time.Duration {
		delay := max(b(receiveCount), 0)
		return delay - rand.N(delay/2+1)
	}
}

func clampDelay(nanoseconds float64, maximum time.Duration) time.Duration {
	return time.Duration(max(0, min(nanoseconds, float64(min(maximum, lease.MaxVisibility)))))
}

// getRedeliveryDelayFunc returns the backoff of [Redeliver], or nil if there is none. A panic in it is logged, and the
// delay is then the visibility timeout.
func (s *source) getRedeliveryDelayFunc() Backoff {
	if s.redeliveryBackoff == nil {
		return nil
	}
	return func(receiveCount int) time.Duration {
		delay := s.visibility
		if err := failure.CatchPanic(func() error { delay = s.redeliveryBackoff(receiveCount); return nil }); err != nil {
			s.reporter.Log.Error("the redelivery backoff failed", failure.BuildLogAttrs(err)...)
		}
		return delay
	}
}

// ChangeVisibility sets the visibility timeout of the messages from which a callback's item is derived to d, counted
// from now, and waits for SQS to confirm it. Slow work does not need it, because leases are extended automatically;
// extension resumes near the end of d. If the item fails before then, it is redelivered when d ends, unless
// [Redeliver] or the error sets another delay.
func ChangeVisibility(ctx context.Context, d time.Duration) error {
	if d <= 0 || d > lease.MaxVisibility {
		return fmt.Errorf("sqs: ChangeVisibility(%v): the duration must be above zero and at most %v; to redeliver a message "+
			"immediately, fail it with stream.RetryAfter(err, 0)", d, lease.MaxVisibility)
	}
	var results []<-chan error
	for message := range broker.ListMessages[Message](ctx) {
		if l := lease.FromMessage(message); l != nil {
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
