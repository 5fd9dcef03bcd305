package stream

import (
	"context"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/internal/tracker"
)

// Via runs fn, a channel stage of your own, once. It reads in until that is closed, and settles or passes on each [Item].
// It need not close out. Its context ends on a hard stop, or when the later stages accept no more. A drain closes in, and
// [IsDraining] tells that from the end of the input.
//
// Order and buffering are up to fn. An item that fn still holds when it returns, or when the item's lease ends, is taken
// back and logged as a leak. That ends Run with an error if the item cannot be redelivered. If fn returns early, the brokers
// before it stop, and so do the local sources that feed no other branch. An error or a panic of fn is fatal.
func Via[A, B any](in Stream[A], fn func(ctx context.Context, in <-chan Item[A], out chan<- Item[B]) error, opts ...Option) Stream[B] {
	invoker, reader := addStage(in, "Via", opts, true)
	v := &via[A, B]{feeder: newFeeder(invoker, reader), returned: make(chan struct{})}
	stage := v.stage
	stage.AddBuildErrors(argument.RequireNonNil("function", fn != nil))
	v.results, v.output = make(chan Item[B], cap(v.items)), engine.AddOutput[B](stage)
	if v.window != nil {
		// Nothing limits what fn sends, so its results count against what it receives.
		v.window.countWaiting = func() int { return len(v.items) + len(v.results) }
		v.window.emptied = make(chan struct{}, 1)
	}
	v.output.Properties.ProcessingStarted, v.output.Properties.CardinalityChanged = true, true
	stage.OnStart(func() {
		stage.Activity.Go(v.run, nil)
		stage.Activity.Go(v.forwardResults, nil)
		stage.Activity.Go(func() { v.callFunction(fn) }, nil)
	})
	return Stream[B](v.output.GetStream())
}

type via[A, B any] struct {
	*feeder[A]
	results  chan Item[B]
	output   *engine.Edge[B]
	returned chan struct{}

	localRun  tracker.LocalRun
	runValues []B // scratch space for forwardLocalRun
}

func (v *via[A, B]) callFunction(fn func(context.Context, <-chan Item[A], chan<- Item[B]) error) {
	stage := v.stage
	stage.Activity.MarkIdle() // nothing shows when fn waits, so the two other goroutines represent the stage
	defer stage.Activity.MarkBusy()
	defer close(v.returned)
	hasReturned := false
	defer func() {
		if !hasReturned {
			engine.FailStage(stage, failure.NewPanicError(recover()))
		}
	}()
	ctx, cancel := context.WithCancel(stage.Pipeline.WorkContext)
	defer cancel()
	defer context.AfterFunc(stage.Lifecycle.GetHaltContext(), cancel)()
	err := fn(ctx, v.items, v.results)
	if hasReturned = true; err != nil && !stage.Lifecycle.IsHalted() {
		engine.FailStage(stage, err)
	}
	select {
	case <-v.ended:
		if len(v.items) == 0 {
			return
		}
	default:
	}
	if !stage.Lifecycle.IsInputAbandoned() {
		engine.CancelUpstream(stage, false)
	}
}

func (v *via[A, B]) forwardResults() {
	for item, ok := v.receiveResult(); ok; {
		if v.window != nil && v.localRun.Add(item.ref) {
			if item, ok = v.forwardLocalRun(item.Value); ok {
				continue
			}
		} else if handle := v.tracker.TakeHandle(item.ref); handle != nil {
			v.output.Put(ack.Item[B]{Value: item.Value, Handle: handle})
		}
		item, ok = v.receiveResult()
	}
	v.output.Close()
	<-v.returned
	v.releaseBuffered()
	v.tracker.Close()
}

// forwardLocalRun emits first, which is in localRun, together with the results that are already behind it and can join that
// run. It returns the result that could not, if there is one.
func (v *via[A, B]) forwardLocalRun(first B) (next Item[B], hasNext bool) {
	values := v.runValues[:0]
	values = append(values, first)
	for range len(v.results) {
		next = <-v.results
		if hasNext = !v.localRun.Add(next.ref); hasNext {
			break
		}
		values = append(values, next.Value)
	}
	for rest, handle := values, v.localRun.End(); len(rest) > 0; {
		rest = v.output.PutSome(rest, handle)
	}
	clear(values)
	v.runValues = values
	return next, hasNext
}

// receiveResult returns what fn sends, until it has closed the channel, or has returned and the channel is empty.
func (v *via[A, B]) receiveResult() (item Item[B], ok bool) {
	select {
	case item, ok = <-v.results:
		return item, ok
	default:
	}
	v.window.signalIfEmpty()
	v.stage.Activity.MarkIdle()
	defer v.stage.Activity.MarkBusy()
	select {
	case item, ok = <-v.results:
	case <-v.returned:
		select {
		case item, ok = <-v.results:
		default:
		}
	}
	return item, ok
}
