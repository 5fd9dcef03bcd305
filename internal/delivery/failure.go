package delivery

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/suspension"
)

// Failure is why one item is not done: it has failed, or it must wait.
type Failure struct {
	Stage       *engine.Stage
	Err         error
	Class       failure.Class
	Origin      ack.Origin
	DeadLetters []*DeadLetterTarget // innermost first
	// IsEvidence says that a callback has failed, which says something about the stage's health.
	IsEvidence bool
	// DueAt, if not zero, says that the item has not failed, but waits until then.
	DueAt time.Time

	isIsolable bool // smaller batches could have shown which message caused it
	isHidden   bool // each message is released for at least its own [suspension.ComputeHideDelay]
}

// newHide returns the release with which messages are hidden at their broker, for at least minDelay.
func newHide(stage *engine.Stage, minDelay time.Duration) *Failure {
	return &Failure{Stage: stage, Class: failure.Class{Released: true, Delayed: true, Delay: minDelay}, isHidden: true}
}

// DeadLetterTarget is where messages go that have failed for good.
type DeadLetterTarget struct {
	// Attempts is the attempt from which a message's own failure moves it.
	Attempts int
	// Accepts reports whether the target can take the message.
	Accepts func(*Message) bool
	// Send returns nil once the message is stored.
	Send func(ctx context.Context, message *Message, stageName string, cause error) error
}

// The ranks of failures, in ascending order of precedence.
const (
	rankWait = iota
	rankReleased
	rankShared
	rankOwn
	rankOwnPermanent
)

func (f *Failure) getRank() int {
	switch {
	case !f.DueAt.IsZero():
		return rankWait
	case f.Class.Released:
		return rankReleased
	case f.Origin.IsShared():
		return rankShared
	case f.Class.Permanent:
		return rankOwnPermanent
	default:
		return rankOwn
	}
}

// compareFailures orders the failures of one message or item by which should decide about it. Of several waits that is the
// shortest, since the other parts can wait again.
func compareFailures(a, b *Failure) int {
	return cmp.Or(cmp.Compare(a.getRank(), b.getRank()), b.DueAt.Compare(a.DueAt), cmp.Compare(a.Class.Delay, b.Class.Delay))
}

// findTarget returns the dead-letter target that would take m first, or nil.
func (f *Failure) findTarget(m *Message) (target *DeadLetterTarget) {
	for _, candidate := range f.DeadLetters {
		if candidate.Accepts(m) && (target == nil || !f.Class.Permanent && candidate.Attempts < target.Attempts) {
			target = candidate
		}
	}
	return target
}

// getAttemptLimit returns the attempt after which the broker or a dead-letter target gives m up, or zero.
func (f *Failure) getAttemptLimit(m *Message) int {
	if target := f.findTarget(m); target != nil {
		return pickLimit(m.AttemptLimit, target.Attempts)
	}
	return m.AttemptLimit
}

// Record records f on the messages behind handle, for their sources to decide when their last parts are settled. If the item cannot
// be redelivered, a failure ends the run.
func (f *Failure) Record(handle ack.Handle) {
	if !f.Class.Released {
		ack.MarkFailed(handle)
	}
	for _, message := range ack.ListMessages(handle) {
		FromHandle(message).recordFailure(f)
	}
	if !f.Class.Released && !f.Class.Fatal && ack.GetOrigin(handle).IsFailureFatal {
		engine.StopAtFailure(f.Stage, f.Err)
	}
}

func (m *Message) recordFailure(f *Failure) {
	if f.isHidden {
		f = new(*f)
		f.Class.Delay = max(f.Class.Delay, suspension.ComputeHideDelay(m.Attempt))
	}
	r := m.getRecovery()
	r.mu.Lock()
	defer r.mu.Unlock()
	if index := slices.IndexFunc(r.failures, func(other *Failure) bool { return other.Stage == f.Stage }); index < 0 {
		r.failures = append(r.failures, f)
	} else if compareFailures(f, r.failures[index]) > 0 {
		r.failures[index] = f
	}
}

// selectFailure returns the failure that decides about the message, or nil. An own failure that is due for a dead-letter target
// takes precedence, since the other stages may have no target.
func (m *Message) selectFailure() *Failure {
	failures := m.getRecovery().failures
	if len(failures) == 0 {
		return nil
	}
	isDue := func(f *Failure) bool {
		target := f.findTarget(m)
		return f.getRank() >= rankOwn && target != nil && m.IsDueForDeadLetter(target, f.Class)
	}
	selected := slices.MaxFunc(failures, compareFailures)
	if index := slices.IndexFunc(failures, isDue); index >= 0 && !isDue(selected) {
		return failures[index]
	}
	return selected
}

// IsDueForDeadLetter reports whether an own failure of the given class would move the message to target, if its attempt counts.
func (m *Message) IsDueForDeadLetter(target *DeadLetterTarget, class failure.Class) bool {
	attempt := m.Attempt
	if r := m.recovery.Load(); r != nil && m.GetSource().Redelivery != Ordered {
		attempt += r.getOwnRetryCount()
	}
	return (class.Permanent || attempt >= target.Attempts) && target.Accepts(m)
}

// assess returns the state of m after f, if that counts as an attempt, and the delay before a next attempt in this process.
// ownRetryCount is the number of earlier such attempts. canRetry says that the item could re-enter the graph.
func (m *Message) assess(f *Failure, ownRetryCount int, canRetry bool) (state attemptState, delay time.Duration) {
	s, now := m.GetSource(), time.Now()
	state = attemptState{
		attempt: m.Attempt, attemptLimit: f.getAttemptLimit(m), isPermanent: f.Class.Permanent && !f.Origin.IsShared(),
		canRetry: canRetry && !m.isUnavailable(), retriesLocally: m.retriesLocally(), neverRedelivers: s.Redelivery == Never,
	}
	if target := f.findTarget(m); target != nil && !f.isIsolable && !m.IsLost() && !m.Handle.IsWithdrawn() {
		state.deadLetterAttempts = target.Attempts
	}
	if state.retriesLocally {
		state.attempt += ownRetryCount
	}
	delay, isRequested := s.getRequestedDelay(f, state.attempt)
	switch {
	case state.neverRedelivers && !isRequested && state.attempt+1 == state.deadLetterAttempts:
		delay = lastAttemptBackoff.ComputeDelay(1)
	case state.retriesLocally: // these attempts are unbounded, so they must not be immediate
		delay = max(delay, localBackoff.ComputeDelay(ownRetryCount+1))
	case !isRequested && s.CanHold:
		delay = finalDeliveryBackoff.ComputeDelay(ownRetryCount + 1)
	case !isRequested:
		delay = localBackoff.ComputeDelay(ownRetryCount + 1)
	}
	if m.sharesAttempts() && ownRetryCount < state.attemptLimit-1 && !f.isIsolable && !m.isTimedOut.Load() && m.canHoldAt(now) {
		// After a long delay its successors would have expired.
		state.hasOwnAttemptsLeft, state.canRetry = true, state.canRetry && m.canHoldAt(now.Add(delay)) && (s.CanHold || delay <= time.Second)
	}
	return state, delay
}

// getRequestedDelay returns the delay that the error or the user's backoff asks for, if either does.
func (s *Source) getRequestedDelay(f *Failure, attempt int) (delay time.Duration, isRequested bool) {
	if f.Class.Delayed || s.backoff == nil {
		return f.Class.Delay, f.Class.Delayed
	}
	if err := failure.CatchPanic(func() error { delay = s.backoff(attempt); return nil }); err != nil {
		s.Stage.GetLogger().Error("the redelivery backoff failed", failure.BuildLogAttrs(err)...)
		return 0, false
	}
	return max(delay, 0), true
}
