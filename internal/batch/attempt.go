package batch

import (
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/apierror"
)

// attemptResult describes a request for congestion control, and lists the entries to retry.
type attemptResult[E any] struct {
	succeeded bool // the call did, though entries may have failed
	throttled bool // the call or any entry was
	timedOut  bool
	elapsed   time.Duration
	retries   []entry[E]
}

// attemptBatch sends entries once, and calls OnDone for those whose result is final.
func (b *Batcher[E, R]) attemptBatch(request *Request[E, R], entries []entry[E], timeout time.Duration) (result attemptResult[E]) {
	// The batch shares an array with the backlog, which would keep its values alive.
	defer clear(entries)
	if entries = b.dropRejectedEntries(entries); len(entries) == 0 {
		return result
	}
	request.reset(entries)
	startedAt := b.getTime()
	ctx, cancel := context.WithTimeout(b.ctx, timeout)
	callErr := b.config.Call(ctx, request)
	cancel()
	result.succeeded, result.elapsed = callErr == nil, b.getTime()-startedAt
	class := apierror.Classify(callErr)
	result.timedOut = class.IsTimeout

	// One invalid entry can make a broker reject a whole request. Bisection isolates it, so that the others succeed.
	if class.Kind == apierror.InvalidRequest || class.Kind == apierror.LeaseLost {
		if class.IsTooLarge {
			b.mu.Lock()
			b.maxBytes = b.config.FallbackMaxBytes
			b.mu.Unlock()
		}
		if index := findSplitIndex(entries); index > 0 {
			first, second := b.attemptBatch(request, entries[:index], timeout), b.attemptBatch(request, entries[index:], timeout)
			result.retries = slices.Concat(first.retries, second.retries)
			return result
		}
	}

	for i, e := range entries {
		value, err := request.getResult(i, callErr)
		if class := apierror.Classify(err); class.Kind == apierror.Transient {
			result.throttled = result.throttled || class.IsThrottled
			e.failureCount++
			if cause := context.Cause(b.ctx); cause != nil {
				err = cause
			} else if b.config.ShouldRetry == nil || b.config.ShouldRetry(e.value, e.failureCount, err) {
				result.retries = append(result.retries, e)
				continue
			}
		}
		b.config.OnDone(e.value, value, err)
	}
	return result
}

// dropRejectedEntries fails the entries that BeforeAttempt rejects, or all if the context has ended, and returns the rest.
func (b *Batcher[E, R]) dropRejectedEntries(entries []entry[E]) []entry[E] {
	contextErr := context.Cause(b.ctx)
	remaining := entries[:0]
	for _, e := range entries {
		err := contextErr
		if err == nil && b.config.BeforeAttempt != nil {
			err = b.config.BeforeAttempt(e.value)
		}
		if err == nil {
			remaining = append(remaining, e)
			continue
		}
		var zero R
		b.config.OnDone(e.value, zero, err)
	}
	return remaining
}

// findSplitIndex returns the first boundary between units at or after the middle of entries, or else the last one
// before it, or 0 if entries is one unit.
func findSplitIndex[E any](entries []entry[E]) int {
	index := 0
	for i := 1; i < len(entries) && index < len(entries)/2; i++ {
		if entries[i].unitID != entries[i-1].unitID {
			index = i
		}
	}
	return index
}
