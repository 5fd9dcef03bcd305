package sqs

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// pendingSend is a message in a producer. In order, it joins its group, is prepared, reserves buffer space, is
// accepted, is attempted and completes. One goroutine owns it at a time.
type pendingSend struct {
	entry         sqsapi.SendEntry
	deduplication deduplicationHints
	deliverAt     time.Time
	size          int
	sequence      int64
	acceptedAt    time.Time
	retryDeadline time.Time // zero before the first attempt

	group            *sendGroup // nil on a standard queue
	breakCountAtJoin int
	overtaken        bool

	// A blocking send sets senderCtx, completions and index. SendAsync sets at most callback.
	senderCtx   context.Context
	completions chan<- *pendingSend
	index       int
	callback    func(Receipt, error)
	result      SendResult
}

// getMinWeight lets one semaphore enforce both of the buffer's limits.
func (c *producerConfig) getMinWeight() int64 { return int64(max(c.bufferBytes/c.bufferMessages, 1)) }

func (c *producerConfig) getBufferCapacity() int64 {
	return c.getMinWeight() * int64(min(c.bufferMessages, c.bufferBytes))
}

func (c *producerConfig) getWeight(size int) int64 {
	return min(max(int64(size), c.getMinWeight()), c.getBufferCapacity())
}

// prepareSend validates message and copies it into s. It keeps no reference to the sender's map.
func (p *Producer) prepareSend(ctx context.Context, message Outgoing, s *pendingSend) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	originalBody := message.Body
	message = message.attachDeferral(p.queue.Name) // before the transforms, which may add optional attributes up to the limits
	for _, transform := range p.config.beforeSend {
		var err error
		if message, err = transform(ctx, message); err != nil {
			return err
		}
		message = message.attachDeferral(p.queue.Name)
	}
	s.deduplication = deduplicationHints{needsUniqueID: message.needsUniqueID, derivedID: message.derivedID}
	if !p.queue.IsFIFO() {
		message.DeduplicationID = ""
	} else if message.Body != originalBody && message.DeduplicationID == "" {
		s.deduplication.contentID = fmt.Sprintf("%x", sha256.Sum256([]byte(originalBody)))
	}
	if s.group != nil && s.group.id != message.GroupID {
		p.leaveGroup(s)
		p.joinGroup(s, message.GroupID)
	}
	if err := message.validateForQueue(p.queue.IsFIFO()); err != nil {
		return err
	}
	s.size, s.deliverAt = message.Size(), message.DeliverAt
	s.entry = sqsapi.SendEntry{
		Body:            message.Body,
		Attributes:      convertAttributesToList(message.Attributes),
		DelaySeconds:    int32((message.Delay + time.Second - 1) / time.Second),
		GroupID:         message.GroupID,
		DeduplicationID: message.DeduplicationID,
		TraceHeader:     applyLambdaLineage(ctx, message.TraceHeader),
	}
	return nil
}

func (p *Producer) reserveBuffer(ctx context.Context, s *pendingSend) error {
	if p.bufferSemaphore.Acquire(ctx, p.config.getWeight(s.size)) != nil {
		return context.Cause(ctx)
	}
	return nil
}

// acceptSends enqueues messages that have reserved buffer space. It returns those that it rejects, each with the
// error in its result.
func (p *Producer) acceptSends(sends ...*pendingSend) (rejected []*pendingSend) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range sends {
		switch {
		case p.closed:
			s.result.Err = ErrProducerClosed
		case s.group != nil && s.breakCountAtJoin != s.group.breakCount:
			s.result.Err = s.group.breakErr
		default:
			p.acceptedCount++
			s.sequence, s.acceptedAt = p.acceptedCount, now
			if s.group != nil {
				s.group.queued = append(s.group.queued, s)
			}
			continue
		}
		p.bufferSemaphore.Release(p.config.getWeight(s.size))
		p.leaveGroupLocked(s)
		rejected = append(rejected, s)
	}
	switch {
	case p.closed:
	case p.queue.IsFIFO():
		p.advanceGroups(sends...)
	default:
		p.batcher.Add(sends...)
	}
	return rejected
}

// completeSend receives a message's final result from the batcher.
func (p *Producer) completeSend(s *pendingSend, receipt Receipt, err error) {
	s.result = SendResult{receipt, err}
	var successors []*pendingSend
	if err != nil {
		s.result.Err = translateSendError(s, err)
		// This precedes reportResult, so that a message that the sender sends in response is not a successor.
		successors = p.breakGroup(s)
	}
	p.reportResult(s)
	for _, successor := range successors {
		p.reportResult(successor)
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.countResult(s)
	for _, successor := range successors {
		p.countResult(successor)
	}
	// This follows reportResult, so that a group's callbacks run in order.
	if s.group != nil {
		s.group.inFlightCount--
		p.advanceGroups(s)
	}
}

func translateSendError(s *pendingSend, err error) error {
	if sqsapi.IsInvalidMessage(err) {
		err = fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	} else if _, ok := errors.AsType[*sqsapi.Error](err); ok {
		err = fmt.Errorf("sqs: %w", err)
	}
	if s.overtaken {
		return fmt.Errorf("%w: %w", ErrOvertaken, err)
	}
	return err
}

func (p *Producer) reportResult(s *pendingSend) {
	p.bufferSemaphore.Release(p.config.getWeight(s.size))
	switch {
	case s.completions != nil:
		s.completions <- s
	case s.callback != nil:
		s.callback(s.result.Receipt, s.result.Err)
	}
}

// countResult removes a completed message from the buffer's counts. The caller holds p.mu.
func (p *Producer) countResult(s *pendingSend) {
	p.leaveGroupLocked(s)
	if s.result.Err == nil {
		p.sentCount++
	} else {
		p.failedCount++
		if s.completions == nil && s.callback == nil {
			if p.unreportedFailures++; p.unreportedFailures == 1 {
				p.firstUnreportedErr = s.result.Err
			}
		}
	}
	for _, waiter := range p.flushWaiters {
		if s.sequence <= waiter.lastSequence {
			if waiter.remainingCount--; waiter.remainingCount == 0 {
				close(waiter.done)
			}
		}
	}
}
