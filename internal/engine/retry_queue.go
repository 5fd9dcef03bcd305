package engine

import (
	"reflect"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/internal/wakeup"
)

const (
	// IdleCloseDelay is how long all later stages must be idle before a stream that is kept open for retries concludes that they
	// wait for its end.
	IdleCloseDelay = 10 * time.Millisecond
	// maxIdleCheckInterval bounds the interval between two checks for that, which doubles while the stages are busy.
	maxIdleCheckInterval = 500 * time.Millisecond
	// newItemsPerRetry is how many new items a stage starts for each retry while it has both, so that a backlog starves no retry.
	newItemsPerRetry = 3
)

// retryQueue is the items that re-enter an edge after a failure. They wait beside its buffer, so that adding one never blocks.
// The edge's lock guards it.
type retryQueue struct {
	ready        deque.Queue[*ack.Checkpoint]
	readCount    uint64
	newItemCount int // read since the last retry
	closeSignals []chan<- struct{}

	firmHoldCount, holdCount int
	ignoresHolds             bool // those that are not firm
	idleTimer                *time.Timer
}

func (q *retryQueue) keepsOpen() bool {
	return q != nil && (q.ready.Len() > 0 || q.firmHoldCount > 0 || q.holdCount > 0 && !q.ignoresHolds)
}

// canStartRetry reports whether a retry waits, and retries occupy fewer than half of the workers. The caller holds the lock.
func (e *edgeState) canStartRetry() bool {
	return e.retries != nil && e.retries.ready.Len() > 0 && int(e.reader.retries.busyCount.Load()) < max(1, e.reader.Workers.limit/2)
}

// takeRetry returns the retry that should start now, or nil. The caller holds the lock.
func (e *edgeState) takeRetry(hasNewItems bool) *ack.Checkpoint {
	q := e.retries
	if q.newItemCount++; !e.canStartRetry() || hasNewItems && q.newItemCount <= newItemsPerRetry {
		return nil
	}
	q.newItemCount = 0
	q.readCount++
	counts := &e.reader.retries
	counts.readCount.Add(1)
	counts.busyCount.Add(1)
	counts.readyCount.Add(-1)
	return q.ready.Pop()
}

func (e *edgeState) getRetries() *retryQueue {
	if e.retries == nil {
		e.retries = new(retryQueue)
	}
	return e.retries
}

// Accepts implements [ack.Input].
func (e *Edge[T]) Accepts(value any) bool {
	_, ok := value.(T)
	return ok || value == nil && reflect.TypeFor[T]().Kind() == reflect.Interface
}

// AddHold implements [ack.Input].
func (e *edgeState) AddHold(isFirm bool) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.isEnded || e.isAbandoned {
		return false
	}
	e.addHolds(isFirm, +1)
	return true
}

// RemoveHold implements [ack.Input].
func (e *edgeState) RemoveHold(isFirm bool) {
	e.mu.Lock()
	e.addHolds(isFirm, -1)
	mayEnd := e.isClosed && e.retries.firmHoldCount == 0
	e.mu.Unlock()
	if mayEnd {
		e.wakeReader()
	}
}

func (e *edgeState) addHolds(isFirm bool, delta int) {
	if q := e.getRetries(); isFirm {
		q.firmHoldCount += delta
	} else {
		q.holdCount += delta
	}
}

// PushRetry implements [ack.Input].
func (e *edgeState) PushRetry(checkpoint *ack.Checkpoint) bool {
	e.mu.Lock()
	isAbandoned := e.isAbandoned
	if !isAbandoned {
		e.retries.ready.Push(checkpoint)
		e.reader.retries.readyCount.Add(1)
	}
	e.mu.Unlock()
	e.wakeReader()
	return !isAbandoned
}

// IsClosed implements [ack.Input].
func (e *edgeState) IsClosed(closed chan<- struct{}) bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if q := e.getRetries(); closed != nil && !slices.Contains(q.closeSignals, closed) {
		q.closeSignals = append(q.closeSignals, closed)
	}
	return e.isClosed
}

// markClosed is called with the lock held.
func (e *edgeState) markClosed() {
	if e.isClosed = true; e.retries == nil {
		return
	}
	for _, closed := range e.retries.closeSignals {
		wakeup.Send(closed)
	}
}

// takeUnreadRetries empties the queue of an abandoned edge. The caller holds the lock.
func (e *edgeState) takeUnreadRetries() (unread []*ack.Checkpoint) {
	for e.retries != nil && e.retries.ready.Len() > 0 {
		unread = append(unread, e.retries.ready.Pop())
		e.reader.retries.readyCount.Add(-1)
	}
	return unread
}

// watchForIdleStages has the holds of a closed edge lapse once its reader and all later stages are idle. It polls, because this
// happens only at the end of an input. The caller holds the lock.
func (e *edgeState) watchForIdleStages() {
	q := e.retries
	if q.idleTimer != nil || q.ignoresHolds || q.firmHoldCount > 0 {
		return
	}
	monitor, interval := &Monitor{stages: append(ListDownstream(e.reader), e.reader)}, IdleCloseDelay
	var (
		idleVersion uint64
		wasIdle     bool
	)
	q.idleTimer = time.AfterFunc(0, func() {
		version, isIdle := monitor.AreAllIdle()
		e.mu.Lock()
		ignoresHolds := isIdle && wasIdle && version == idleVersion && q.firmHoldCount == 0
		if idleVersion, wasIdle, interval = version, isIdle, min(2*interval, maxIdleCheckInterval); isIdle {
			interval = IdleCloseDelay
		}
		if q.ignoresHolds = ignoresHolds; ignoresHolds || e.isEnded || q.firmHoldCount > 0 {
			q.idleTimer = nil
		} else {
			q.idleTimer.Reset(interval)
		}
		e.mu.Unlock()
		if ignoresHolds {
			e.wakeReader()
		}
	})
}

// addCheckpoint returns the handle with which a batch travels on edge. A failure in any later stage re-enters at the last edge
// on which the batch was intact. A batch whose value an operator has replaced is sealed instead.
func addCheckpoint(edge ack.Input, value any, handle ack.Handle) ack.Handle {
	batch := ack.FindIndexableBatch(handle)
	if batch.Values == nil {
		return handle
	}
	if !batch.HasValues(value) {
		ack.Seal(handle)
		return handle
	}
	checkpoint := &ack.Checkpoint{Inner: handle, Input: edge, IsBatch: true}
	if ack.GetOrigin(batch).IsShared() {
		checkpoint.Hold()
	}
	if previous := batch.SwapCheckpoint(checkpoint); previous != nil {
		previous.EndHold()
	}
	return checkpoint
}

// GetRetryInput returns the input at which an item that fails in stage re-enters, or nil if the stage has several.
func GetRetryInput(stage *Stage) ack.Input {
	if len(stage.inputs) != 1 {
		return nil
	}
	return stage.inputs[0]
}

// HasReadyRetries reports whether a retry waits for one of the stage's workers.
func HasReadyRetries(stage *Stage) bool { return stage.retries.readyCount.Load() > 0 }
