package delivery

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/suspension"
	"github.com/sluice/sluice/internal/timer"
)

// maxSuspendedSnooze is the longest wait that a message spends in this process if its broker could defer it.
const maxSuspendedSnooze = time.Minute

// decide acts on the failure of an item whose last part is settled.
func (t *retry) decide() {
	r, f := t.retrier, t.failure
	switch {
	case t.hasUnavailableMessage() && f.isIsolable && !t.hasTimedOut():
		t.skip()
		return
	case t.hasUnavailableMessage():
		t.returnToSource(f)
		return
	case !t.input.AddHold(true):
		t.decideWithoutRetry()
		return
	case !f.DueAt.IsZero():
		t.decideWait()
		return
	}
	t.describeMessages()
	conditions := r.getConditions(t, time.Now())
	if t.history.IsBatch {
		t.history.IsHalf = t.pair != nil && !t.pair.hasSuccess
		t.apply(suspension.DecideBatch(&t.history, conditions))
		return
	}
	conditions.IsAtBound = t.messages[0].GetSource().isAtBound()
	t.apply(suspension.DecideMessage(&t.history, conditions))
}

// decideWithoutRetry handles a failure whose input has ended.
func (t *retry) decideWithoutRetry() {
	if t.failure.DueAt.IsZero() {
		t.describeMessages()
		conditions := t.retrier.getConditions(t, time.Now())
		if conditions.IsEnding = true; suspension.DecideMessage(&t.history, conditions) == suspension.Hide {
			t.hide()
			return
		}
	}
	t.returnToSource(t.failure)
}

// describeMessages updates what the policy knows about the item's messages and its last error.
func (t *retry) describeMessages() {
	r, f, now := t.retrier, t.failure, time.Now()
	facts := suspension.Messages{CanReturn: !ack.GetOrigin(t.item.Handle).FromLocal, FirstReceivedAt: now}
	canHold, isWorthWaiting := true, false
	delay := f.Class.Delay
	for _, m := range t.messages {
		state, _ := m.assess(f, t.attemptCount, true)
		canHold = canHold && m.GetSource().CanHold
		// A batch that only this process can retry would otherwise be split into single messages by every outage.
		isWorthWaiting = isWorthWaiting || state.attemptLimit > 0 || f.isIsolable && state.retriesLocally
		facts.CanReturn = facts.CanReturn && !state.retriesLocally
		facts.IsFinal = facts.IsFinal || state.isLastAttempt() && (f.isIsolable || state.chooseStep() != stepRetry)
		facts.Attempt, facts.AttemptLimit = max(facts.Attempt, m.Attempt), pickLimit(facts.AttemptLimit, state.attemptLimit)
		facts.FirstReceivedAt = timer.PickEarliest(facts.FirstReceivedAt, timer.PickEarliest(m.FirstReceivedAt, m.receivedAt))
		facts.HoldUntil = timer.PickEarliest(facts.HoldUntil, m.HoldUntil)
		if !m.FirstReceivedAt.IsZero() && r.stage.LastSuccessTime.Load() == 0 && now.Sub(m.FirstReceivedAt) > r.stage.Pipeline.GetUptime() {
			facts.InheritedWait = max(facts.InheritedWait, m.receivedAt.Sub(m.FirstReceivedAt))
		}
		if !f.isIsolable {
			delay, _ = m.GetSource().getRequestedDelay(f, state.attempt)
		}
	}
	t.history.NotBefore, t.history.IsBatch = now.Add(delay), f.isIsolable
	facts.IsProtected = r.isProtected && canHold && isWorthWaiting && f.IsEvidence && !f.Class.Permanent &&
		(facts.HoldUntil.IsZero() || t.history.NotBefore.Before(facts.HoldUntil))
	t.history.Messages = facts
}

func (r *Retrier) getConditions(t *retry, now time.Time) suspension.Conditions {
	c := suspension.Conditions{Now: now, Stage: r.health.Health, Tenant: t.health.Health, IsEnding: r.isEnding(t)}
	c.IsAtBound, c.IsSlowed = t.messages[0].GetSource().getIntakeState()
	return c
}

// isEnding also checks the sources, because a keyed stage keeps the input open for the items that are queued behind a suspended one.
func (r *Retrier) isEnding(t *retry) bool {
	return r.stage.Lifecycle.IsDraining() || t.input.IsClosed(r.signal) || engine.HaveExited(r.sources)
}

// apply carries out an action of the policy. The item has a firm hold, which every action ends or passes on.
func (t *retry) apply(action suspension.Action) {
	switch action {
	case suspension.Wait:
		t.history.Suspend(time.Now(), rand.Float64())
		if t.history.IsBatch {
			t.wait(reasonIsolation)
		} else {
			t.wait(reasonOutage)
		}
	case suspension.Retry:
		t.pair = nil
		t.start()
	case suspension.Probe:
		t.probe()
	case suspension.Split:
		t.isolate()
	case suspension.Count, suspension.CountNow:
		t.count(action == suspension.CountNow)
	case suspension.Hide:
		t.hide()
		t.input.RemoveHold(true)
	case suspension.Return:
		t.release()
		t.input.RemoveHold(true)
	}
}

// count makes the next attempt in the stage if the item's brokers would not, and otherwise leaves the failure to its sources.
func (t *retry) count(hasWaited bool) {
	f := t.failure
	if hasWaited {
		waited := *f
		waited.Class.Delayed, waited.Class.Delay = true, max(time.Until(t.history.NotBefore), 0)
		f = &waited
	}
	isLocal, delay := !t.retrier.stage.Lifecycle.IsDraining() && !ack.GetOrigin(t.item.Handle).IsFailureFatal, time.Duration(0)
	for _, m := range t.messages {
		state, messageDelay := m.assess(f, t.attemptCount, m.sharesAttempts() || m.GetSource().canRetry())
		// Once another part has failed for good, the whole message starts again anyway.
		isLocal, delay = isLocal && state.chooseStep() == stepRetry && !m.Handle.HasFailedPart(), max(delay, messageDelay)
	}
	if !isLocal {
		t.returnToSource(f)
		t.input.RemoveHold(true)
		return
	}
	t.attemptCount++
	for _, m := range t.messages {
		m.getRecovery().raiseOwnRetryCount(t.attemptCount)
	}
	t.history = suspension.Item{NotBefore: time.Now().Add(delay)}
	t.wait(reasonBackoff)
}

// isolate has a failed batch re-enter as two halves, unless that cannot help.
func (t *retry) isolate() {
	history, f := &t.history, t.failure
	isDraining, hasDelay := t.retrier.stage.Lifecycle.IsDraining(), time.Now().Before(history.NotBefore)
	t.cannotWait = !history.IsProtected || t.retrier.isEnding(t)
	// An error that requests a delay concerns the dependency, so without protection isolating is the last resort.
	isLastResort := !history.CanReturn || history.IsFinal && t.messages[0].GetSource().CanHold
	switch {
	case isDraining && (ack.CanRequeue(t.item.Handle) || hasDelay), t.hasIsolationTimedOut(),
		hasDelay && !history.HoldUntil.IsZero() && !history.NotBefore.Before(history.HoldUntil),
		f.Class.Delayed && !history.IsProtected && !isLastResort:
		t.cancel()
		t.input.RemoveHold(true)
	case hasDelay:
		t.isSplitPending = true
		t.wait(reasonIsolation)
	default:
		first, second := t.split(false)
		if second != nil {
			pair := new(halves)
			first.pair, second.pair = pair, pair
			defer second.start()
		}
		first.start()
	}
}

// probe has the item re-enter to show whether the stage works again. Of a batch only one member does, and the rest waits on.
func (t *retry) probe() {
	probe, health := t, t.health
	if t.pair = nil; t.history.IsBatch {
		var rest *retry
		if probe, rest = t.split(true); rest != nil && rest.messages == nil { // only local items remain
			defer rest.start()
		} else if rest != nil {
			rest.history.SuspendedAt, rest.history.MaySplit = t.history.SuspendedAt, true
			rest.wait(reasonIsolation)
		}
	}
	probe.probed, health.probeAt = health, time.Now().Add(probeTimeout)
	probe.start()
}

// split replaces t by two retries that each have a firm hold. second is nil if it follows first as its tail.
func (t *retry) split(takesOne bool) (first, second *retry) {
	t.deactivate()
	firstItem, secondItem, isOrdered := splitBatch(t.item.Handle, takesOne)
	second = t.newPart(secondItem)
	if isOrdered {
		firstItem.Handle = t.retrier.addTail(firstItem.Handle, second, true)
		return t.newPart(firstItem), nil
	}
	t.input.AddHold(true)
	return t.newPart(firstItem), second
}

// hasIsolationTimedOut reports whether a batch that cannot wait for its stage to recover has been split for too long.
func (t *retry) hasIsolationTimedOut() bool {
	r := t.retrier
	if !t.cannotWait || t.failure.Class.Permanent || t.failure.Class.Delayed || !t.failure.isIsolable ||
		slices.ContainsFunc(t.messages, (*Message).retriesLocally) {
		return false
	}
	timeout := suspension.IsolationTimeout
	if r.stage.Lifecycle.IsDraining() {
		timeout = r.stage.Pipeline.DrainTimeout / 4
	}
	return t.history.HasWaited(time.Now(), r.health.Health, timeout)
}

// decideWait keeps an item that has not failed until it is due, unless its broker should.
func (t *retry) decideWait() {
	f := t.failure
	t.history.HoldUntil = time.Time{}
	isAtBound := false
	for _, m := range t.messages {
		t.history.HoldUntil = timer.PickEarliest(t.history.HoldUntil, m.HoldUntil)
		isAtBound = isAtBound || m.GetSource().isAtBound()
	}
	isLong := time.Until(f.DueAt) > maxSuspendedSnooze || !t.history.HoldUntil.IsZero() && t.history.HoldUntil.Before(f.DueAt)
	if t.canDefer() && (isLong || isAtBound) {
		t.returnToSource(f)
		t.input.RemoveHold(true)
		return
	}
	t.wait(reasonSnooze)
}

func (t *retry) canDefer() bool { return t.failure.Class.Snoozed && CanDefer(t.item.Handle) }

// cancel ends a retry that cannot start: because of a stop or a lost lease, or because isolation has timed out.
func (t *retry) cancel() {
	switch {
	case !t.failure.DueAt.IsZero():
		t.returnToSource(t.failure)
	case t.reason == reasonBackoff || t.history.FailedAt.IsZero(), t.hasUnavailableMessage() && !t.hasTimedOut():
		t.skip()
	case t.history.IsProtected:
		t.hide()
	default:
		t.returnToSource(t.failure)
	}
}

func (t *retry) hasTimedOut() bool {
	return slices.ContainsFunc(t.messages, func(m *Message) bool { return m.isTimedOut.Load() })
}

// hide returns the item to its broker for long enough to outlast a deploy. Its attempt does not count.
func (t *retry) hide() {
	switch {
	case ack.GetOrigin(t.item.Handle).IsFailureFatal:
		t.returnToSource(t.failure)
	case t.history.CanReturn:
		r, minDelay := t.retrier, time.Until(t.history.NotBefore)
		r.hiddenCount, r.maxHideDelay = r.hiddenCount+len(t.messages), max(r.maxHideDelay, minDelay, suspension.ComputeHideDelay(t.history.Attempt))
		t.returnToSource(newHide(r.stage, minDelay))
	default:
		t.release()
	}
}

func (t *retry) release() {
	t.returnToSource(&Failure{Stage: t.retrier.stage, Class: failure.Class{Released: true}})
}

// skip releases an item for a reason that does not concern its messages.
func (t *retry) skip() {
	t.deactivate()
	handle, stage := t.item.Handle, t.retrier.stage
	t.retrier.afterUnlock = append(t.retrier.afterUnlock, func() {
		ack.MarkSkipped(handle)
		stage.Release(handle)
	})
}

// returnToSource ends the retries, and leaves f to the sources of the item's messages.
func (t *retry) returnToSource(f *Failure) {
	t.deactivate()
	t.retrier.logResumption()
	handle, stage := t.item.Handle, t.retrier.stage
	t.retrier.afterUnlock = append(t.retrier.afterUnlock, func() {
		if f.Record(handle); f.Class.Released {
			stage.Release(handle)
		} else {
			ack.Settle(handle, ack.Failed)
		}
	})
}
