package simtest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/stream"
)

// maxStageSelector bounds a stage selector. Each consumer has its own graph, so a scenario cannot name a stage: the
// selector modulo the number of stages is the stage's index.
const maxStageSelector = 5040

// maxPoisonReceives is far above every redrive policy and DeadLetter threshold of a scenario.
const maxPoisonReceives = 20

var (
	errOutage = errors.New("the dependency is down")
	errPoison = errors.New("poison message")
	errFlaky  = errors.New("flaky message")
)

type outageMode string

const (
	outageError      outageMode = "error"
	outageRetryAfter outageMode = "RetryAfter"
	outageHang       outageMode = "hang" // until the stage's Timeout, if it has one
)

// outagePattern selects the calls that fail during an outage.
type outagePattern string

const (
	totalOutage    outagePattern = "total"
	partialOutage  outagePattern = "partial"  // four of five calls
	flappingOutage outagePattern = "flapping" // all calls, for 8 s of each 10 s
	replicaOutage  outagePattern = "replica"  // all calls of the first consumer
)

// outage is a period in which the calls of one stage fail.
type outage struct {
	Start, Duration time.Duration
	Mode            outageMode
	Pattern         outagePattern
	StageSelector   int
	MessagesBefore  int // how many messages are sent before Start
}

type defectKind string

const (
	plainPoison     defectKind = "plain"
	permanentPoison defectKind = "Permanent"
	discardPoison   defectKind = "Discard"
	handledPoison   defectKind = "OnError" // an OnError handler discards it, if the stage has one
	panicPoison     defectKind = "panic"
	hangingPoison   defectKind = "hang" // until the stage's Timeout, if it has one
	flaky           defectKind = "flaky"
)

// defect makes a message fail in one stage: always if it is poison, and a limited number of times if it is flaky.
type defect struct {
	kind           defectKind
	stageSelector  int
	isNamed        bool // a callback that can return Partial names the message, and does not fail its whole batch
	failuresLeft   int  // of a flaky message
	failedReceives int  // of a poison message
}

func (m *message) isPoison() bool { return m.defect != nil && m.defect.kind != flaky }

func (sim *simulation) assignDefects(d randomSource) {
	ids := d.Perm(sim.Messages)
	if sim.IsPoisonConsecutive {
		slices.Sort(ids)
	}
	for i, id := range ids {
		candidate := &defect{stageSelector: d.IntN(maxStageSelector), isNamed: d.oneIn(2)}
		switch {
		case i < sim.PoisonCount:
			candidate.kind = pick(d, plainPoison, plainPoison, plainPoison, permanentPoison, discardPoison, handledPoison, panicPoison, hangingPoison)
		case sim.Flaky && d.oneIn(3):
			candidate.kind, candidate.failuresLeft = flaky, 1+d.IntN(sim.getAttemptLimit()-1)
		default:
			continue
		}
		if d.oneIn(2) || sim.IsPoisonConsecutive { // the last stage is the most likely one to follow a batch
			candidate.stageSelector = maxStageSelector - 1
		}
		sim.messages[id].defect = candidate
	}
}

func (s *stage) isSelected(selector int) bool { return s.stages[selector%len(s.stages)] == s }

func (s *stage) isDown() bool {
	sinceStart := s.getElapsedTime() - s.Outage.Start
	if sinceStart < 0 || sinceStart >= s.Outage.Duration || !s.isSelected(s.Outage.StageSelector) {
		return false
	}
	switch s.Outage.Pattern {
	case partialOutage:
		return s.pickInt(5) > 0
	case flappingOutage:
		return sinceStart%(10*time.Second) < 8*time.Second
	case replicaOutage:
		return s.index == 0
	default:
		return true
	}
}

// injectCallError returns the error with which a call on parts fails as a whole, or nil.
func (s *stage) injectCallError(ctx context.Context, parts []part) error {
	if s.Model == randomFailures {
		return s.injectRandomError(parts)
	}
	if s.isDown() {
		return s.injectOutageError(ctx, parts)
	}
	for _, p := range parts {
		if p.defect == nil || p.defect.isNamed && s.namesMembers {
			continue
		}
		if err := s.injectDefectError(ctx, p, parts); err != nil {
			if p.defect.kind == panicPoison && !s.manualAck {
				panic(err)
			}
			return err
		}
	}
	return nil
}

// injectMemberError returns the error with which Partial names p, or nil.
func (s *stage) injectMemberError(ctx context.Context, p part) error {
	var err error
	if s.Model == randomFailures {
		err = s.injectRandomError([]part{p})
	} else {
		err = s.injectDefectError(ctx, p, []part{p})
	}
	if err != nil {
		s.withLock(func() { s.exemptFailed([]part{p}) })
	}
	return err
}

func (s *stage) injectOutageError(ctx context.Context, parts []part) error {
	if s.Outage.Mode == outageHang {
		s.waitForTimeout(ctx)
	}
	if s.recordFailure(parts, nil); s.Bound > 0 { // at the bound, messages that only a stage which is down could finish fill the source
		s.withLock(func() { s.delayAll(maxProbeInterval + sampleInterval) })
	}
	if s.Outage.Mode == outageRetryAfter {
		return stream.RetryAfter(errOutage, 3*time.Second)
	}
	return errOutage
}

// injectDefectError returns the error with which a defect of p fails failedParts, or nil if p has none in this stage.
func (s *stage) injectDefectError(ctx context.Context, p part, failedParts []part) error {
	if !s.triggerDefect(p) {
		return nil
	}
	s.recordFailure(failedParts, p.message)
	err := errPoison
	switch p.defect.kind {
	case flaky:
		err = errFlaky
	case permanentPoison:
		err = stream.Permanent(err)
	case discardPoison: // returned for a whole batch, it is a decision about every member
		s.record(discarded, failedParts...)
		err = errDiscarded
	case handledPoison: // the handler's decision applies to no other message
		if s.hasErrorHandler() && areOfOneMessage(failedParts) {
			s.record(discarded, failedParts...)
		}
		err = errHandled
	case hangingPoison:
		s.waitForTimeout(ctx)
	case plainPoison, panicPoison:
	}
	return fmt.Errorf("message %d: %w", p.id, err)
}

func areOfOneMessage(parts []part) bool {
	return !slices.ContainsFunc(parts, func(p part) bool { return p.message != parts[0].message })
}

// triggerDefect reports whether p fails in this stage, and counts the failure of a flaky message.
func (s *stage) triggerDefect(p part) bool {
	if p.defect == nil || !s.isSelected(p.defect.stageSelector) {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !p.isPoison() {
		p.defect.failuresLeft--
		return p.defect.failuresLeft >= 0
	}
	if !p.hasFailedAsPoison {
		p.hasFailedAsPoison = true
		if p.defect.failedReceives++; p.defect.failedReceives == maxPoisonReceives {
			s.reportMessageViolation("poison", p.message, "poison message %d has failed on %d receives", p.id, maxPoisonReceives)
			s.abort()
		}
	}
	return true
}

func (s *stage) waitForTimeout(ctx context.Context) {
	if s.hasTimeout() {
		s.withLock(func() {
			s.mayExceedDrain = true
			s.delayAll(callTimeout)
		})
		<-ctx.Done()
	}
}
