package stream

import (
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/engine"
)

// Backoff returns the delay before a message is tried again, given the attempt that has failed, counted from 1. It is called
// concurrently, and must not block.
type Backoff func(attempt int) time.Duration

// Redeliver sets when a failed message is tried again, on any broker. Give it to a source, or to [New] for all sources.
// [RetryAfter] overrides it for one error. By default an SQS message returns when its visibility timeout expires, and a message
// that is retried in the process, as on Kafka, waits from 100 ms to 30 s.
func Redeliver(backoff Backoff) Option { return engine.RedeliverSetting.NewOption(backoff) }

// Linear delays by first after the first attempt, and by step more after each further one.
func Linear(first, step time.Duration) Backoff {
	return func(attempt int) time.Duration {
		return time.Duration(max(0, min(float64(first)+float64(step)*float64(max(attempt, 1)-1), 1<<62)))
	}
}

// Exponential delays by first after the first attempt, and doubles the delay after each further one, up to maximum.
func Exponential(first, maximum time.Duration) Backoff {
	return backoff.Policy{Base: max(first, 0), Max: max(maximum, 0)}.ComputeNominalDelay
}

// Jitter returns a Backoff whose delay is uniformly random between half of b's delay and all of it.
func (b Backoff) Jitter() Backoff {
	return func(attempt int) time.Duration { return backoff.AddJitter(max(b(attempt), 0)) }
}
