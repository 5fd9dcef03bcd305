package delivery

import (
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/suspension"
)

// SuspensionListener is an [ack.Listener] whose permit blocks other items, so that they are suspended with its own.
type SuspensionListener interface {
	// OnSuspend is called when the permit's item is suspended (+1) and when that ends (-1). It must not block.
	OnSuspend(delta int)
}

// AddBlocked counts an item that is queued behind a suspended key or tenant as suspended (+1), or as no longer suspended (-1).
//
// A probe that has re-entered before that queue cannot reach its stage, and what it waits for may need a probe itself. So it stops
// being one.
func AddBlocked(handle ack.Handle, delta int) {
	if addSuspended(handle, delta); delta > 0 {
		visitRetries(handle, (*retry).cancelProbe)
	}
}

// addSuspended counts handle's item as suspended (+1) or no longer suspended (-1), with its sources and its keyed stages. The two calls
// come in pairs, both before the item is settled.
func addSuspended(handle ack.Handle, delta int) {
	for _, message := range ack.ListMessages(handle) {
		m := FromHandle(message)
		s := m.GetSource()
		s.mu.Lock()
		s.addSuspendedPart(m, delta)
		s.mu.Unlock()
	}
	ack.Walk(handle, func(h ack.Handle) bool {
		if permit, ok := h.(*ack.Permit); ok {
			if listener, ok := permit.GetListener().(SuspensionListener); ok {
				listener.OnSuspend(delta)
			}
		}
		return true
	})
}

// addSuspendedPart counts a part of a message that has its key's permit. The caller holds the lock.
func (s *Source) addSuspendedPart(m *Message, delta int) {
	if s.countSuspended(m, delta) && m.keyQueue != nil {
		s.keys.AddSuspended(m.keyQueue, delta)
	}
}

// countSuspended reports whether the part was the message's first to be suspended, or its last to be resumed.
func (s *Source) countSuspended(m *Message, delta int) (hasChanged bool) {
	if count := m.suspendedPartCount.Add(int32(delta)); count > 1 || count == 1 && delta < 0 {
		s.extraPartCount.Add(int64(delta))
		return false
	}
	s.suspendedCount.Add(int64(delta))
	s.suspendedBytes.Add(int64(delta * m.Size))
	s.State.Notify()
	return true
}

// CountSuspended returns the suspended messages and their bytes, up to the bound. The broker leaves them out of its own limits.
func (s *Source) CountSuspended() (messageCount, byteCount int) {
	return min(int(s.suspendedCount.Load()), s.Stage.Pipeline.SuspensionBound), int(min(s.suspendedBytes.Load(), suspension.MaxBytes))
}

func (s *Source) isAtBound() bool {
	return int(max(s.suspendedCount.Load(), s.extraPartCount.Load())) >= s.Stage.Pipeline.SuspensionBound || s.suspendedBytes.Load() >= suspension.MaxBytes
}

// countExcess estimates how many suspended messages are beyond the bound.
func (s *Source) countExcess() int {
	count, byteCount := s.suspendedCount.Load(), s.suspendedBytes.Load()
	return int(max(count-int64(s.Stage.Pipeline.SuspensionBound), count*(byteCount-suspension.MaxBytes)/max(byteCount, 1)))
}

// HideAtBound releases an item that would be queued behind a suspended key, if its source is at the bound and its broker will
// deliver it again. It reports whether it did.
func HideAtBound(stage *engine.Stage, handle ack.Handle) bool {
	message := ack.GetOrigin(handle).Message
	if message == nil {
		return false
	}
	m := FromHandle(message)
	if !m.GetSource().isAtBound() || !m.GetSource().CanHold || m.retriesLocally() || m.isFinalDelivery() {
		return false
	}
	m.recordFailure(newHide(stage, 0))
	stage.Release(handle)
	return true
}

// IsIntakePaused reports whether the broker must not receive for now, because its new messages all fail.
func (s *Source) IsIntakePaused() bool { return s.isIntakePaused.Load() }

// recordFirstFailure records that messageCount new messages, of which m is the first, have failed.
func (s *Source) recordFirstFailure(m *Message, messageCount int) {
	sentAt := m.SentAt
	if m.retriesLocally() {
		sentAt = time.Time{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intake.RecordFailure(time.Now(), messageCount, sentAt)
	s.hasFailureStreak.Store(true)
	s.updateIntake()
}

// endFailureStreak records that a message is done.
func (s *Source) endFailureStreak() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.intake = suspension.Intake{}
	s.hasFailureStreak.Store(false)
	s.updateIntake()
}

// getIntakeState reports whether the source counts as being at the bound, and whether it would be slowed there.
func (s *Source) getIntakeState() (isAtBound, isSlowed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	bound := s.Stage.Pipeline.SuspensionBound
	return s.isAtBound() || s.intake.HasReached(bound), s.intake.IsSlowed(bound)
}

// paceIntake slows a source at the bound after it has received messageCount messages. The caller holds the lock.
func (s *Source) paceIntake(now time.Time, messageCount int) {
	if bound := s.Stage.Pipeline.SuspensionBound; s.intake.IsSlowed(bound) && (s.isAtBound() || s.intake.HasReached(bound)) {
		s.intake.RecordSlowedReceive(now, messageCount)
		s.updateIntake()
	}
}

// updateIntake publishes whether intake is paused. The caller holds the lock.
func (s *Source) updateIntake() {
	if isPaused := time.Now().Before(s.intake.PausedUntil); s.isIntakePaused.Swap(isPaused) != isPaused {
		s.State.Notify()
		s.wakeScheduler()
	}
}

func (s *Source) amendSnapshot(snapshot *engine.StageSnapshot) {
	snapshot.Holding, snapshot.Held = int(s.unsettledCount.Load()), int(s.suspendedCount.Load())
	if s.IsIntakePaused() && snapshot.PauseReason == "" && !s.isClosed.Load() {
		snapshot.Paused, snapshot.PauseReason = true, "every new message has failed in a later stage, so receives are spaced out"
	}
}

// IsNearBound reports whether a source of handle's item has half as many suspended messages as it may.
func IsNearBound(handle ack.Handle) bool {
	return hasMessage(handle, func(m *Message) bool {
		s := m.GetSource()
		return 2*int(s.suspendedCount.Load()) >= s.Stage.Pipeline.SuspensionBound || 2*s.suspendedBytes.Load() >= suspension.MaxBytes
	})
}
