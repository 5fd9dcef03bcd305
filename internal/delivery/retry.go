package delivery

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/suspension"
)

// reason is why an item is suspended, as snapshots show it.
type reason string

const (
	reasonOutage    reason = "outage"    // it failed while its stage was unhealthy
	reasonIsolation reason = "isolation" // it is a failed batch, or a part of one
	reasonBackoff   reason = "backoff"   // its attempt counted, and the broker would not redeliver it
	reasonSnooze    reason = "snooze"    // it has not failed
)

// retry is an item that has failed, from then until it succeeds or returns to its source. The lock of retryState guards it.
//
// It is in one of three states. It waits in its retrier's list, with a firm hold on its input. It is queued at that input. Or it is in
// the graph, behind a checkpoint that calls OnSettle.
type retry struct {
	state     *retryState
	retrier   *Retrier // of the stage in which it last failed
	input     ack.Input
	item      Item
	messages  []*Message
	isRebuilt bool // it is a batch, whose value is rebuilt from its members

	failure           *Failure // its last
	hasFailed         bool     // since it last entered the graph
	hasFailedAlone    bool
	isQueued          bool
	history           suspension.Item
	firstSuccessCount uint64 // the stage's, at its first failure
	attemptCount      int    // its attempts that have counted, and were followed by another in this process

	reason         reason // empty while it is not counted as suspended
	health         *probedHealth
	tenant         TenantPermit // nil unless a FairBy has named one
	probed         *probedHealth
	pair           *halves
	isSplitPending bool // it only waits for the delay that its error requests
	cannotWait     bool // it is isolated without waiting for its stage to recover
}

// halves is the two halves of a batch. If only one fails, the cause is in that one, and it is split at once.
type halves struct{ hasSuccess bool }

func listMessages(handle ack.Handle) (messages []*Message) {
	for _, message := range ack.ListMessages(handle) {
		messages = append(messages, FromHandle(message))
	}
	return messages
}

// visitRetries calls visit for each retry that handle's item is derived from.
func visitRetries(handle ack.Handle, visit func(*retry)) {
	ack.Walk(handle, func(h ack.Handle) bool {
		if checkpoint, ok := h.(*ack.Checkpoint); ok {
			if t, _ := checkpoint.GetRetry().(*retry); t != nil {
				visit(t)
			}
		}
		return true
	})
}

func (t *retry) setItem(item Item) {
	t.item, t.messages = item, listMessages(item.Handle)
	for _, m := range t.messages {
		t.attemptCount = max(t.attemptCount, m.getRecovery().initialRetryCount)
	}
}

// inherit continues the history of batch, from which a partial error has taken the item.
func (t *retry) inherit(batch ack.Handle) {
	checkpoint, ok := batch.(*ack.Checkpoint)
	if !ok {
		return
	}
	if previous, _ := checkpoint.GetRetry().(*retry); previous != nil && previous.retrier == t.retrier {
		t.history, t.firstSuccessCount = previous.history, previous.firstSuccessCount
		if len(previous.messages) == len(t.messages) {
			t.attemptCount, t.hasFailedAlone = previous.attemptCount, previous.hasFailedAlone
		}
	}
}

// newPart returns the retry of a part of t's batch.
func (t *retry) newPart(item Item) *retry {
	part := &retry{
		state: t.state, retrier: t.retrier, input: t.input, isRebuilt: true, failure: t.failure, health: &t.retrier.health,
		history: t.history, firstSuccessCount: t.firstSuccessCount, cannotWait: t.cannotWait,
	}
	part.setItem(item)
	part.history.IsRetry, part.history.MaySplit, part.history.SuspendedAt = true, true, time.Time{}
	if part.history.IsBatch = canSplit(item.Handle); !part.history.IsBatch {
		part.history.RetryCount = 0
	}
	part.activate(reasonIsolation)
	return part
}

// activate counts the item as suspended. It stays so during its retries, so that the queues behind it are counted once.
func (t *retry) activate(reason reason) {
	r := t.retrier
	if t.reason == "" {
		r.activeCount++
		r.isClean.Store(false)
		addSuspended(t.item.Handle, +1)
		visitRetries(t.item.Handle, (*retry).endProbe) // a probe that the item is derived from is not settled until the item is
	} else {
		r.suspendedCount[t.reason] -= t.countItems()
	}
	t.reason = reason
	r.suspendedCount[reason] += t.countItems()
}

func (t *retry) deactivate() {
	if t.endProbe(); t.reason != "" {
		t.retrier.activeCount--
		t.retrier.suspendedCount[t.reason] -= t.countItems()
		t.reason = ""
		if addSuspended(t.item.Handle, -1); t.tenant != nil {
			t.tenant.Pause() // another part of its message may still be suspended
		}
	}
}

func (t *retry) countItems() int { return max(len(t.messages), 1) }

// endProbe lets the next probe start after an interval. Measuring that from the end leaves a gap for new messages, even if each
// probe waits at a breaker, which pauses the sources.
func (t *retry) endProbe() {
	if t.probed != nil {
		now := time.Now()
		t.probed.probeAt, t.probed = now.Add(t.probed.ComputeProbeInterval(now)), nil
		t.retrier.wake()
	}
}

// cancelProbe lets the next probe start at once, if the item is one.
func (t *retry) cancelProbe() {
	t.state.mu.Lock()
	defer t.state.unlock()
	if t.probed != nil {
		t.probed.probeAt, t.probed = time.Now(), nil
		t.retrier.wake()
	}
}

func (t *retry) recordSuccess() {
	if t.deactivate(); t.pair != nil {
		t.pair.hasSuccess, t.pair = true, nil
		t.retrier.wake()
	}
}

// start has the item re-enter the graph, once its tenant has a free worker. It ends the item's firm hold.
func (t *retry) start() {
	r := t.retrier
	if t.tenant == nil || t.tenant.Resume(func() {
		r.mu.Lock()
		defer r.unlock()
		t.enqueue()
	}) {
		t.enqueue()
	}
}

func (t *retry) enqueue() {
	if t.isRebuilt {
		t.rebuild()
		batch := ack.FindBatch(t.item.Handle)
		for i := range batch.Len() {
			beginRetry(batch.GetMember(i))
		}
	} else {
		beginRetry(t.item.Handle)
	}
	checkpoint := &ack.Checkpoint{Inner: t.item.Handle, Input: t.input, Value: t.item.Value, IsBatch: t.isRebuilt}
	checkpoint.SetRetry(t)
	if checkpoint.Hold(); t.isRebuilt {
		ack.FindBatch(checkpoint).SwapCheckpoint(checkpoint)
	}
	if t.isQueued = true; !t.input.PushRetry(checkpoint) {
		t.retrier.afterUnlock = append(t.retrier.afterUnlock, func() { ack.Settle(checkpoint, ack.Released) })
	}
	t.input.RemoveHold(true)
}

// rebuild replaces the item's batch by an intact one. Permits around the batch move to its members, and are counted there.
func (t *retry) rebuild() {
	previous := t.item.Handle
	if t.item = rebuildBatch(previous); t.reason != "" {
		addSuspended(t.item.Handle, +1)
		addSuspended(previous, -1)
	}
}

func beginRetry(handle ack.Handle) {
	if message := ack.FindWholeMessage(handle); message != nil {
		message.BeginRetry()
	}
}

// ShouldStart implements [ack.Retry].
func (t *retry) ShouldStart() bool {
	t.state.mu.Lock()
	defer t.state.unlock()
	t.isQueued = t.hasUnavailableMessage() || t.hasIsolationTimedOut()
	return !t.isQueued
}

// OnSplit implements [ack.Retry].
func (t *retry) OnSplit() {
	t.state.mu.Lock()
	defer t.state.unlock()
	t.deactivate()
}

// OnSettle implements [ack.Retry].
func (t *retry) OnSettle(status ack.Status) (isTaken bool) {
	t.state.mu.Lock()
	defer t.state.unlock()
	hasFailed, isQueued := t.hasFailed, t.isQueued
	t.hasFailed, t.isQueued = false, false
	switch {
	case hasFailed:
		t.decide()
	case status == ack.Done:
		t.recordSuccess()
		return false
	case isQueued && len(t.messages) > 0:
		t.cancel()
	default:
		t.deactivate()
		return false
	}
	return true
}

// hasUnavailableMessage reports whether the item must not be retried. A batch of submitted values is isolated even if one of its
// callers has left, since the others could not be retried in any other way.
func (t *retry) hasUnavailableMessage() bool {
	return slices.ContainsFunc(t.messages, func(m *Message) bool {
		return m.Handle.IsExpired() || m.Handle.IsWithdrawn() && (len(t.messages) == 1 || m.GetSource().CanHold)
	})
}

// tail is the later members of a run, which wait for the item before them to be settled.
type tail struct {
	*retry
	canEnter bool
}

// addTail returns a handle that replaces head, and has rest re-enter when it is settled.
func (r *Retrier) addTail(head ack.Handle, rest *retry, canEnter bool) ack.Handle {
	return &ack.Permit{Inner: head, Listener: tail{rest, canEnter && rest.input.AddHold(false)}}
}

func (tail) IsBlocking() bool { return true }

// OnSettle lets a run continue past a member that is not done, as its key would, unless the run's source keeps the order.
func (l tail) OnSettle(status ack.Status) {
	t := l.retry
	t.state.mu.Lock()
	defer t.state.unlock()
	if l.canEnter {
		defer t.input.RemoveHold(false)
	}
	if l.canEnter && (status == ack.Done || !IsInSourceRun(t.item.Handle)) && t.input.AddHold(true) {
		t.start()
	} else {
		t.skip()
	}
}
