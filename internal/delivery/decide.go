package delivery

import (
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/failure"
)

// maxConcurrentDeadLetters bounds the sends of one source to dead-letter targets.
const maxConcurrentDeadLetters = 64

// settlePass is called when the last part of a message's pass through the graph is settled.
func (s *Source) settlePass(m *Message, status ack.Status) {
	if status == ack.Done && s.hasFailureStreak.Load() {
		s.endFailureStreak()
	}
	if m.run != nil {
		s.settleRunMember(m, status)
	} else {
		s.decide(m, status)
	}
}

// settleRunMember waits for the whole run before it decides about the first member that is not done. The other such
// members return to their key's queue, in order.
func (s *Source) settleRunMember(m *Message, status ack.Status) {
	r := m.run
	if status == ack.Done {
		s.decide(m, status)
	}
	s.mu.Lock()
	r.statuses[slices.Index(r.members, m)] = status
	r.pendingCount--
	head := slices.IndexFunc(r.statuses, func(status ack.Status) bool { return status != ack.Done })
	if r.pendingCount > 0 || head < 0 {
		s.mu.Unlock()
		return
	}
	for i := len(r.members) - 1; i > head; i-- {
		if r.statuses[i] != ack.Done {
			s.keys.Requeue(r.members[i].keyQueue, r.members[i])
		}
	}
	s.mu.Unlock()
	s.decide(r.members[head], r.statuses[head])
}

// decide chooses what happens to a message whose pass has ended with status, and does it.
func (s *Source) decide(m *Message, status ack.Status) {
	switch status {
	case ack.Done:
		var outcome ack.Outcome
		if r := m.recovery.Load(); r != nil {
			outcome.Reason = r.discardReason
		}
		s.finish(m, outcome, !m.Handle.IsExpired() || s.Redelivery == Never)
		return
	case ack.Canceled: // its branch accepts nothing more, and neither would that of its redelivery
		s.Stage.Lifecycle.Drain()
	}
	switch f := m.selectFailure(); {
	case f == nil || f.getRank() == rankReleased:
		s.decideRelease(m, f)
	case f.getRank() == rankWait:
		s.deferMessage(m, f)
	default:
		s.decideAttempt(m, f)
	}
}

// canRetry reports whether a message could pass through the graph again.
func (s *Source) canRetry() bool { return !s.isClosed.Load() && !s.Stage.Lifecycle.IsDraining() }

// decideRelease handles a message that has not failed. f, if not nil, says that a stage has returned it on purpose.
func (s *Source) decideRelease(m *Message, f *Failure) {
	outcome := ack.Outcome{Status: ack.Released}
	if f != nil {
		outcome.Delay, outcome.Delayed = f.Class.Delay, f.Class.Delayed
	}
	isSkipped := f == nil && m.Handle.IsSkipped() && s.CanHold && m.canHoldAt(time.Now())
	dueAt := time.Now().Add(max(outcome.Delay, localBackoff.ComputeDelay(m.getRecovery().passCount+1)))
	if !isSkipped && !m.retriesLocally() || m.isUnavailable() || !s.schedule(m, delayState{dueAt: dueAt}) {
		s.report(m, outcome)
	}
}

// decideAttempt handles a message whose failure counts as an attempt.
func (s *Source) decideAttempt(m *Message, f *Failure) {
	r := m.getRecovery()
	ownRetryCount := r.getOwnRetryCount()
	state, delay := m.assess(f, ownRetryCount, s.canRetry())
	outcome := ack.Outcome{Status: ack.Failed, Err: f.Err}
	outcome.Delay, outcome.Delayed = s.getRequestedDelay(f, state.attempt)
	switch state.chooseStep() {
	case stepDeadLetter:
		s.sendDeadLetter(m, f, f.findTarget(m), outcome)
		return
	case stepRetry:
		if !f.isIsolable {
			r.raiseOwnRetryCount(ownRetryCount + 1)
		}
		if s.schedule(m, delayState{dueAt: time.Now().Add(delay)}) {
			return
		}
	case stepReport:
		if m.sharesAttempts() && !f.Origin.IsShared() {
			s.mu.Lock()
			s.attempts.recordFailure(m)
			s.mu.Unlock()
		}
	}
	s.report(m, outcome)
}

// sendDeadLetter acknowledges the message only after target has stored it.
func (s *Source) sendDeadLetter(m *Message, f *Failure, target *DeadLetterTarget, outcome ack.Outcome) {
	isStarted := s.runTask(func() {
		s.deadLetterSlots <- struct{}{}
		defer func() { <-s.deadLetterSlots }()
		err := failure.NewPanicError(nil) // stands if Send calls runtime.Goexit
		defer func() {
			if f.Stage.Metrics.SetDeadLetterError(err); err == nil {
				f.Stage.Metrics.DeadLettered.Add(1)
				f.Stage.GetLogger().Warn("message dead-lettered", "message", m.Handle.ID, "reason", f.Err.Error())
				s.finish(m, ack.Outcome{Reason: f.Err, DeadLettered: true}, !m.IsLost())
				return
			}
			f.Stage.GetLogger().Error("a message could not be dead-lettered, and will be retried", append(failure.BuildLogAttrs(err), "message", m.Handle.ID)...)
			withoutTarget := *f
			withoutTarget.DeadLetters = nil
			s.decideAttempt(m, &withoutTarget)
		}()
		err = failure.CatchPanic(func() error { return target.Send(s.Stage.Pipeline.WorkContext, m, f.Stage.Name, f.Err) })
	})
	if !isStarted {
		s.report(m, outcome)
	}
}

// report gives the broker an outcome other than done. The message's successors are released with it, unless the
// broker will never redeliver it: each of them has had at most as many deliveries, so a release could dead-letter them
// without an attempt of their own.
func (s *Source) report(m *Message, outcome ack.Outcome) {
	if m.keyQueue == nil || !m.keyQueue.HasWaiters() || !m.isFinalDelivery() || m.Handle.IsExpired() || s.ConfirmAttemptLimit == nil {
		s.finish(m, outcome, s.Redelivery == Never && !s.Stage.Lifecycle.IsDraining() && !m.Handle.IsWithdrawn())
		return
	}
	if !s.runTask(func() { s.finish(m, outcome, s.ConfirmAttemptLimit(s.Stage.Pipeline.WorkContext, m.AttemptLimit)) }) {
		s.finish(m, outcome, false)
	}
}

func (s *Source) runTask(task func()) bool {
	s.taskCount.Add(1)
	endTask := func() {
		s.taskCount.Add(-1)
		s.wakeScheduler()
	}
	isStarted := s.Stage.Pipeline.RunTask(func() {
		defer endTask()
		task()
	})
	if !isStarted {
		endTask()
	}
	return isStarted
}

// finish ends the delivery. If startsSuccessor is false, the later messages of its key are released.
func (s *Source) finish(m *Message, outcome ack.Outcome, startsSuccessor bool) {
	if m.keyQueue == nil {
		s.acknowledge(m, outcome)
		return
	}
	var successors []*Message // last first
	s.mu.Lock()
	for (!startsSuccessor || s.isClosed.Load()) && m.keyQueue.Len() > 0 {
		successors = append(successors, s.keys.RemoveLast(m.keyQueue))
	}
	next, hasNext := s.keys.Release(m.keyQueue)
	if hasNext {
		s.enqueue(&s.ready, next)
	}
	s.mu.Unlock()

	s.skippedCount.Add(int64(len(successors)))
	if s.Redelivery == Ordered {
		s.releaseUnstarted(successors)
		s.acknowledge(m, outcome)
	} else {
		s.acknowledge(m, outcome)
		s.releaseUnstarted(successors)
	}
	if hasNext || successors != nil {
		s.Stage.Activity.Wake()
	}
}

// releaseUnstarted releases messages that hold no key permit. They are listed last first, which is the order in which a
// broker with ordered redelivery needs them: it could otherwise redeliver one while a later one is still here.
func (s *Source) releaseUnstarted(messages []*Message) {
	if s.Redelivery != Ordered {
		slices.Reverse(messages)
	}
	for _, m := range messages {
		s.Stage.Metrics.Released.Add(1)
		s.acknowledge(m, ack.Outcome{Status: ack.Released})
	}
}

func (s *Source) acknowledge(m *Message, outcome ack.Outcome) {
	m.Acknowledger.Settle(outcome)
	if s.unsettledCount.Add(-1) == 0 && s.isEnding.Load() {
		s.Stage.Activity.Wake()
	}
}
