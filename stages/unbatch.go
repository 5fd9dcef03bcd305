package stages

import (
	"sync"
	"time"

	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Unbatch emits the elements of each slice, in order.
//
// The members of a batch get their own settlement and context back. The elements of any other slice, such as the result of a Map,
// share its outcome, as the children of a [FlatMap] do.
//
// The members of a run are emitted one at a time, each after the previous one is done, so that their key keeps its order through
// parallel stages. If one is released, or fails in the run of a FIFO source, the later ones are released.
func Unbatch[T any](in stream.Stream[[]T], opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Unbatch", Options: opts})
	u := &unbatcher[T]{stage: stage, input: input, output: operator.AddOutput[T](stage)}
	u.output.Properties.CardinalityChanged = true
	stage.Run(u.run)
	return u.output.GetStream()
}

type unbatcher[T any] struct {
	stage    *operator.Stage
	input    *operator.Input[[]T]
	output   *operator.Output[T]
	openRuns map[*openRun[T]]struct{} // those with members that have not been emitted

	mu       sync.Mutex
	advanced []*openRun[T] // those whose last emitted member is settled
}

type openRun[T any] struct {
	members    []operator.Item[T]
	lastStatus stream.Status
}

func (u *unbatcher[T]) run() {
	u.openRuns = map[*openRun[T]]struct{}{}
	for {
		hasProgress := len(u.openRuns) > 0 && u.advanceRuns()
		if item := u.input.Poll(); item != nil {
			u.emitElements(*item)
		} else if u.input.IsEnded() && len(u.openRuns) == 0 {
			return
		} else if !hasProgress {
			u.stage.Wait(time.Time{})
		}
	}
}

func (u *unbatcher[T]) emitElements(item operator.Item[[]T]) {
	elements, isRun := builtin.Unbatch(item)
	if isRun {
		u.emitNext(&openRun[T]{members: elements})
		return
	}
	for _, element := range elements {
		u.output.Emit(element)
	}
}

func (u *unbatcher[T]) emitNext(run *openRun[T]) {
	member := run.members[0]
	if run.members = run.members[1:]; len(run.members) > 0 {
		u.openRuns[run] = struct{}{}
		member.Handle = operator.Watch(member.Handle, true, func(status stream.Status) {
			u.mu.Lock()
			run.lastStatus, u.advanced = status, append(u.advanced, run)
			u.mu.Unlock()
			u.stage.Wake()
		})
	}
	u.output.Emit(member)
}

func (u *unbatcher[T]) advanceRuns() (hasProgress bool) {
	if u.stage.IsHalted() {
		for run := range u.openRuns {
			u.releaseRun(run)
		}
		return true
	}
	u.mu.Lock()
	advanced := u.advanced
	u.advanced = nil
	u.mu.Unlock()
	for _, run := range advanced {
		if delete(u.openRuns, run); run.lastStatus == stream.Done || run.lastStatus == stream.Failed && builtin.CanOvertake(run.members[0].Handle) {
			u.emitNext(run)
		} else {
			u.releaseRun(run)
		}
	}
	return advanced != nil
}

func (u *unbatcher[T]) releaseRun(run *openRun[T]) {
	delete(u.openRuns, run)
	for _, member := range run.members {
		u.stage.Finish(member.Handle, operator.ErrSkipped)
	}
}
