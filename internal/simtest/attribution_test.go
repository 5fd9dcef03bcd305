package simtest_test

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

// overdueUnit, times the square of the messages that have failed in a row, is how long a message waits for any success in its stage.
const overdueUnit = 90 * time.Second

// stageHistory is what one stage's own calls show about its health.
type stageHistory struct {
	successTimes []time.Time
	// firstFailureTimes are those of the messages whose first call was one of their own.
	firstFailureTimes []time.Time
}

func isReceive(e sqstest.Event) bool { return e.Kind == sqstest.Received }

// recordFailure records that parts failed together, because of a defect of cause or, if cause is nil, of the stage.
func (s *stage) recordFailure(parts []part, cause *message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for _, p := range parts {
		if p.isEndangered = p.isEndangered || cause != p.message; cause != nil && cause != p.message {
			continue
		}
		p.attemptCount++
		if p.attemptCount == 1 && len(parts) == 1 && p.receiveCount == 1 && len(p.companions) == 0 && p.defect == nil {
			s.history.firstFailureTimes = append(s.history.firstFailureTimes, now)
		}
		if areOfOneMessage(parts) {
			p.failedAloneIn, p.failedAloneAt = s, now
		}
	}
}

// findCountingReason returns why the stage may have counted d's failure as its last attempt, if it may. d's message was first received
// at firstReceivedAt, and d lasted from receivedAt to removedAt.
func (s *stage) findCountingReason(d *delivery, firstReceivedAt, receivedAt, removedAt time.Time) (exemption, bool) {
	var lastSuccess time.Time
	for _, at := range s.history.successTimes {
		if !at.After(removedAt) {
			lastSuccess = at
		}
	}
	var streak time.Duration
	for _, at := range s.history.firstFailureTimes {
		if at.After(lastSuccess) && at.Before(d.failedAloneAt) && !s.hasTenants {
			streak++
		}
	}
	switch {
	case !lastSuccess.Before(firstReceivedAt.Add(-time.Second)): // SQS's clock has a precision of a second
		return exemptAmongSuccesses, true
	case removedAt.Sub(receivedAt) >= min(overdueUnit*max(streak*streak, 1), 11*time.Hour):
		return exemptOverdue, true
	default:
		return exemptBound, s.Bound > 0
	}
}

// exemption names a stated limit of the guarantee that no valid message is dead-lettered.
type exemption string

const (
	exemptAmongSuccesses exemption = "own failure among successes"
	exemptOverdue        exemption = "own failure, and no success for too long"
	exemptBound          exemption = "own failure at the bound"
	exemptDrain          exemption = "drain"
	exemptJoin           exemption = "Join"
)

// findExemption returns the limit that permits dead-lettering the valid message that r describes, if there is one.
func (sim *simulation) findExemption(m *message, r sqstest.Record) (exemption, bool) {
	var last delivery // remains zero if the final receive did not reach a stage
	for _, d := range m.deliveries {
		if d.receiveCount == r.ReceiveCount {
			last = *d
		}
	}
	var firstReceivedAt, receivedAt time.Time
	for _, e := range r.Events {
		if isReceive(e) {
			firstReceivedAt, receivedAt = cmp.Or(firstReceivedAt, e.At), e.At
		}
	}
	removedAt := r.Events[len(r.Events)-1].At
	// A FIFO message must have had all its own attempts, however many receives the head of its group has used.
	if last.failedAloneIn != nil && (!sim.FIFO || m.attemptCount >= sim.getAttemptLimit()) {
		if reason, ok := last.failedAloneIn.findCountingReason(&last, firstReceivedAt, receivedAt, removedAt); ok {
			return reason, true
		}
	}
	// The library cannot split an item that a user's Join has built, so it cannot isolate the members.
	if last.wasJoined {
		return exemptJoin, true
	}
	// A drain, which a finished Take also causes, prevents isolation and releases held messages. It must have begun
	// while the message was on its final receive.
	return exemptDrain, slices.ContainsFunc(sim.consumerInstances, func(c *consumer) bool {
		mayHold := last.owner == nil || last.owner == c
		return mayHold && !c.drainStartedAt.IsZero() && !receivedAt.After(c.endedAt) && !removedAt.Before(c.drainStartedAt)
	})
}

// checkDeadLetters checks that the dead-letter queue holds the poison messages, and no valid message.
func (sim *simulation) checkDeadLetters() {
	for _, r := range sim.in.History() {
		m := sim.findMessage(r.Body)
		isDead := sim.isDeadLettered(m)
		switch {
		case m.isPoison() && isDead:
			sim.countCoverage("poison was dead-lettered")
		case m.isPoison():
			// It is complete if it was discarded, or if a Filter, Route or Dedup kept it from the stage that fails it.
			if !sim.mayBeDeleted(m) {
				sim.reportMessageViolation("poison", m, "poison message %d is not in the dead-letter queue", m.id)
			}
		case isDead:
			if limit, ok := sim.findExemption(m, r); ok {
				sim.countCoverage("a valid dead letter was exempt: " + string(limit))
			} else {
				sim.reportMessageViolation(m.getDeadLetterCheck(), m, "valid message %d was dead-lettered after %d receives", m.id, r.ReceiveCount)
			}
		}
		if !m.isPoison() && (m.isEndangered || m.followsFailure()) {
			sim.countCoverage("a valid message was exposed to a failure that was not its own")
		}
	}
}

// followsFailure reports whether an earlier message of m's FIFO group has failed.
func (m *message) followsFailure() bool {
	return m.predecessor != nil && (m.predecessor.attemptCount > 0 || m.predecessor.followsFailure())
}

// getDeadLetterCheck names the check by the most likely reason why the valid message m was dead-lettered.
func (m *message) getDeadLetterCheck() string {
	switch {
	case m.attemptCount > 0:
		return "dead letter: outage"
	case m.followsFailure():
		return "dead letter: FIFO successor"
	default:
		return "dead letter: shared failure"
	}
}
