package delivery

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
)

var errNoDeferral = errors.New("its broker cannot defer a message")

func (m *Message) canDefer() bool {
	_, ok := m.Acknowledger.(Deferrer)
	return ok
}

// deferMessage has a message wait until f is due: at its broker if that is possible, and otherwise under its lease.
func (s *Source) deferMessage(m *Message, f *Failure) {
	deferrer, ok := m.Acknowledger.(Deferrer)
	if !ok || m.isUnavailable() {
		s.waitUnderLease(m, f, errNoDeferral)
		return
	}
	if !f.Class.Snoozed { // before the message leaves, so that the source cannot end in between
		s.mu.Lock()
		if f.DueAt.After(s.deferredUntil) {
			s.deferredUntil = f.DueAt
		}
		s.mu.Unlock()
	}
	isStarted := s.runTask(func() {
		var err error
		result := make(chan error, 1)
		deferrer.Defer(f.DueAt, func(err error) { result <- err })
		select {
		case err = <-result:
		case <-s.Stage.Pipeline.WorkContext.Done():
			err = s.Stage.Pipeline.WorkContext.Err()
		}
		if err != nil {
			s.waitUnderLease(m, f, err)
			return
		}
		s.finish(m, ack.Outcome{Status: ack.Released, Delay: max(time.Until(f.DueAt), 0), Delayed: true, Deferred: true}, false)
	})
	if !isStarted {
		s.waitUnderLease(m, f, errNoDeferral)
	}
}

// GetDeferredUntil returns the latest due time of the messages that an operator, and not a callback, has deferred.
func (s *Source) GetDeferredUntil() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.deferredUntil
}

// waitUnderLease keeps a message that could not be deferred because of cause. It then starts again at the source, as a deferred one
// does, or fails if its lease ends first.
func (s *Source) waitUnderLease(m *Message, f *Failure, cause error) {
	delay := delayState{dueAt: f.DueAt}
	if !m.canHoldAt(f.DueAt) {
		delay.dueAt = m.HoldUntil
		if f.Class.Snoozed || !m.canHoldAt(time.Now()) { // an operator may let it start by then
			delay.failure = f.newExpiredWait(cause)
		}
	}
	if !s.CanHold && !m.retriesLocally() || m.isUnavailable() || !s.schedule(m, delay) {
		s.report(m, ack.Outcome{Status: ack.Released, Delay: max(time.Until(f.DueAt), 0), Delayed: true})
	}
}

// newExpiredWait returns the failure of a wait that outlasts its message's lease.
func (f *Failure) newExpiredWait(cause error) *Failure {
	expired := *f
	expired.Err = fmt.Errorf("the message is due at %s, after its lease ends, and could not be deferred: %w", f.DueAt.Format(time.RFC3339), cause)
	expired.Class, expired.DueAt = failure.Class{}, time.Time{}
	return &expired
}

// recordExpiredWait counts and logs a failure from newExpiredWait.
func (f *Failure) recordExpiredWait(messageID string) {
	f.Stage.Metrics.RecordFailure(f.Err)
	f.Stage.GetLogger().Error("item failed", "error", f.Err.Error(), "messages", []string{messageID})
}

// Defer releases an item that has not started, and has its messages delivered again at dueAt without spending an attempt.
func Defer(stage *engine.Stage, handle ack.Handle, dueAt time.Time) {
	(&Failure{Stage: stage, Class: failure.Class{Released: true}, Origin: ack.GetOrigin(handle), DueAt: dueAt}).Record(handle)
	stage.Release(handle)
}

// CanDefer reports whether handle's item is derived only from messages that may be able to wait at their brokers.
func CanDefer(handle ack.Handle) bool { return areAllMessages(handle, (*Message).canDefer) }

// CanHold reports whether handle's item is derived only from messages that can stay unsettled for a long time.
func CanHold(handle ack.Handle) bool {
	return areAllMessages(handle, func(m *Message) bool { return m.GetSource().CanHold })
}

func areAllMessages(handle ack.Handle, predicate func(*Message) bool) bool {
	return !ack.GetOrigin(handle).FromLocal && !hasMessage(handle, func(m *Message) bool { return !predicate(m) })
}
