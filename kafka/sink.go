package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/operator"
)

const (
	// defaultSinkWorkers is the number of records that a sink sends at once. Each worker waits for one confirmation.
	defaultSinkWorkers = 1000
	// firstConfirmationTimeout is how long a record may be denied, before any has been confirmed, until Run ends.
	firstConfirmationTimeout = 30 * time.Second
	subjectSend              = "sending records"
)

// accessErrors say that no record can be sent to a topic until an administrator acts.
var accessErrors = []error{
	kerr.TopicAuthorizationFailed, kerr.ClusterAuthorizationFailed, kerr.SaslAuthenticationFailed,
	kerr.UnknownTopicOrPartition, kerr.UnknownTopicID,
}

// Sink ends a stream in a topic. An item is done only when the brokers have confirmed its record. If topic is empty, each
// record names its own. The sink sends a copy, so a record from a [Source] can be passed on as it is. It does not close client.
//
// The records with one key are sent one at a time, in the order in which they reach the sink, and once one part of an input has
// failed, no later part with a key is sent. A record that the brokers reject fails with a permanent error. The client retries
// other errors, by default without limit. A topic that is missing or denied at the start ends Run. If that happens later, the
// records wait, and spend no attempt. Interceptors wrap each send.
func Sink(in stream.Stream[*kgo.Record], client *kgo.Client, topic string, opts ...stream.Option) {
	in, opts = addKeyOrder(in, opts)
	stage, input := operator.NewStage(in, operator.Spec{
		Kind: "kafka.Sink", Options: append([]stream.Option{stream.Workers(defaultSinkWorkers)}, opts...), HasCallback: true,
	})
	stage.Describe("topic", topic)
	producer, err := newProducer(stage, client, topic)
	stage.AddBuildErrors(err)
	s := &sink{stage: stage, producer: producer, topic: topic, health: broker.NewHealth(stage, 1)}
	send := s.send
	operator.RunWorkers(stage, input, func(input *operator.Input[*kgo.Record]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.Consume(stage, item, send)
		}
	})
}

type sink struct {
	stage        *operator.Stage
	producer     *producer
	topic        string
	health       *broker.Health
	wasConfirmed atomic.Bool
}

func (s *sink) send(ctx context.Context, value *kgo.Record) error {
	if value == nil {
		return stream.Permanent(errors.New("kafka: the record is nil"))
	}
	if value.Key != nil && operator.GetCall(ctx).HasFailedPart() {
		return operator.ErrSkipped
	}
	outgoing := kgo.Record{
		Topic: cmp.Or(s.topic, value.Topic), Partition: value.Partition,
		Key: value.Key, Value: value.Value, Headers: value.Headers, Timestamp: value.Timestamp,
	}
	for startedAt, failureCount := time.Now(), 1; ; failureCount++ {
		err := sendWithTrace(ctx, outgoing, s.producer.send)
		if err == nil {
			s.wasConfirmed.Store(true)
			s.health.Record(subjectSend, nil)
			return nil
		}
		if err = fmt.Errorf("kafka: sending to topic %q: %w", outgoing.Topic, err); isAnyOf(err, recordErrors) {
			return stream.Permanent(err)
		}
		if value.Topic != "" && s.topic == "" || !isAnyOf(err, accessErrors) { // a record that names its topic may have named a wrong one
			return err
		}
		s.health.Record(subjectSend, err)
		if !s.wasConfirmed.Load() && time.Since(startedAt) >= firstConfirmationTimeout {
			s.stage.DrainWithError(err)
		}
		if s.stage.IsDraining() || requestBackoff.Sleep(ctx, failureCount) != nil {
			return fmt.Errorf("%w: %w", stream.ErrReleased, err)
		}
	}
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
	builtin.Keyed[orderKey, *kgo.Record]{
		Key: func(value *kgo.Record) orderKey {
			if value != nil && value.Key != nil {
				return orderKey{key: string(value.Key)}
			}
			serial++
			return orderKey{serial: serial}
		},
		PermitsPerKey: 1, RequiresOrder: true,
		OnAcquire: func(permit *builtin.Permit[orderKey, *kgo.Record]) { output.Emit(permit.Bind()) },
	}.Run(stage, input)
	return output.GetStream(), stage.TakeUnreadOptions()
}
