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
	if status == ack.Done && !s.hasCompleted.Load() {
		s.hasCompleted.Store(true)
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
		status = ack.Released
	}

	r, outcome := m.getRecovery(), ack.Outcome{Status: status}
	f := &Failure{Class: failure.Class{Released: true}}
	if len(r.failures) > 0 {
		f = selectFailure(m, r.failures)
		outcome.Delay, outcome.Delayed = f.Class.Delay, f.Class.Delayed
	}
	if !f.Class.Released {
		outcome.Status, outcome.Err = ack.Failed, f.Err
	}
	target := findTarget(m, f)
	current := s.assess(m, f, target)
	chosen := chooseAction(current)
	if chosen == actionReport && current.sharesAttemptsWithOthers && !current.isReleased && !current.isShared && !current.inOutage {
		s.mu.Lock()
		s.attempts.recordFailure(m)
		s.mu.Unlock()
	}
	s.apply(m, chosen, f, target, outcome)
}

// selectFailure returns the failure that decides about the message. Unless an outage explains the highest ranked one, an own
// failure that is due for a dead-letter target takes precedence, since the other stages may have no target.
func selectFailure(m *Message, failures []*Failure) *Failure {
	isDue := func(f *Failure) bool {
		rank, target := rankFailure(f), findTarget(m, f)
		return (rank == rankOwn || rank == rankOwnPermanent) && target != nil && m.IsDueForDeadLetter(target, f.Class)
	}
	selected := slices.MaxFunc(failures, compareFailures)
	if index := slices.IndexFunc(failures, isDue); index >= 0 && !isDue(selected) && rankFailure(selected) != rankOutage {
		return failures[index]
	}
	return selected
}

// findTarget returns the dead-letter target that would take the message first, or nil.
func findTarget(m *Message, f *Failure) (target *DeadLetterTarget) {
	for _, candidate := range f.DeadLetters {
		if candidate.Accepts(m) && (target == nil || !f.Class.Permanent && candidate.Attempts < target.Attempts) {
			target = candidate
		}
	}
	return target
}

func (s *Source) assess(m *Message, f *Failure, target *DeadLetterTarget) situation {
	r, isKeyed := m.getRecovery(), m.keyQueue != nil
	result := situation{
		isReleased: f.Class.Released, isSkipped: m.Handle.IsSkipped(), isPermanent: f.Class.Permanent, isDelayed: f.Class.Delayed,
		isShared: f.Origin.IsShared(),
		// A message that was already retried alone has been combined with others by something that a limit does not affect.
		isSplittable: f.Origin.IsSplittable && r.batchLimit != 1,
		attempt:      m.Attempt, attemptLimit: m.AttemptLimit, ownRetryCount: r.ownRetryCount, hasAwaitedOutage: r.hasAwaitedOutage,
		isTimedOut: m.isTimedOut.Load(), isLost: m.IsLost() || m.Handle.IsWithdrawn(),
		canRetry:           !s.isClosed.Load() && !s.Stage.Lifecycle.IsDraining() && !m.isUnavailable(),
		onlyRetriesLocally: s.Redelivery == Never || isKeyed && s.Redelivery == Unordered && !s.isEnding.Load(),
		neverRedelivers:    s.Redelivery == Never, sharesAttemptsWithOthers: isKeyed && s.Redelivery == Ordered && s.CanHold,
	}
	result.canHold = result.canRetry && s.CanHold && m.canHoldAt(time.Now())
	if result.sharesAttemptsWithOthers {
		delay, _ := s.getRequestedDelay(m, ack.Outcome{Delay: f.Class.Delay, Delayed: f.Class.Delayed})
		result.isDelayTooLong = !m.canHoldAt(time.Now().Add(delay))
	}
	if s.CanHold && f.Stage != nil {
		result.inOutage, result.mayBeOutage = f.Stage.Outage.Explains(f.Epoch), f.Stage.Outage.IsSuspected()
	}
	if target != nil {
		result.deadLetterAttempts = target.Attempts
	}
	return result
}

func (s *Source) apply(m *Message, chosen action, f *Failure, target *DeadLetterTarget, outcome ack.Outcome) {
	r := m.getRecovery()
	delay := delayState{action: chosen, stage: f.Stage, attemptLimit: m.AttemptLimit}
	if target != nil {
		delay.attemptLimit = pickLimit(m.AttemptLimit, target.Attempts)
	}
	var duration time.Duration
	switch chosen {
	case actionReport:
		s.report(m, outcome)
		return
	case actionDeadLetter:
		s.sendDeadLetter(m, f, target, outcome)
		return
	case actionRetry:
		duration = max(outcome.Delay, localBackoff.ComputeDelay(r.passCount+1))
	case actionIsolate:
		r.batchLimit, duration = computeBatchLimit(pickLimit(int(f.Origin.Count), r.batchLimit), m.Handle.HasCompletedPart()), outcome.Delay
	case actionRetryAttempt:
		r.ownRetryCount++
		duration = s.computeAttemptDelay(m, outcome)
	case actionHold:
		duration, _ = s.getRequestedDelay(m, outcome)
	case actionAwaitOutage:
		r.hasAwaitedOutage = true
	}
	if !s.schedule(m, delay, duration) {
		s.report(m, outcome)
	}
}

// getRequestedDelay returns the delay that the error or the broker's policy asks for, if either does.
func (s *Source) getRequestedDelay(m *Message, outcome ack.Outcome) (delay time.Duration, isRequested bool) {
	if outcome.Delayed || s.backoff == nil {
		return outcome.Delay, outcome.Delayed
	}
	attempt := m.Attempt
	if s.Redelivery != Ordered {
		attempt += max(m.getRecovery().ownRetryCount-1, 0)
	}
	if err := failure.CatchPanic(func() error { delay = s.backoff(attempt); return nil }); err != nil {
		s.Stage.GetLogger().Error("the redelivery backoff failed", failure.BuildLogAttrs(err)...)
		return 0, false
	}
	return max(delay, 0), true
}

func (s *Source) computeAttemptDelay(m *Message, outcome ack.Outcome) time.Duration {
	delay, isRequested := s.getRequestedDelay(m, outcome)
	switch retryCount := m.getRecovery().ownRetryCount; {
	case s.Redelivery != Ordered: // these retries are unbounded, so they must not be immediate
		return max(delay, localBackoff.ComputeDelay(retryCount))
	case isRequested:
		return delay
	default:
		return finalDeliveryBackoff.ComputeDelay(retryCount)
	}
}

// sendDeadLetter acknowledges the message only after target has stored it.
func (s *Source) sendDeadLetter(m *Message, f *Failure, target *DeadLetterTarget, outcome ack.Outcome) {
	isStarted := s.runTask(func() {
		s.deadLetterSlots <- struct{}{}
		defer func() { <-s.deadLetterSlots }()
		err := failure.NewPanicError(nil) // stands if Send calls runtime.Goexit
		defer func() {
			if err == nil {
				f.Stage.Metrics.DeadLettered.Add(1)
				f.Stage.GetLogger().Warn("message dead-lettered", "message", m.Handle.ID, "reason", f.Err.Error())
				s.finish(m, ack.Outcome{Reason: f.Err, DeadLettered: true}, !m.IsLost())
				return
			}
			f.Stage.GetLogger().Error("a message could not be dead-lettered, and will be retried", append(failure.BuildLogAttrs(err), "message", m.Handle.ID)...)
			s.apply(m, chooseAction(s.assess(m, f, nil)), f, nil, outcome)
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
	if outcome.Status == ack.Failed {
		outcome.Delay, outcome.Delayed = s.getRequestedDelay(m, outcome)
	}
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
	if r := m.recovery.Load(); r != nil {
		s.stopHolding(r)
	}
	m.Acknowledger.Settle(outcome)
	if s.unsettledCount.Add(-1) == 0 && s.isEnding.Load() {
		s.Stage.Activity.Wake()
	}
}
