package stream

import (
	"context"
	"errors"
	"iter"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
)

// addLocalExit adds a stage that acknowledges each value as soon as it has passed it to its caller.
func addLocalExit[T any](in Stream[T], kind string, opts []Option) (*engine.Stage, *engine.Reader[T]) {
	invoker, reader := addStage(in, kind, opts, false)
	stage := invoker.GetStage()
	stage.Pipeline.CancelWorkAtStop()
	if stage.Properties.FromBroker {
		stage.AddBuildErrors(errors.New("it would acknowledge a broker's messages before they are handled: use stages.AckSink or stream.ToChan"))
	}
	return stage, reader
}

// runToExit runs the pipeline of stage. If the end of ctx starts a drain that times out, the error includes ctx's.
func runToExit(ctx context.Context, stage *engine.Stage) error {
	err := stage.Pipeline.Run(ctx)
	if errors.Is(err, ErrDrainTimeout) && !errors.Is(err, ctx.Err()) {
		return errors.Join(ctx.Err(), err)
	}
	return err
}

// Collect ends in, runs its pipeline and returns the values. If Run fails, it returns the values so far with the error. It
// rejects a broker's messages, which it would acknowledge before anything had been done with them.
//
// When ctx ends or an item fails, callbacks are canceled immediately, and Collect returns that cause as soon as they have
// returned. To let them finish, as [Pipeline.Run] does, give the pipeline a [DrainTimeout].
func Collect[T any](ctx context.Context, in Stream[T], opts ...Option) ([]T, error) {
	stage, reader := addLocalExit(in, "Collect", opts)
	var values []T
	collected := make(chan struct{})
	stage.OnBuildError(func() { close(collected) })
	stage.OnStart(func() {
		stage.Activity.Go(func() {
			defer close(collected)
			for item := reader.Next(); item != nil; item = reader.Next() {
				values = append(values, item.Value)
				ack.Settle(item.Handle, ack.Done)
			}
		}, nil)
	})
	err := runToExit(ctx, stage)
	<-collected
	return values, err
}

// ToSeq ends in, and returns an iterator that runs its pipeline and yields the values in order. If Run fails, the last
// pair is a zero value with the error. The iterator can be used once.
//
// Leaving the loop early is a hard stop: callbacks are canceled, the remaining values are dropped, and the loop ends when
// the callbacks have returned. Like [Collect], ToSeq rejects a broker's messages, and cancels callbacks when ctx ends or
// an item fails.
func ToSeq[T any](ctx context.Context, in Stream[T], opts ...Option) iter.Seq2[T, error] {
	return addIteratorExit(ctx, in, "ToSeq", opts)
}

func addIteratorExit[T any](ctx context.Context, in Stream[T], kind string, opts []Option) iter.Seq2[T, error] {
	stage, reader := addLocalExit(in, kind, opts)
	started, ended := make(chan struct{}), make(chan struct{})
	// The caller's goroutine reads, so that no value changes goroutines. The stage's own only stands for it.
	stage.OnStart(func() {
		stage.Activity.Go(func() {
			started <- struct{}{}
			<-ended
		}, nil)
	})
	return func(yield func(T, error) bool) {
		var err error
		returned := make(chan struct{})
		go func() {
			defer close(returned)
			err = runToExit(ctx, stage)
		}()
		select {
		case <-started:
			if !yieldAll(reader, yield, func() { close(ended); <-returned }) {
				return
			}
		case <-returned:
		}
		if err != nil {
			var zero T
			yield(zero, err)
		}
	}
}

// yieldAll reports whether the loop has taken every value. However the loop ends, yieldAll then calls waitForRun.
func yieldAll[T any](reader *engine.Reader[T], yield func(T, error) bool, waitForRun func()) (isComplete bool) {
	defer func() {
		if !isComplete {
			reader.GetStage().Pipeline.Halt(nil)
		}
		waitForRun()
	}()
	for item := reader.Next(); item != nil; item = reader.Next() {
		if !yield(item.Value, nil) {
			return false
		}
		ack.Settle(item.Handle, ack.Done)
	}
	return true
}
