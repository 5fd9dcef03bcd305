package sqs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"weak"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/weakmap"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

// The attributes that [DeadLetter] adds, in this order, as long as the message has capacity for them.
const (
	DeadLetterReason = "DeadLetterReason" // the stage and its error, truncated to 1,000 characters
	DeadLetterSource = "DeadLetterSource" // the name of the queue that the message came from
)

const maxReasonLength = 1000

var errAlreadyDeadLettered = errors.New("the message came from the dead-letter queue, so it stays there")

// DeadLetter returns an interceptor that moves a message to another queue if its own failure is permanent, or it has been
// received at least receives times. Give it to [stream.New] to cover every stage.
//
// The original message is sent with the reason, and is deleted only after SQS has confirmed that. If the send fails, the
// message is retried as it would have been. A message is never moved for the failure of another in its batch or FIFO group,
// or because of an outage.
//
// The queue is looked up when Run starts, and a missing queue ends Run. A message that came from that queue stays there.
func DeadLetter(client *awssqs.Client, queue string, receives int, opts ...ProducerOption) stream.Interceptor {
	var (
		// The stages of a pipeline share one producer, and keep it reachable. The pointer is weak because a producer's options may
		// reference its pipeline.
		producers weakmap.Map[stream.Pipeline, *weak.Pointer[Producer]]
		mu        sync.Mutex // guards the weak pointers
	)
	return operator.NewInterceptor(operator.Policy{HandlesAllFailures: true, Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		mu.Lock()
		defer mu.Unlock()
		shared := producers.GetOrCreate(stage.GetPipeline(), func() *weak.Pointer[Producer] { return new(weak.Pointer[Producer]) })
		producer := shared.Value()
		if producer == nil {
			var err error
			producer, err = NewProducer(client, queue, opts...)
			if err = errors.Join(err, argument.RequirePositive("receives", receives)); err != nil {
				return nil, fmt.Errorf("DeadLetter: %w", err)
			}
			*shared = weak.Make(producer)
			producer.bindToStage(stage)
			getDeadLetterNames(stage.GetPipeline()).Store(producer.queue.Name, true)
		}
		return broker.DeadLetterTarget[Message]{Attempts: receives, Send: producer.sendDeadLetter}.Attach(stage), nil
	}})
}

func (p *Producer) sendDeadLetter(ctx context.Context, message *broker.Message[Message], stageName string, cause error) error {
	// A message without a lease, as in Lambda, has only the name of its queue.
	if d, ok := message.Acknowledger.(*delivery); message.Value.Queue == p.queue.Name && (!ok || d.source.queue.IsSameQueue(ctx, p.queue)) {
		return errAlreadyDeadLettered
	}
	_, err := p.Send(ctx, buildDeadLetter(message.Value, fmt.Sprintf("%s: %v", stageName, cause), p.queue.IsFIFO()))
	if errors.Is(err, ErrInvalidMessage) { // the reason may have taken it past the queue's own size limit
		_, err = p.Send(ctx, buildDeadLetter(message.Value, "", p.queue.IsFIFO()))
	}
	return err
}

// buildDeadLetter returns message as it goes to a dead-letter queue. If reason is empty, it adds no attribute.
func buildDeadLetter(message Message, reason string, isFIFO bool) Outgoing {
	outgoing := message.Forward()
	if isFIFO {
		outgoing.GroupID, outgoing.DeduplicationID = cmp.Or(message.GroupID, computeDigest(message.ID)), computeDigest(message.Queue, message.ID)
	}
	if reason == "" {
		return outgoing
	}
	reason = strings.Map(func(r rune) rune {
		if r < ' ' || r == 0xFFFE || r == 0xFFFF {
			return ' '
		}
		return r
	}, fmt.Sprintf("%.*s", maxReasonLength, reason))
	for _, attribute := range [][2]string{{DeadLetterReason, reason}, {DeadLetterSource, message.Queue}} {
		if extended := outgoing.With(attribute[0], StringAttribute(attribute[1])); extended.Validate() == nil {
			outgoing = extended
		}
	}
	return outgoing
}
