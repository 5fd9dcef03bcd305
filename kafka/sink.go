package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// defaultSinkWorkers is the number of records that a sink sends at once. Each worker waits for one confirmation.
const defaultSinkWorkers = 1000

// Sink ends a stream in a topic. An item is done only when the brokers have confirmed its record. If topic is empty, each
// record names its own. The sink sends a copy, so a record from a [Source] can be passed on as it is. It does not close client.
//
// The records with one key are sent one at a time, in the order in which they reach the sink, and once one part of an input has
// failed, no later part with a key is sent. A record that the brokers reject fails with a permanent error. The client retries
// other errors, by default without limit. A topic that is missing at the start ends Run. Interceptors wrap each send.
func Sink(in stream.Stream[*kgo.Record], client *kgo.Client, topic string, opts ...stream.Option) {
	in, opts = addKeyOrder(in, opts)
	stage, input := operator.NewStage(in, operator.Spec{
		Kind: "kafka.Sink", Options: append([]stream.Option{stream.Workers(defaultSinkWorkers)}, opts...), HasCallback: true,
	})
	stage.Describe("topic", topic)
	producer, err := newProducer(stage, client, topic)
	stage.AddBuildErrors(err)

	send := func(ctx context.Context, value *kgo.Record) error {
		if value == nil {
			return stream.Permanent(errors.New("kafka: the record is nil"))
		}
		if value.Key != nil && operator.GetCall(ctx).HasFailedPart() {
			return operator.ErrSkipped
		}
		outgoing := kgo.Record{
			Topic: cmp.Or(topic, value.Topic), Partition: value.Partition,
			Key: value.Key, Value: value.Value, Headers: value.Headers, Timestamp: value.Timestamp,
		}
		err := producer.send(ctx, outgoing)
		if err == nil {
			return nil
		}
		if err = fmt.Errorf("kafka: sending to topic %q: %w", outgoing.Topic, err); isAnyOf(err, recordErrors) {
			return stream.Permanent(err)
		}
		return err
	}
	operator.RunWorkers(stage, input, func(input *operator.Input[*kgo.Record]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.Consume(stage, item, send)
		}
	})
}

// addKeyOrder adds the stage that lets one record of each key through at a time. It returns the options that it does not take.
func addKeyOrder(in stream.Stream[*kgo.Record], opts []stream.Option) (stream.Stream[*kgo.Record], []stream.Option) {
	type orderKey struct {
		key    string
		serial uint64 // is unique to each record without a key
	}
	stage, input := operator.NewStage(in, operator.Spec{Kind: "kafka.SinkOrder", Options: opts, IsAuxiliary: true})
	output := operator.AddOutput[*kgo.Record](stage)
	var serial uint64
	operator.Keyed[orderKey, *kgo.Record]{
		Key: func(value *kgo.Record) orderKey {
			if value != nil && value.Key != nil {
				return orderKey{key: string(value.Key)}
			}
			serial++
			return orderKey{serial: serial}
		},
		PermitsPerKey: 1, RequiresOrder: true,
		OnAcquire: func(permit *operator.Permit[orderKey, *kgo.Record]) { output.Emit(permit.Bind()) },
	}.Run(stage, input)
	return output.GetStream(), stage.TakeUnreadOptions()
}
