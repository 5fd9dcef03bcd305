package sqs

import (
	"context"
	"errors"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// SinkOption changes a [Sink]'s defaults. Every [ProducerOption] except [PackGroups] is one, and so is [Stage].
type SinkOption interface{ applyToSink(*sinkConfig) }

type sinkConfig struct {
	stageOptions    []stream.Option
	producerOptions []ProducerOption
}

func (o ProducerOption) applyToSink(c *sinkConfig) { c.producerOptions = append(c.producerOptions, o) }

// Sink ends a stream in a queue, through a [Producer] of its own. An item is done only when SQS has confirmed its
// message. A message that breaks a rule of SQS fails with a permanent error, and a missing queue stops the pipeline.
// Interceptors wrap each send.
//
// To a FIFO queue, a group's messages are sent in the order in which they reach the sink, and once one part of an input
// has failed, no later part of it is sent. Where the producer would generate a deduplication id, the sink derives it
// from the input's messages. A retry, or a crash between the send and the delete, then makes no duplicate within SQS's
// five minutes.
func Sink(in stream.Stream[Outgoing], client *awssqs.Client, queue string, opts ...SinkOption) {
	var config sinkConfig
	for _, option := range opts {
		if option == nil {
			option = ProducerOption(nil) // which NewProducer rejects
		}
		option.applyToSink(&config)
	}
	producer, err := NewProducer(client, queue, config.producerOptions...)
	if err == nil && producer.config.packGroups {
		err = errors.New("PackGroups has no effect on a Sink, which sends one message of a group at a time: remove it")
	}
	if err != nil {
		stage, _ := operator.NewStage(in, operator.Spec{Kind: "sqs.Sink"})
		stage.AddBuildErrors(err)
		return
	}
	if producer.queue.IsFIFO() {
		in, config.stageOptions = addGroupOrder(in, config.stageOptions)
	}

	// Each worker waits for one message's confirmation, so there are as many as fill the producer's requests.
	workers := stream.Workers(producer.config.maxRequests * producer.config.batchSize)
	stage, input := operator.NewStage(in, operator.Spec{
		Kind: "sqs.Sink", Options: append([]stream.Option{workers}, config.stageOptions...), HasCallback: true, Concurrency: producer.config.batchSize,
	})
	stage.Describe("queue", producer.queue.Name)
	stage.Describe("transport", producer.queue.GetTransportName())
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		stats := producer.Stats()
		snapshot.Counters = map[string]int64{"sent": stats.Sent, "send_retries": stats.Retries, "send_requests": stats.Requests}
	})
	stage.AddHealthCheck(producer.reporter.GetHealthError)
	producer.reporter.Log = stage.GetLogger().With("queue", producer.queue.Name)
	producer.bindToStage(stage)

	s := &sink{stage: stage, producer: producer, properties: stage.GetProperties()}
	operator.RunWorkers(stage, input, func(input *operator.Input[Outgoing]) {
		send := s.send
		for item := input.Next(); item != nil; item = input.Next() {
			if producer.queue.IsFIFO() && s.properties.FromBroker && item.Value.DeduplicationID == "" && item.Value.derivedID == "" {
				item.Value.derivedID = s.deriveID(item) // once, so that every retry carries the same id
			}
			operator.Consume(stage, item, send)
		}
	})
}

// addGroupOrder adds the stage that lets one message of each group through at a time. It returns the options that it does
// not take.
func addGroupOrder(in stream.Stream[Outgoing], opts []stream.Option) (stream.Stream[Outgoing], []stream.Option) {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "sqs.SinkOrder", Options: opts, IsAuxiliary: true})
	output := operator.AddOutput[Outgoing](stage)
	builtin.Keyed[string, Outgoing]{
		Key: func(message Outgoing) string { return message.GroupID }, PermitsPerKey: 1, RequiresOrder: true,
		OnAcquire: func(permit *builtin.Permit[string, Outgoing]) { output.Emit(permit.Bind()) },
	}.Run(stage, input)
	return output.GetStream(), stage.TakeUnreadOptions()
}

type sink struct {
	stage      *operator.Stage
	producer   *Producer
	properties operator.Properties
}

func (s *sink) send(ctx context.Context, message Outgoing) error {
	if s.producer.queue.IsFIFO() && operator.GetCall(ctx).HasFailedPart() {
		return operator.ErrSkipped
	}
	_, err := s.producer.Send(ctx, message)
	switch {
	case sqsapi.GetKind(err) == sqsapi.QueueNotFound:
		return stream.Fatal(err)
	case errors.Is(err, ErrInvalidMessage):
		return stream.Permanent(err)
	}
	return err
}
