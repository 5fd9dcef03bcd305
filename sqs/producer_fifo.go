package sqs

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

var (
	// ErrGroupBroken is the error of a FIFO message that was not sent, because it would have overtaken an earlier
	// message of its group that failed.
	ErrGroupBroken = errors.New("sqs: not sent, since an earlier message of its group failed")

	// ErrOvertaken marks a FIFO message that failed while SQS accepted a later one of its group. It is not retried.
	// It occurs only with [PackGroups].
	ErrOvertaken = errors.New("sqs: overtaken by a later message of its group")
)

// sendGroup is a FIFO group that has messages in the producer. The producer's mutex guards it.
//
// Separate requests can arrive in any order, and a failed entry does not stop the later entries of its request. So the
// batcher holds only one unit of a group at a time, and without [PackGroups] a unit is one message.
type sendGroup struct {
	id             string
	memberCount    int            // messages that have joined and not left
	queued         []*pendingSend // accepted messages behind the current unit
	inFlightCount  int            // incomplete messages of the current unit
	failedSequence int64          // the first failed message of the current unit, or zero
	breakCount     int
	breakErr       error // the error for the successors of the latest failure
}

// newGroupBrokenError quotes cause without wrapping it, because the successor of an invalid message is not invalid.
func newGroupBrokenError(cause error) error {
	return fmt.Errorf("%w: %s", ErrGroupBroken, cause.Error())
}

// joinGroup precedes anything that can block, so that a failure in the group also stops a message whose sender is
// waiting for buffer space.
func (p *Producer) joinGroup(s *pendingSend, id string) {
	if !p.queue.IsFIFO() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	g := p.groups[id]
	if g == nil {
		g = &sendGroup{id: id}
		p.groups[id] = g
	}
	g.memberCount++
	s.group, s.breakCountAtJoin = g, g.breakCount
}

func (p *Producer) leaveGroup(s *pendingSend) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.leaveGroupLocked(s)
}

func (p *Producer) leaveGroupLocked(s *pendingSend) {
	if g := s.group; g != nil {
		if g.memberCount--; g.memberCount == 0 {
			delete(p.groups, g.id)
		}
	}
}

// advanceGroups starts the next unit of each group of sends that has none in flight. The caller holds p.mu.
func (p *Producer) advanceGroups(sends ...*pendingSend) {
	units := make([][]*pendingSend, 0, sqsapi.MaxBatchEntries)
	for _, s := range sends {
		if g := s.group; g.inFlightCount == 0 && len(g.queued) > 0 {
			length := p.getUnitLength(g.queued)
			units = append(units, g.queued[:length])
			g.queued, g.inFlightCount, g.failedSequence = g.queued[length:], length, 0
		}
	}
	if len(units) == 0 {
		return
	}
	linger := p.config.linger
	if len(p.flushWaiters) > 0 {
		// With zero, each successor of one batch would be sent in a request of its own.
		linger = min(linger, defaultSendLinger)
	}
	p.batcher.AddUnits(linger, units...)
	for _, unit := range units {
		clear(unit) // the group's array would keep the bodies alive
	}
}

// getUnitLength stays within the size that every server accepts, because a unit cannot be split.
func (p *Producer) getUnitLength(queued []*pendingSend) int {
	if !p.config.packGroups {
		return 1
	}
	length, byteCount := 1, queued[0].size
	for ; length < min(len(queued), p.config.batchSize); length++ {
		if byteCount += queued[length].size; byteCount > sqsapi.LegacyMaxBatchBytes {
			break
		}
	}
	return length
}

// breakGroup fails and returns the messages that are queued behind s, which has failed.
func (p *Producer) breakGroup(s *pendingSend) (successors []*pendingSend) {
	g := s.group
	if g == nil {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if g.hasFailedPredecessor(s) {
		return nil
	}
	g.breakCount++
	g.failedSequence, g.breakErr = s.sequence, newGroupBrokenError(s.result.Err)
	if errors.Is(s.result.Err, ErrProducerClosed) {
		g.breakErr = ErrProducerClosed
	}
	successors, g.queued = g.queued, nil
	for _, successor := range successors {
		successor.result.Err = g.breakErr
	}
	return successors
}

func (g *sendGroup) hasFailedPredecessor(s *pendingSend) bool {
	return g.failedSequence != 0 && s.sequence > g.failedSequence
}

// getPredecessorError returns an error if an earlier message in the unit of s has failed.
func (p *Producer) getPredecessorError(s *pendingSend) error {
	if !p.config.packGroups {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.group.hasFailedPredecessor(s) {
		return s.group.breakErr
	}
	return nil
}

// markOvertaken marks each message that was not stored although a later one of its unit was.
func markOvertaken(sends []*pendingSend, results *sqsapi.BatchResult) {
	var lastStoredGroup *sendGroup // a unit's messages are adjacent
	for i := len(sends) - 1; i >= 0; i-- {
		if s, err := sends[i], results[i].Err; err == nil || sqsapi.GetKind(err) == sqsapi.ChecksumMismatch {
			lastStoredGroup = s.group
		} else {
			s.overtaken = s.group == lastStoredGroup
		}
	}
}
