package lease

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/apierror"
)

// A lease is in the visibility batcher at most once, and its timeout is chosen when each request is sent. A late
// extension therefore never overwrites a release or a redelivery delay.

const (
	// minRetryTime is the minimum remaining time of a lease at which a rejected extension is retried.
	minRetryTime = 2 * time.Second
	// maxTimeout keeps the arithmetic on a user's delay from overflowing.
	maxTimeout = 100 * 365 * 24 * time.Hour
)

var (
	errChangeObsolete = errors.New("the lease ended before its change was sent")
	errDelayLimit     = errors.New("the broker limits how long a message can stay leased after its receive")
	errChangePending  = errors.New("another change of the message's lease is pending")
)

// visibilityChange is a change other than an extension.
type visibilityChange struct {
	timeout        time.Duration
	result         chan error    // nil for a release
	search         delaySearch   // of a release
	requestedDelay time.Duration // of a release, before the search
	dueAt          time.Time     // replaces timeout in a deferral, and is zero otherwise
}

// ChangeKind is the purpose of a change. A broker with visibility timeouts can treat all kinds alike.
type ChangeKind uint8

// The kinds of change.
const (
	Extension ChangeKind = iota // the lease continues
	Release                     // the lease ends, and the message is redelivered after the timeout
	Deferral                    // like Release, but the delivery does not count as an attempt
	Deletion                    // the kind of a call to [Config.Delete], which GetChange never returns
)

// GetChange returns what to send for l. Only [Config.Change] may call it, for the entries of its request.
func (l *Lease) GetChange() (kind ChangeKind, timeout time.Duration) {
	return l.sentKind, l.sentTimeout
}

// releaseLease ends a lease so that its message is redelivered after delay. The caller holds the lock.
func (t *Table) releaseLease(l *Lease, delay time.Duration) {
	l.replacePendingChange(&visibilityChange{timeout: delay, requestedDelay: delay})
	// During a shutdown, one of this source's open polls would receive the message again and increment its count.
	if delay < t.MaxWaitTime && !t.receivesEnded && t.Draining.Err() != nil {
		l.state = stateReleaseDeferred
		t.deferredReleases = append(t.deferredReleases, l)
		return
	}
	l.state = stateReleasing
	t.schedule.remove(l)
	t.enqueueChange(l)
}

func (l *Lease) replacePendingChange(change *visibilityChange) {
	if l.pendingChange != l.sentChange {
		l.pendingChange.reportResult(ErrLost)
	}
	l.pendingChange = change
}

// reportResult passes err to the caller that waits for c, if there is one. The receiver may be nil.
func (c *visibilityChange) reportResult(err error) {
	if c != nil && c.result != nil {
		c.result <- err
	}
}

func (t *Table) enqueueChange(l *Lease) {
	if !l.isInBatcher {
		l.isInBatcher = true
		t.changes.Add(l)
	}
}

// SetVisibility starts to set the message's visibility timeout, and returns a channel that receives the result.
func (l *Lease) SetVisibility(timeout time.Duration) <-chan error {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	return l.table.requestChange(l, &visibilityChange{timeout: timeout})
}

// DeferInPlace starts a [Deferral], and returns a channel that receives the result. The lease must still be settled.
func (l *Lease) DeferInPlace(dueAt time.Time) <-chan error {
	l.table.mu.Lock()
	defer l.table.mu.Unlock()
	return l.table.requestChange(l, &visibilityChange{dueAt: dueAt})
}

func (t *Table) requestChange(l *Lease, change *visibilityChange) <-chan error {
	result := make(chan error, 1)
	switch {
	case l.state != stateProcessing || l.isInvalid || t.isClosed:
		result <- ErrLost
	case l.pendingChange != nil:
		result <- errChangePending
	default:
		l.pendingChange, change.result = change, result
		t.enqueueChange(l)
	}
	return result
}

func (t *Table) checkChangeIsNeeded(l *Lease) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if l.isInvalid || l.state == stateEnded || !time.Now().Before(l.expiry) {
		return errChangeObsolete
	}
	return nil
}

func (t *Table) sendChanges(ctx context.Context, request *Request) error {
	t.mu.Lock()
	now := time.Now()
	for _, l := range request.Entries {
		t.prepareChange(l, now)
	}
	t.mu.Unlock()
	return t.Change(ctx, request)
}

// prepareChange chooses l's entry in a request that is about to be sent. The caller holds the lock.
func (t *Table) prepareChange(l *Lease, now time.Time) {
	if l.sentChange != l.pendingChange {
		l.sentChange.reportResult(ErrLost) // it was replaced between two attempts
	}
	timeout := t.Visibility
	if l.sentChange, l.sentKind = nil, Extension; l.pendingChange != nil && l.state != stateReleaseDeferred {
		l.sentChange, timeout, l.hasLongTimeout = l.pendingChange, l.pendingChange.timeout, false
		if dueAt := l.sentChange.dueAt; !dueAt.IsZero() {
			l.sentKind, timeout = Deferral, dueAt.Sub(now)
		} else if l.sentChange.result == nil {
			l.sentKind = Release
		}
	} else {
		if l.state == stateProcessing && timeout < suspendedExtension && l.Message.IsSuspended() {
			timeout, l.hasLongTimeout = suspendedExtension, true
		}
		timeout = min(timeout, l.deadline.Sub(now)+settlementTime)
	}
	l.sentAt, l.sentTimeout = now, roundUp(t.limitTimeout(timeout, l.requestedAt, now), t.Precision)
}

// limitTimeout shortens a timeout that starts at now to the broker's MaxDuration.
func (t *Table) limitTimeout(timeout time.Duration, requestedAt, now time.Time) time.Duration {
	if t.MaxDuration == 0 {
		return min(timeout, maxTimeout)
	}
	return min(timeout, requestedAt.Add(t.MaxDuration).Sub(now))
}

// shouldRetryChange always retries; checkChangeIsNeeded ends the retries when the lease expires.
func (t *Table) shouldRetryChange(_ *Lease, _ int, err error) bool {
	t.Reporter.RecordFailure(opChange, "an extension or release of a lease failed, and will be retried", err)
	return true
}

// finishChange applies the final result of l's entry in a request.
func (t *Table) finishChange(l *Lease, _ struct{}, err error) {
	t.mu.Lock()
	change, state, wasValid := l.sentChange, l.state, !l.isInvalid
	l.sentChange, l.isInBatcher = nil, false
	if t.continueDelaySearch(l, change, err) {
		t.mu.Unlock()
		return
	}
	isShortened := change != nil && t.MaxDuration > 0 && (err == nil || change.search.rejected > 0) &&
		change.requestedDelay-change.search.accepted > 2*delayPrecision
	if l.pendingChange == change {
		l.pendingChange = nil
	}
	if err == nil && l.sentKind == Deferral {
		l.isDeferred, l.isInvalid = true, true
	}
	t.applyChangeResult(l, err)
	isLost := wasValid && l.isInvalid && !l.hasDuplicate && !l.isDeferred
	t.mu.Unlock()

	t.recordChangeResult(change, state, err)
	if isShortened {
		t.Reporter.LogFailure(opChange, "a redelivery delay was shortened, so its message returns early: use stream.Snooze for a long wait",
			errDelayLimit, "message", l.MessageID, "requested_delay", change.requestedDelay, "accepted_delay", change.search.accepted)
	}
	if isLost {
		t.markLost(l, translateError(err))
	}
	change.reportResult(translateError(err))
}

// continueDelaySearch retries a release with another delay if the server has rejected one as too long, and reports
// whether it did. SQS uses one error code for that and for an invalid receipt. The caller holds the lock.
func (t *Table) continueDelaySearch(l *Lease, change *visibilityChange, err error) bool {
	kind := apierror.GetKind(err)
	if t.MaxDuration == 0 || change == nil || change.result != nil || err != nil && kind != apierror.LeaseLost && kind != apierror.InvalidRequest {
		return false
	}
	delay, found := change.search.recordAttempt(l.sentTimeout, err == nil)
	if found {
		change.timeout = delay
		t.enqueueChange(l)
	}
	return found
}

// applyChangeResult advances l's state, and sends its next change if one is pending. The caller holds the lock.
func (t *Table) applyChangeResult(l *Lease, err error) {
	l.isInvalid = l.isInvalid || isHandleRejected(err)
	canChange := !l.isInvalid && !errors.Is(err, errChangeObsolete) && t.ctx.Err() == nil
	switch remaining := time.Until(l.getEndTime()); {
	case l.state == stateEnded:
	case l.state == stateReleasing:
		if l.pendingChange == nil || !canChange {
			t.endLease(l)
		}
	case l.isInvalid && l.hasDuplicate && isHandleRejected(err):
		t.setExpiry(l, l.deadline, l.deadline) // only MaxLease ends it
	case l.isInvalid:
		t.schedule.remove(l)
	case err == nil:
		expiry := l.sentAt.Add(l.sentTimeout)
		t.setExpiry(l, expiry, expiry.Add(-computeExtensionMargin(l.sentTimeout)))
	case canChange && remaining > minRetryTime:
		t.scheduleCheck(l, time.Now().Add(remaining/2))
	}

	switch {
	case l.pendingChange == nil || l.state == stateReleaseDeferred:
	case canChange && l.state != stateEnded:
		t.enqueueChange(l)
	default:
		l.replacePendingChange(nil)
	}
}

func isHandleRejected(err error) bool {
	kind := apierror.GetKind(err)
	return kind == apierror.LeaseLost || kind == apierror.QueueNotFound
}

// translateError maps the errors that mean the end of a lease to [ErrLost].
func translateError(err error) error {
	switch {
	case errors.Is(err, errChangeObsolete):
		return ErrLost
	case isHandleRejected(err) && !errors.Is(err, ErrLost):
		return fmt.Errorf("%w: %w", ErrLost, err)
	}
	return err
}

// recordChangeResult updates the counters, the log and the health state.
func (t *Table) recordChangeResult(change *visibilityChange, state state, err error) {
	switch kind := apierror.GetKind(err); {
	case err == nil || change != nil && change.search.accepted > 0:
		t.Reporter.RecordSuccess(opChange)
		if t.areChangesDenied.Store(false); change == nil {
			t.Counters.Extended.Add(1)
		} else if !change.dueAt.IsZero() {
			t.Counters.Deferred.Add(1)
		} else if change.result == nil {
			t.Counters.Released.Add(1)
		}
	case kind == apierror.AccessDenied && t.OnChangeDenied != nil:
		t.areChangesDenied.Store(true)
		t.OnChangeDenied(err)
	case errors.Is(err, errChangeObsolete), kind == apierror.LeaseLost:
		// Either the message was deleted first, or markLost reports the loss.
	case state == stateReleasing || !errors.Is(err, context.Canceled):
		t.Reporter.RecordFailure(opChange, "an extension or release of a lease failed, and will not be retried", err)
	}
}
