// Package backoff computes jittered exponential retry delays.
package backoff

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy is a delay that doubles from Base up to Max. Neither may be negative.
type Policy struct{ Base, Max time.Duration }

// ComputeNominalDelay returns the delay after failureCount consecutive failures, counted from 1, without jitter.
func (p Policy) ComputeNominalDelay(failureCount int) time.Duration {
	if doublings := max(failureCount, 1) - 1; p.Base <= p.Max>>doublings {
		return p.Base << doublings
	}
	return p.Max
}

// ComputeDelay is ComputeNominalDelay with jitter.
func (p Policy) ComputeDelay(failureCount int) time.Duration {
	return AddJitter(p.ComputeNominalDelay(failureCount))
}

// AddJitter returns a uniformly random delay between half of nominal and all of it, so concurrent callers spread out and none
// retries immediately.
func AddJitter(nominal time.Duration) time.Duration { return nominal - rand.N(nominal/2+1) }

// Sleep blocks for [Policy.ComputeDelay]. If ctx ends first, it returns the context's cause.
func (p Policy) Sleep(ctx context.Context, failureCount int) error {
	select {
	case <-time.After(p.ComputeDelay(failureCount)):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
