// Package broker is the API for writing the source of a message broker. For a broker without leases, [stream.FromSource] is
// simpler. Package brokertest checks either.
//
// For a broker with leases, implement a [Driver], which makes batched calls, and pass it to [Source.Serve]. A broker of another
// shape, such as a log, works one level below. It fetches messages with [Source.RunFetchLoop] or a loop of its own, passes them
// to [Source.Deliver], revokes those that it cannot keep from other consumers, and carries out the outcome of each.
//
// The runtime does the rest: it keeps the order of each key, releases messages in a drain, isolates the cause of a failed
// batch, suspends failing messages in an outage, and moves them to a dead-letter target.
package broker

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Redelivery is what a broker does with a message that is not done.
type Redelivery = delivery.Redelivery

// The kinds of redelivery.
const (
	// Unordered redelivers it at some time. A message with a key is retried locally instead, as [stream.Delivery] describes.
	Unordered Redelivery = delivery.Unordered
	// Ordered redelivers it before the later messages of its key, as an SQS FIFO queue does. Those are released with it, last first.
	// Pass a whole response to one call of [Source.Deliver]. Otherwise a message can fail before the later messages of its
	// key are delivered, and they would overtake it.
	Ordered Redelivery = delivery.Ordered
	// Never does not redeliver it to this source, as in Kafka. Every message is retried locally, with backoff, until it is done.
	// It has another outcome only in a stop, or after it was withdrawn or revoked.
	Never Redelivery = delivery.Never
)

// Unlimited is a count in a [Demand] that nothing limits.
const Unlimited = engine.Unlimited

// Config describes a broker's source.
type Config struct {
	// Kind is the source's default name, and Options are the user's.
	Kind    string
	Options []stream.Option
	// Address names the queue or topic, in the same way for every consumer.
	Address    string
	Redelivery Redelivery
	// HasKeys says that messages have ordering keys.
	HasKeys bool
	// CanHold says that a message can stay unsettled for a long time, up to its HoldUntil. Outage protection requires that.
	CanHold bool
	// IsShortLived says that the pipeline lasts for one invocation only.
	IsShortLived bool
	// After, if not nil, is a sink whose items come back through this source, as from a store. Snapshots then link the two, and
	// pausing or canceling this source also affects the sources before that sink.
	After *operator.Stage

	// ConfirmAttemptLimit, if not nil, asks the broker whether limit is still its limit. It is called, concurrently, when a
	// message with a key has failed on its final attempt. If it reports true, the later messages of that key are processed, since
	// a release could dead-letter them too. Otherwise they are released.
	ConfirmAttemptLimit func(ctx context.Context, limit int) bool
}

// Source is the runtime's half of a broker's source. Its methods are safe for concurrent use.
type Source[T any] struct {
	kernel       *delivery.Source
	stage        *operator.Stage
	getEstimator func() *engine.DemandEstimator

	hasKeys, emitsRuns bool
}

// NewSource adds a source to p that emits the value of each message.
func NewSource[T any](p *stream.Pipeline, config Config) (*Source[T], stream.Stream[T]) {
	return newSource[T](p, config, delivery.NewSource[T])
}

// NewRunSource is [NewSource] that emits all available messages of one key as one item, in order.
func NewRunSource[T any](p *stream.Pipeline, config Config) (*Source[T], stream.Stream[[]T]) {
	source, output := newSource[T](p, config, delivery.NewRunSource[T])
	source.emitsRuns = true
	return source, output
}

func newSource[T, V any](p *stream.Pipeline, config Config, create func(*engine.Stage, delivery.Config) (*delivery.Source, *engine.Edge[V])) (*Source[T], stream.Stream[V]) {
	stage := engine.NewStage((*engine.Facade)(p).GetPipeline(), config.Kind, config.Options, true)
	kernel, output := create(stage, delivery.Config{
		Address: config.Address, Redelivery: config.Redelivery, CanHold: config.CanHold,
		ConfirmAttemptLimit: config.ConfirmAttemptLimit,
	})
	output.Properties.KeyExclusive, output.Properties.FromShortLived = config.HasKeys, config.IsShortLived
	if config.After != nil {
		engine.SetPredecessor(stage, (*call.Invoker)(config.After).GetStage())
	}
	return &Source[T]{
		kernel: kernel, hasKeys: config.HasKeys, stage: (*operator.Stage)(call.NewSourceInvoker(stage)),
		getEstimator: sync.OnceValue(func() *engine.DemandEstimator { return engine.NewDemandEstimator(stage) }),
	}, stream.Stream[V](output.GetStream())
}

// GetStage returns the source's stage, for its options, logger, metrics, health checks and contexts. Run the broker's goroutines
// through its RunService. They stop fetching when its drain context ends, call End, and flush their acknowledgements when
// settled is closed.
func (s *Source[T]) GetStage() *operator.Stage { return s.stage }

// GetDrainTimeout returns how long a drain may take before callbacks are canceled.
func (s *Source[T]) GetDrainTimeout() time.Duration { return s.kernel.Stage.Pipeline.DrainTimeout }

// Deliver takes the messages of one response, in order, and does not block. The source counts as active until the next SetFlow.
// After the source has closed its stream, messages are released at once.
func (s *Source[T]) Deliver(messages ...*Message[T]) {
	var scratch [16]*delivery.Message
	deliveries := scratch[:0]
	for _, message := range messages {
		deliveries = append(deliveries, message.prepare())
	}
	s.kernel.Deliver(deliveries, false)
}

// End says that the broker expects no more messages. It must be called once, in a drain too. The source closes its stream
// when it has emitted everything and no local retry can follow.
func (s *Source[T]) End() { s.kernel.End() }

// Demand is what the pipeline can use at one moment.
type Demand struct {
	// IsPaused says that the broker must not fetch.
	IsPaused bool
	// Waiting is the number of messages that wait for a stage. It excludes those that are being processed, are in an open batch,
	// or are queued behind their keys.
	Waiting int
	// Suspended and SuspendedBytes are the messages that wait for a retry or for their turn, with those that are queued behind
	// their keys. They have a bound of their own, and should not count toward the broker's limits.
	Suspended, SuspendedBytes int
	// Skipped is the total of messages that were released because an earlier one of their key was not done.
	Skipped int64
}

// GetDemand returns the current demand. It takes constant time.
func (s *Source[T]) GetDemand() Demand {
	demand := Demand{IsPaused: s.kernel.State.IsPaused() || s.kernel.IsIntakePaused(), Waiting: s.kernel.State.CountWaiting(), Skipped: s.kernel.CountSkipped()}
	demand.Suspended, demand.SuspendedBytes = s.kernel.CountSuspended()
	return demand
}

// GetDeferredUntil returns the latest due time of the messages that an operator has deferred because it was not their turn, or zero.
// A source that runs until its queue is empty waits for those, but not for the ones that a callback has snoozed.
func (s *Source[T]) GetDeferredUntil() time.Time { return s.kernel.GetDeferredUntil() }

// Capacity is what the later stages can take on. A broker that shares its messages with other consumers should fetch no more.
type Capacity struct {
	// Startable is how many messages could start within the lookahead, including those that are already waiting. While jobs are
	// longer than the lookahead or none has finished, it follows the idle workers, and the source is notified when a worker
	// becomes idle. It is [Unlimited] once all jobs have proved much shorter. It can also change as jobs turn out to be long.
	Startable int
	// StartablePerKey is how many messages with one key could start, one after the other, within ten times the lookahead. It is at least 1.
	StartablePerKey int
	// JobDuration is the longest mean time that a stage has recently taken for an item, or zero.
	JobDuration time.Duration
	// Remaining is how many more messages will be read before the stages stop the source, or [Unlimited]. It assumes
	// that batches are full, and rises when a message is settled without reaching the stage that counts.
	Remaining int
	// Reserve is how many messages should wait however slow the stages are, so that a stage with priorities has a choice.
	Reserve int
	// BatchSize is the size of the largest batch that a later stage forms, or zero. A limit below it keeps that batch from filling.
	BatchSize int
	// FeedsManualAck says that messages reach user code that may hold them until its input closes.
	FeedsManualAck bool
}

// GetCapacity inspects the later stages, which takes time proportional to their number. The stages keep running meanwhile, so a
// count can be too high for an instant while an item passes between two of them. The pipeline must have started.
func (s *Source[T]) GetCapacity(lookahead time.Duration) Capacity {
	return Capacity(s.getEstimator().Estimate(lookahead, s.kernel.CountUnsettled()))
}

// Flow is what a broker will do next. Batches use it to avoid waiting for messages that cannot come.
//
// The zero value means that the broker is active. [Source.Deliver] resets the flow to active, so call [Source.SetFlow] after it.
type Flow struct {
	// RefillThreshold, if positive, says that the broker will fetch when fewer than this many messages wait. The source is
	// notified then. It must be 0 while the source is paused or the broker is empty, since fewer waiting messages would not
	// cause a fetch.
	RefillThreshold int
	// IsIdle says that the broker expects no message until then: it is not fetching, or its fetches have found nothing for a while.
	IsIdle bool
	// IsAtCapacity says that only the settlement of messages lets the broker continue.
	IsAtCapacity bool
}

// SetFlow publishes the broker's flow state. Call it after each Deliver and whenever the state changes. It has no effect after End.
func (s *Source[T]) SetFlow(flow Flow) {
	s.kernel.SetFlow(flow.RefillThreshold, flow.IsIdle, flow.IsAtCapacity)
}

// GetNotifications returns a channel that signals when the broker should read its demand again.
func (s *Source[T]) GetNotifications() <-chan struct{} { return s.kernel.State.GetChanged() }

// Notify sends such a signal, for a change that the broker itself has made. It does not block.
func (s *Source[T]) Notify() { s.kernel.State.Notify() }
