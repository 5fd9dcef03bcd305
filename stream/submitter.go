package stream

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
)

// ErrStopped is in the error of [Submitter.Submit] if the submitter is closed or its pipeline has stopped.
var ErrStopped = errors.New("the pipeline accepts no more values")

// Submitter passes values to a pipeline, and tells each caller the outcome of its value. It is safe for concurrent use.
type Submitter[T any] struct {
	source   *delivery.Source
	slots    chan struct{} // one for each unsettled value
	started  chan struct{}
	closed   chan struct{} // no more values are accepted
	finished chan struct{} // no more outcomes will come
	close    func()
}

// FromSubmitter returns a source and the [Submitter] that feeds it. The source ends when the submitter is closed or the
// pipeline drains.
//
// A failed value does not end the run, since its caller receives the error. A batch that fails is retried in smaller
// batches, so that no caller receives another's error.
func FromSubmitter[T any](p *Pipeline, opts ...Option) (Stream[T], *Submitter[T]) {
	stage := engine.NewStage(p.getKernel(), "FromSubmitter", opts, true)
	source, output := delivery.NewSource[T](stage, delivery.Config{})
	s := &Submitter[T]{
		source: source, slots: make(chan struct{}, maxUnsettled),
		started: make(chan struct{}), closed: make(chan struct{}), finished: make(chan struct{}),
	}
	s.close = sync.OnceFunc(func() { close(s.closed) })
	stage.OnBuildError(s.close)
	engine.RunService(stage, func(_ context.Context, settled <-chan struct{}) {
		source.SetFlow(0, true, false)
		close(s.started)
		select {
		case <-stage.Lifecycle.GetDrainContext().Done():
			s.close()
		case <-s.closed:
		}
		source.End()
		<-settled
		close(s.finished)
	})
	return Stream[T](output.GetStream()), s
}

// Submit passes value to the pipeline and waits for its outcome. Before Run starts, or while 10,000 values are unsettled,
// it waits for its turn first. It returns:
//
//   - nil if the value was processed, or dropped by a stage such as Filter;
//   - the callback's error if the value failed or was dead-lettered;
//   - an error for which [IsDiscard] is true if the value, or a part of it, was discarded;
//   - [ErrStopped] or [ErrReleased] if it was not processed to its end, as in a drain;
//   - ctx's cause if ctx ends first. The value is then dropped if no callback has started on it, and otherwise finished.
func (s *Submitter[T]) Submit(ctx context.Context, value T) error {
	if err := s.acquireSlot(ctx); err != nil {
		return err
	}
	m := &submission[T]{value: value, submitter: s, outcome: make(chan Outcome, 1)}
	m.Handle.Value, m.Acknowledger = &m.value, m
	s.source.Deliver([]*delivery.Message{&m.Message}, false)
	s.source.SetFlow(0, true, len(s.slots) == cap(s.slots))
	select {
	case outcome := <-m.outcome:
		return s.convertOutcome(outcome)
	case <-ctx.Done():
		m.Withdraw()
		return context.Cause(ctx)
	case <-s.finished:
		if len(m.outcome) > 0 {
			return s.convertOutcome(<-m.outcome)
		}
		return ErrStopped
	}
}

func (s *Submitter[T]) acquireSlot(ctx context.Context) error {
	select {
	case <-s.started:
	case <-s.closed:
	case <-ctx.Done():
	}
	for {
		select {
		case <-s.closed:
			return ErrStopped
		case <-ctx.Done():
			return context.Cause(ctx)
		default:
		}
		select {
		case s.slots <- struct{}{}:
			return nil
		case <-s.closed:
		case <-ctx.Done():
		}
	}
}

func (s *Submitter[T]) convertOutcome(outcome Outcome) error {
	switch {
	case outcome.Status == Released && s.source.Stage.Lifecycle.IsDraining():
		return fmt.Errorf("%w: %w", ErrStopped, ErrReleased)
	case outcome.Status == Released:
		return ErrReleased
	case outcome.Status == Failed:
		return outcome.Err
	case outcome.DeadLettered:
		return outcome.Reason
	default:
		return Discard(outcome.Reason)
	}
}

// Close ends the source after the values that were already submitted. Later calls of Submit return [ErrStopped].
func (s *Submitter[T]) Close() { s.close() }

type submission[T any] struct {
	delivery.Message
	value     T
	submitter *Submitter[T]
	outcome   chan Outcome
}

func (m *submission[T]) Settle(outcome Outcome) {
	m.outcome <- outcome
	<-m.submitter.slots
}
