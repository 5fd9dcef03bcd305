package sqs

import (
	"context"
	"fmt"
	"slices"
)

// Receipt is SQS's confirmation of a message.
type Receipt struct {
	// MessageID is the ID that a consumer will see.
	MessageID string
	// SequenceNumber is set on a FIFO queue only.
	SequenceNumber string
}

// SendResult is the result of one message of [Producer.SendAll].
type SendResult struct {
	Receipt
	Err error
}

// Send sends one message and waits for its result. If ctx ends first, the message is not attempted again, but it may
// still arrive if it is in flight.
func (p *Producer) Send(ctx context.Context, message Outgoing) (Receipt, error) {
	completions := make(chan *pendingSend, 1)
	if err := p.enqueueMessage(ctx, message, &pendingSend{senderCtx: ctx, completions: completions}); err != nil {
		return Receipt{}, err
	}
	if s := waitForCompletion(ctx, completions); s != nil {
		return s.result.Receipt, s.result.Err
	}
	return Receipt{}, context.Cause(ctx)
}

// SendAsync adds one message to the buffer, and blocks only while the buffer is full. After it has returned, ctx has
// no effect on the message.
//
// If it returns an error, the message was not accepted and done is not called. Otherwise done is called once with the
// result, on one of the producer's goroutines, so it must not block or call Flush or Close. If done is nil, the next
// Flush or Close reports a failure.
func (p *Producer) SendAsync(ctx context.Context, message Outgoing, done func(Receipt, error)) error {
	return p.enqueueMessage(ctx, message, &pendingSend{callback: done})
}

func (p *Producer) enqueueMessage(ctx context.Context, message Outgoing, s *pendingSend) error {
	p.joinGroup(s, message.GroupID)
	err := p.prepareSend(ctx, message, s)
	if err == nil {
		err = p.reserveBuffer(ctx, s)
	}
	if err != nil {
		p.leaveGroup(s)
		return err
	}
	if rejected := p.acceptSends(s); rejected != nil {
		return s.result.Err
	}
	return nil
}

// SendAll sends any number of messages, waits for their results, and returns them in the same order. The error is nil
// if all were sent, and otherwise wraps the first failure. On a FIFO queue, a message that fails for any reason stops
// the later ones of its group. The end of ctx has the same effect as in [Producer.Send].
func (p *Producer) SendAll(ctx context.Context, messages []Outgoing) ([]SendResult, error) {
	results := make([]SendResult, len(messages))
	completions := make(chan *pendingSend, len(messages))
	sends := make([]pendingSend, len(messages))
	for i := range sends {
		sends[i] = pendingSend{senderCtx: ctx, completions: completions, index: i}
		p.joinGroup(&sends[i], messages[i].GroupID)
	}
	p.enqueueMessages(ctx, messages, sends)

	isComplete := make([]bool, len(messages))
	for range messages {
		s := waitForCompletion(ctx, completions)
		if s == nil {
			break
		}
		results[s.index], isComplete[s.index] = s.result, true
	}
	failureCount := 0
	for i := range results {
		if !isComplete[i] {
			results[i].Err = context.Cause(ctx)
		}
		if results[i].Err != nil {
			failureCount++
		}
	}
	if i := slices.IndexFunc(results, func(r SendResult) bool { return r.Err != nil }); i >= 0 {
		return results, fmt.Errorf("sqs: %d of %d messages failed, the first at index %d: %w", failureCount, len(results), i, results[i].Err)
	}
	return results, nil
}

// enqueueMessages enqueues a batch at a time, because an idle producer would send the first message alone. A message
// that is not accepted completes immediately.
func (p *Producer) enqueueMessages(ctx context.Context, messages []Outgoing, sends []pendingSend) {
	var reserved []*pendingSend
	acceptReserved := func() {
		for _, s := range p.acceptSends(reserved...) {
			s.completions <- s
		}
		reserved = reserved[:0]
	}
	groupErrors := map[string]error{}
	getGroupError := func(s *pendingSend) error {
		if s.group == nil {
			return nil
		}
		return groupErrors[s.group.id]
	}
	for i, message := range messages {
		s := &sends[i]
		err := getGroupError(s)
		if err == nil {
			err = p.prepareSend(ctx, message, s)
		}
		if err == nil {
			err = getGroupError(s) // BeforeSend may have changed the group
		}
		if err == nil && !p.bufferSemaphore.TryAcquire(p.config.getWeight(s.size)) {
			acceptReserved() // otherwise this call could wait for space that it holds itself
			err = p.reserveBuffer(ctx, s)
		}
		if err != nil {
			if s.group != nil && s.group.id != "" && getGroupError(s) == nil {
				groupErrors[s.group.id] = newGroupBrokenError(err)
			}
			p.leaveGroup(s)
			s.result.Err = err
			s.completions <- s
		} else if reserved = append(reserved, s); len(reserved) == p.config.batchSize {
			acceptReserved()
		}
	}
	acceptReserved()
}

// waitForCompletion returns nil if ctx has ended and completions is empty.
func waitForCompletion(ctx context.Context, completions <-chan *pendingSend) *pendingSend {
	select {
	case s := <-completions:
		return s
	case <-ctx.Done():
		if len(completions) > 0 {
			return <-completions
		}
		return nil
	}
}
