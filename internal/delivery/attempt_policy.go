package delivery

import (
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

var (
	// localBackoff spaces the attempts of a message that only this process can retry, or that was skipped.
	localBackoff = backoff.Policy{Base: 100 * time.Millisecond, Max: 30 * time.Second}
	// finalDeliveryBackoff spaces the attempts that stand in for redeliveries.
	finalDeliveryBackoff = backoff.Policy{Base: 5 * time.Second, Max: 30 * time.Second}
	// lastAttemptBackoff precedes the attempt that would dead-letter a record of a log. Its earlier attempts take a few seconds,
	// in which a stage with little traffic cannot tell the start of a partial outage from poison.
	lastAttemptBackoff = backoff.Policy{Base: time.Minute, Max: time.Minute}
)

// step is what follows an attempt that counts.
type step uint8

const (
	stepReport step = iota // give the broker the outcome
	stepRetry              // make the next attempt in this process
	stepDeadLetter
)

// attemptState is what decides the step after an attempt that counts.
type attemptState struct {
	attempt, attemptLimit int // a limit of zero means none
	deadLetterAttempts    int // zero if no target may take the message
	isPermanent           bool
	canRetry              bool
	// hasOwnAttemptsLeft says that its deliveries were spent on the messages ahead of it in its key.
	hasOwnAttemptsLeft bool
	// retriesLocally says that the broker would not redeliver it in order, and neverRedelivers that it would not at all.
	retriesLocally, neverRedelivers bool
}

func (s attemptState) isLastAttempt() bool { return s.attemptLimit > 0 && s.attempt >= s.attemptLimit }

func (s attemptState) chooseStep() step {
	switch needsOwnAttempt := s.isLastAttempt() && s.hasOwnAttemptsLeft && !s.isPermanent; {
	case needsOwnAttempt && s.canRetry:
		return stepRetry
	case needsOwnAttempt:
		return stepReport
	case s.deadLetterAttempts > 0 && (s.isPermanent || s.attempt >= s.deadLetterAttempts):
		return stepDeadLetter
	case s.canRetry && s.retriesLocally && (!s.isPermanent || s.neverRedelivers):
		return stepRetry
	default:
		return stepReport
	}
}

// pickLimit returns the lower of two limits, where zero means none.
func pickLimit(a, b int) int {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}
