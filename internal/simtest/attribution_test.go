package simtest_test

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
)

// outageThreshold is the upper bound of "about ten": the number of consecutive failed calls, for different messages,
// by which outage protection must have started.
const outageThreshold = 12

// outageDetector decides, from one stage's calls alone, whether the library must be protecting that stage's messages.
// It counts a failed call only if all of its messages were first received after the stage's last success.
type outageDetector struct {
	lastSuccess time.Time
	// A failed batch counts once. Both counts are lower bounds of "calls for different messages".
	failedAlone   map[*message]bool // the messages that failed in a call of their own
	counted       map[*message]bool // the messages of the calls in disjointCalls
	disjointCalls int
	triggeredAt   time.Time
}

// isProtecting excludes the instant of the trigger, in which the library may observe the calls in another order.
func (o *outageDetector) isProtecting() bool {
	return !o.triggeredAt.IsZero() && time.Now().After(o.triggeredAt)
}

func (o *outageDetector) countFailedCall(messages []*message) {
	if o.counted == nil {
		o.counted, o.failedAlone = map[*message]bool{}, map[*message]bool{}
	}
	if len(messages) == 1 {
		o.failedAlone[messages[0]] = true
	}
	if !slices.ContainsFunc(messages, func(m *message) bool { return o.counted[m] }) {
		o.disjointCalls++
		for _, m := range messages {
			o.counted[m] = true
		}
	}
	if max(o.disjointCalls, len(o.failedAlone)) >= outageThreshold {
		o.triggeredAt = time.Now()
	}
}

// observeCall passes the result of a call, after any Retry or Bisect, to the stage's outageDetector.
func (s *stage) observeCall(ctx context.Context, err error) {
	if s.Outage.Duration == 0 || !s.isSelected(s.Outage.StageSelector) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !errors.Is(err, errOutage) {
		if err == nil || !s.isDown() { // outside the outage, a failed call may have saved some members
			s.detector = outageDetector{lastSuccess: time.Now()}
		}
		return
	}
	if !s.detector.triggeredAt.IsZero() {
		return
	}
	var messages []*message
	for _, origin := range stream.Origins[sqs.Message](ctx) {
		m := s.findMessage(origin.Body)
		if origin.ReceiveCount > 1 || !s.getFirstReceiveTime(m).After(s.detector.lastSuccess) {
			return
		}
		if !slices.Contains(messages, m) {
			messages = append(messages, m)
		}
	}
	if len(messages) > 0 {
		s.detector.countFailedCall(messages)
	}
}

func (sim *simulation) getFirstReceiveTime(m *message) time.Time {
	if m.firstReceivedAt.IsZero() {
		for _, r := range sim.in.Messages() {
			if i := slices.IndexFunc(r.Events, isReceive); i >= 0 {
				sim.findMessage(r.Body).firstReceivedAt = r.Events[i].At
			}
		}
	}
	return m.firstReceivedAt
}

func isReceive(e sqstest.Event) bool { return e.Kind == sqstest.Received }

// recordFailure records that parts failed together, because of a defect of cause or, if cause is nil, of the stage.
func (s *stage) recordFailure(parts []part, cause *message) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mayRetryLocally = true
	isProtected := cause == nil && s.detector.isProtecting()
	for _, p := range parts {
		if cause != nil && cause != p.message {
			p.isEndangered = true
			continue
		}
		p.attemptCount++
		p.isEndangered = p.isEndangered || isProtected
		p.wasProtected = p.wasProtected || isProtected
		if areOfOneMessage(parts) {
			p.failedAlone = !isProtected
		}
	}
}

// exemption names a stated limit of the guarantee that no valid message is dead-lettered.
type exemption string

const (
	exemptOwnFailure exemption = "own failure outside outage protection"
	exemptDrain      exemption = "drain"
	exemptJoin       exemption = "Join"
)

// findExemption returns the limit that permits dead-lettering the valid message that r describes, if there is one.
func (sim *simulation) findExemption(m *message, r sqstest.Record) (exemption, bool) {
	var last delivery // remains zero if the final receive did not reach a stage
	for _, d := range m.deliveries {
		if d.receiveCount == r.ReceiveCount {
			last = *d
		}
	}
	// An isolated failure counts toward the redrive policy. That includes an outage which has not triggered protection,
	// because a trickle of messages or a FIFO queue with few groups cannot be distinguished from poison. A FIFO message
	// must have had all its own attempts, however many receives the head of its group has used.
	if last.failedAlone && (!sim.FIFO || m.attemptCount >= sim.getAttemptLimit()) {
		return exemptOwnFailure, true
	}
	// The library cannot split an item that a user's Join has built, so it cannot isolate the members.
	if last.wasJoined {
		return exemptJoin, true
	}
	// A drain, which a finished Take also causes, prevents isolation and releases held messages. It must have begun
	// while the message was on its final receive.
	var receivedAt time.Time
	for _, e := range r.Events {
		if isReceive(e) {
			receivedAt = e.At
		}
	}
	removedAt := r.Events[len(r.Events)-1].At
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
		if !m.isPoison() && m.wasProtected {
			sim.countCoverage("a valid message failed under outage protection")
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
	case m.wasProtected:
		return "dead letter: outage"
	case m.followsFailure():
		return "dead letter: FIFO successor"
	default:
		return "dead letter: shared failure"
	}
}
