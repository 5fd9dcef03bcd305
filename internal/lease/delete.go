package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/apierror"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/failure"
)

const (
	// maxLateDelete is how long after its lease has expired the delete of an unordered queue's message is retried.
	maxLateDelete = 5 * time.Minute
	// deniedRetryInterval is the delay before a denied delete is retried.
	deniedRetryInterval = 2 * time.Second
)

// deleteBackoff has a low maximum so that, when an outage ends, the deletes arrive before the leases expire.
var deleteBackoff = backoff.Policy{Base: 50 * time.Millisecond, Max: 2 * time.Second}

// denial is a period in which the broker denies delete calls.
type denial struct {
	startedAt time.Time
	err       error
}

// SetPollState updates the state that decides the linger time of deletes, and flushes them if they now block polling.
func (t *Table) SetPollState(state PollState) {
	t.mu.Lock()
	becameBlocked := state.BlockedOnDeletes && !t.pollState.BlockedOnDeletes
	t.pollState = state
	t.mu.Unlock()
	if becameBlocked {
		t.deletes.Flush()
	}
}

// startDelete adds l to the delete batcher. The caller holds the lock.
func (t *Table) startDelete(l *Lease) {
	l.state = stateDeleting
	t.deletes.AddWithLinger(computeDeleteLinger(deleteContext{
		PollState: t.pollState, isLastInPipeline: t.processingCount == 0, locksGroup: l.IsGroupTail, groupHasBacklog: l.GroupHasBacklog,
	}, t.DeleteLinger), l)
}

// sendDeletes is the batcher's call, which also records round trips and denials. A delete is the only frequent call that
// never waits on the server, so it measures the round trip.
func (t *Table) sendDeletes(ctx context.Context, request *Request) error {
	start := time.Now()
	err := t.Delete(ctx, request)
	if err == nil {
		t.deleteRoundTrip.Store(int64(time.Since(start)))
		t.Reporter.RecordSuccess(opDelete)
	}
	if isCallDenied(err) {
		t.recordDenial(ctx, err)
	} else if t.AreDeletesDenied() && apierror.GetKind(err) != apierror.Transient {
		t.deleteDenial.Store(nil)
		t.Notify()
	}
	return err
}

func isCallDenied(err error) bool {
	class := apierror.Classify(err)
	return class.Kind == apierror.AccessDenied && !class.IsEntry
}

// recordDenial stops the source's polling, and delays the call's retry.
func (t *Table) recordDenial(ctx context.Context, err error) {
	t.deleteDenial.CompareAndSwap(nil, &denial{time.Now(), err})
	t.Notify()
	t.Reporter.RecordFailure(opDelete, "a finished message could not be acknowledged, so no more are received until an acknowledgement succeeds", err)
	select {
	case <-time.After(deniedRetryInterval):
	case <-t.closing:
	case <-ctx.Done():
	}
}

// AreDeletesDenied reports whether a delete call was denied and none has succeeded since. A message that is received
// in that state would be processed again and again, and then dead-lettered.
func (t *Table) AreDeletesDenied() bool { return t.deleteDenial.Load() != nil }

// GetFatalDeleteError returns an error if deletes have been denied for at least gracePeriod and none has ever
// succeeded. A denial after a success is not fatal, since it can be caused by a rotation of credentials.
func (t *Table) GetFatalDeleteError(gracePeriod time.Duration) error {
	d := t.deleteDenial.Load()
	if d == nil || t.Counters.Deleted.Load()+t.Counters.Deferred.Load() > 0 || time.Since(d.startedAt) < gracePeriod {
		return nil
	}
	return fmt.Errorf("cannot delete finished messages: allow %s: %w", t.DeletePermission, d.err)
}

// TakeDeleteRoundTrip returns the duration of the latest delete call since it was last called, or zero if none ended.
func (t *Table) TakeDeleteRoundTrip() time.Duration { return time.Duration(t.deleteRoundTrip.Swap(0)) }

func (t *Table) shouldRetryDelete(l *Lease, _ int, err error) bool {
	t.mu.Lock()
	retryUntil := l.expiry
	t.mu.Unlock()
	if !t.IsOrdered {
		retryUntil = retryUntil.Add(maxLateDelete)
	}
	// During a denial the retries continue, because only a response to a delete ends it.
	if time.Now().After(retryUntil) && !t.AreDeletesDenied() {
		return false
	}
	t.Reporter.RecordFailure(opDelete, "an acknowledgement failed, and will be retried", err)
	return true
}

func (t *Table) finishDelete(l *Lease, _ struct{}, err error) {
	t.mu.Lock()
	if isCallDenied(err) && !t.isClosed {
		t.deletes.Add(l)
		t.mu.Unlock()
		return
	}
	t.markEnded(l)
	afterDelete := l.afterDelete
	t.mu.Unlock()

	switch {
	case err == nil && l.isDeferred:
		t.Counters.Deferred.Add(1)
	case err == nil:
		t.Counters.Deleted.Add(1)
	default:
		t.Counters.FailedDeletes.Add(1)
		t.Reporter.RecordFailure(opDelete, "a finished message could not be acknowledged, and may be delivered again", err)
	}
	if err != nil || l.isDeadLettered {
		afterDelete = nil
	}
	if l.isDeferred || t.OnDelete == nil && afterDelete == nil {
		t.releaseCapacity(l)
		return
	}
	// The message counts toward the limits until its hooks have returned, which bounds their goroutines.
	t.hooks.Go(func() error {
		defer t.releaseCapacity(l)
		for _, hook := range afterDelete {
			t.runHook(func() { hook(t.ctx) })
		}
		if t.OnDelete != nil {
			t.runHook(func() { t.OnDelete(l, err) })
		}
		return nil
	})
}

// runHook calls hook and logs a panic, which does not change the message's outcome.
func (t *Table) runHook(hook func()) {
	if err := failure.CatchPanic(func() error { hook(); return nil }); err != nil {
		t.Reporter.Log.Error("a delete hook failed", failure.BuildLogAttrs(err)...)
	}
}
