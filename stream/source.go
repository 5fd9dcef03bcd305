package stream

import (
	"context"
	"errors"
	"io"
	"sync/atomic"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/fetch"
)

// maxUnsettled is how many messages of a Source or a Submitter may be in the pipeline before it must wait.
const maxUnsettled = 10_000

// Delivery is one message from a [Source].
type Delivery[T any] struct {
	Value T
	// ID names the message in logs, and is optional. If it is set, it must be unique among the source's messages and the same
	// on every delivery, because a window in a store deduplicates its inputs by ID.
	ID string
	// Group, if it is set, makes the message wait until the earlier ones of its group are done.
	//
	// A Source cannot be relied on to redeliver in order, so a message with a Group that fails is retried locally, with
	// backoff, until it succeeds or is discarded or dead-lettered. It is settled as failed only if its error is
	// [Permanent], the pipeline drains, or Receive has returned [io.EOF]. The rest of its group is then released, in order.
	Group string
	// Settle is called exactly once, from any goroutine, and must not block.
	Settle func(Outcome)
	// Attempt is how often the message has been delivered, counting this delivery. It is optional, and only dead-lettering
	// after a number of attempts needs it.
	Attempt int
}

// Source is a broker: something that can deliver a message again. For leases or parallel receives, use package broker.
type Source[T any] interface {
	// Receive waits for messages. It is called, one call at a time, whenever none of the earlier messages still waits for
	// a stage. Its context ends when the pipeline stops. [io.EOF] ends the source. Any other error drains the pipeline, so
	// Receive must retry transient errors itself. Messages that are returned with an error are still delivered.
	Receive(ctx context.Context) ([]Delivery[T], error)
}

// FromSource emits the messages of src in the order in which it returns them, and holds at most about 10,000 unsettled
// ones. All are settled before Run returns, except those of a callback that Run abandons.
//
// A failed batch is retried in smaller batches with the same values, so callbacks must not modify what a Value points to.
func FromSource[T any](p *Pipeline, src Source[T], opts ...Option) Stream[T] {
	stage := engine.NewStage(p.getKernel(), "FromSource", opts, true)
	stage.AddBuildErrors(argument.RequireNonNil("source", src != nil))
	source, output := delivery.NewSource[T](stage, delivery.Config{})
	output.Properties.InOrder = true
	r := &receiver[T]{src: src, source: source}
	stage.OnStart(func() { stage.Activity.Go(r.run, nil) })
	return Stream[T](output.GetStream())
}

type receiver[T any] struct {
	src            Source[T]
	source         *delivery.Source
	unsettledCount atomic.Int64
}

func (r *receiver[T]) run() {
	stage := r.source.Stage
	stage.Activity.MarkIdle() // the source's flow state represents this goroutine
	defer stage.Activity.MarkBusy()
	defer r.source.End()

	loop := fetch.Loop{
		Plan: r.plan, Fetch: r.receive, Notifications: r.source.State.GetChanged(),
		SetFlow: func(flow fetch.Flow) { r.source.SetFlow(flow.RefillThreshold, flow.IsIdle, flow.IsAtCapacity) },
	}
	drainOnSourceError(stage, loop.Run(stage.Lifecycle.GetDrainContext()))
}

func (r *receiver[T]) plan() (count int, flow fetch.Flow) {
	suspendedCount, _ := r.source.CountSuspended()
	switch state := r.source.State; {
	case int(r.unsettledCount.Load())-suspendedCount >= maxUnsettled:
		return 0, fetch.Flow{IsAtCapacity: true}
	case state.IsPaused() || r.source.Stage.Lifecycle.IsDraining():
		return 0, fetch.Flow{}
	case state.CountWaiting() > 0:
		return 0, fetch.Flow{RefillThreshold: 1}
	}
	return 1, fetch.Flow{}
}

func (r *receiver[T]) receive(ctx context.Context, _ int) (int, error) {
	deliveries, err := r.src.Receive(ctx)
	if len(deliveries) > 0 || err != nil {
		r.deliver(deliveries, errors.Is(err, io.EOF))
	}
	return len(deliveries), err
}

func (r *receiver[T]) deliver(deliveries []Delivery[T], isLast bool) {
	messages := make([]*delivery.Message, len(deliveries))
	for i, d := range deliveries {
		m := &receivedMessage[T]{value: d.Value, settle: d.Settle, receiver: r}
		m.Handle.Value, m.Handle.ID, m.Acknowledger, m.Key, m.Attempt = &m.value, d.ID, m, d.Group, d.Attempt
		messages[i] = &m.Message
	}
	r.unsettledCount.Add(int64(len(messages)))
	r.source.Deliver(messages, isLast)
}

type receivedMessage[T any] struct {
	delivery.Message
	value    T
	settle   func(Outcome)
	receiver *receiver[T]
}

func (m *receivedMessage[T]) Settle(outcome Outcome) {
	source := m.receiver.source
	if err := failure.CatchPanic(func() error { m.settle(outcome); return nil }); err != nil {
		source.Stage.GetLogger().Error("a delivery's Settle failed", failure.BuildLogAttrs(err)...)
	}
	if m.receiver.unsettledCount.Add(-1) >= maxUnsettled-1 {
		source.State.Notify()
	}
}
