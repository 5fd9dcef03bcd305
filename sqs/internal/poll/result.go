package poll

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

var (
	// Backoff spaces the attempts of a call that keeps failing.
	Backoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 5 * time.Second}
	// emptyBackoff spaces receives that return no message without waiting.
	emptyBackoff = backoff.Policy{Base: 50 * time.Millisecond, Max: time.Second}
)

// minEmptyTime is how long a long poll must have continued after the source's last delete or release, which may have
// made messages receivable, for its empty response to count toward UntilEmpty.
const minEmptyTime = 500 * time.Millisecond

// maxCopyLateness is how long after its due time a deferred copy can become visible: it lingers, and its delay is rounded up.
const maxCopyLateness = 3 * time.Second

// handleResult applies a receive's result to the policies, and reports whether polling has finished.
func (p *Poller) handleResult(ctx context.Context, r *receive) (isFinished bool, err error) {
	now := time.Now()
	concurrency := max(r.concurrency, p.inFlight.countActive())
	p.inFlight.remove(r)
	p.pacer.RecordResult(now, r.err != nil && sqsapi.IsThrottled(r.err))
	if r.err != nil {
		return false, p.handleFailure(now, r)
	}
	p.Reporter.RecordSuccess(sqsapi.OpReceive.String())
	p.concurrency.recordResponse(now, response{
		ReceiveStats: r.stats, requestedCount: r.MaxMessages, concurrency: concurrency,
		othersWaiting: p.CountInFlight() > 0 && now.After(p.getPresumedEmptyAt()), waitingRequestCount: p.Queue.CountWaitingRequests(),
	})
	p.receiveSucceeded, p.failureCount, p.backoffUntil, p.isProbing, p.probeCount = true, 0, time.Time{}, false, 0
	p.lastResponseShort = r.stats.MessageCount < r.MaxMessages
	if r.stats.MessageCount == 0 {
		return p.handleEmptyResponse(ctx, now, r)
	}
	p.size.recordResponse(r.stats.MessageCount)
	p.earlyShare += (1 - math.Pow(earlyShareDecay, float64(r.stats.MessageCount))) * (float64(r.stats.EarlyCount)/float64(r.stats.MessageCount) - p.earlyShare)
	p.flow.recordResponse(r.MaxMessages, r.stats)
	p.emptyCount, p.receivedAt, p.noInFlightSince = 0, now, time.Time{}
	return false, nil
}

func (p *Poller) handleEmptyResponse(ctx context.Context, now time.Time, r *receive) (isFinished bool, err error) {
	p.emptyCount++
	p.inFlight.clearStalled() // the older receives are probably waiting for messages too
	if now.Sub(r.startedAt) < time.Second {
		p.backoffUntil = r.startedAt.Add(emptyBackoff.ComputeDelay(p.emptyCount))
		return false, nil // a response that did not wait does not show that the queue is empty
	}
	isSettled := !p.noInFlightSince.IsZero() && now.Sub(p.noInFlightSince) >= minEmptyTime
	if !p.UntilEmpty || p.CountInFlight() > 0 || !isSettled && !p.StopWithInFlight {
		return false, nil
	}
	if r.startedAt.Before(p.GetDeferredUntil().Add(maxCopyLateness)) {
		return false, nil
	}
	return p.empty.evaluate(now, emptyObservation{
		visibleCount: p.CountVisible(ctx), emptyPollCount: p.emptyCount, deletedCount: p.Table.Counters.Deleted.Load(),
		isGroupLocked: now.Before(p.Table.GetGroupLockedUntil().Add(minEmptyTime)),
	})
}

// handleFailure schedules a retry, or returns an error if a retry cannot succeed.
func (p *Poller) handleFailure(now time.Time, r *receive) error {
	if r.isRetry && sqsapi.GetKind(r.err) == sqsapi.InvalidRequest {
		// SQS rejects an AttemptID once its messages have changed state. If the cause is another, the next receive,
		// which has a new ID, fails too.
		return nil
	}
	// A denial after a successful receive can be caused by a rotation of credentials.
	if kind := sqsapi.GetKind(r.err); kind != sqsapi.Transient && (kind != sqsapi.AccessDenied || !p.receiveSucceeded) {
		return fmt.Errorf("cannot receive: %w", r.err)
	}
	p.concurrency.recordFailure()
	cutoff, timedOut := isCutoff(r.err)
	isSlowCutoff := cutoff && now.Sub(r.startedAt) >= minStallTime
	if isSlowCutoff {
		p.concurrency.recordCutoff()
	}
	// A repeated attempt returns the same response, however few messages it requests.
	if r.AttemptID != "" && (!r.isRetry || !isSlowCutoff) {
		p.retryAttemptIDs = append(p.retryAttemptIDs, r.AttemptID)
	}
	if cutoff && p.waitTime.recordFailure(now, now.Sub(r.startedAt), timedOut) {
		p.Reporter.Log.Warn("a long poll was ended early by a proxy or the HTTP client, so the wait time is shortened",
			"wait_time", p.waitTime.getWaitTime(now), "error", r.err.Error())
		return nil
	}
	p.Reporter.RecordFailure(sqsapi.OpReceive.String(), "a receive failed, and will be retried", r.err)
	// Receives that were in flight together count as one failure.
	if !r.startedAt.Before(p.failedAt) {
		p.failureCount++
		p.failedAt, p.backoffUntil = now, now.Add(Backoff.ComputeDelay(p.failureCount))
	}
	return nil
}
