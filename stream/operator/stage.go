// Package operator is the API for writing an operator. An operator of your own runs as fast as the built-in ones, some of
// which also use private hooks. For a one-off stage, [stream.Via] is simpler.
//
// An operator is a function that declares a [Stage], its inputs and its outputs, and a loop that moves items between them.
// The loop must pass on or settle every [Item] that it reads exactly once. This is Map:
//
//	stage, input := operator.NewStage(in, operator.Spec{Kind: "Map", Options: opts, HasCallback: true})
//	output := operator.AddOutput[B](stage)
//	operator.RunWorkers(stage, input, func(input *operator.Input[A]) {
//		for item := input.Next(); item != nil; item = input.Next() {
//			if result, ok := operator.Map(stage, item, fn); ok {
//				output.Emit(operator.Item[B]{Value: result, Handle: item.Handle})
//			}
//		}
//	})
//	return output.GetStream()
//
// A loop that has several inputs or a timer uses [Stage.Run], [Input.Poll] and [Stage.Wait] instead.
//
// The runtime does all waiting for other stages, so it knows when a stage is idle. An input never yields an item whose lease
// has expired, and after a hard stop it releases its items and ends. So a loop needs no code for stopping, except to release
// or emit what it holds when its inputs have ended.
package operator

import (
	"context"
	"log/slog"
	"time"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
)

// Spec describes a stage.
type Spec struct {
	// Kind is the operator's name, and the stage's default name.
	Kind string
	// Options are the user's. Run rejects those that the stage has not read through a [Setting].
	Options []stream.Option
	// HasCallback says that the stage calls a user function with a context, through [Map], [FlatMap], [MapBatch] or [Consume].
	// It then accepts [stream.Workers] and [stream.Intercept], and implies StartsWork.
	HasCallback bool
	// StartsWork lets a drain release items instead of yielding them, if no earlier stage has started on them.
	StartsWork bool
	// IsAuxiliary marks the first stage of an operator that has two. It ignores [stream.Name], so that
	// [Stage.TakeUnreadOptions] can pass it to the second.
	IsAuxiliary bool
	// Controller is the state that a built-in operator changes at run time, as for stages.SetRate.
	Controller any

	// The remaining fields are optional. They tell brokers how many messages the stage can use.

	// BatchSize is the number of inputs in one full output.
	BatchSize int
	// Concurrency replaces the worker count, if that overstates how many items the stage needs at once.
	Concurrency int
	// PrioritizesInputs says that the stage prefers some of its inputs, so each needs a reserve of messages.
	PrioritizesInputs bool
	// InputWeights says that the stage merges its inputs. It has a positive weight for each, in the order in which they are added.
	// Their sources then divide the capacity of the later stages in these proportions.
	InputWeights []int
	// Broadcasts says that the stage emits each input on every output, so the slowest branch limits it.
	Broadcasts bool
	// CombinesInputs says that one output can need any number of inputs, as in a window.
	CombinesInputs bool
	// CountRemaining is for a stage that calls [Stage.CancelUpstream] after a fixed number of items. It returns that number, less
	// the items that it has read and that are settled. Any goroutine may call it.
	CountRemaining func() int
}

// Properties are what the graph alone shows about the items of a stream. An output starts with the properties of its
// stage's inputs, and the operator amends those that it changes. The fields are:
//
//	FromBroker           bool   // some items come from a broker
//	FromLocal            bool   // some items come from a local source
//	FromShortLived       bool   // a source lasts for one invocation only, as in AWS Lambda
//	CountsTowardPrefetch bool   // while items wait on the stream, their brokers request fewer
//	ProcessingStarted    bool   // work may have started on the items, so a drain finishes them
//	BlocksSuccessors     bool   // holding an item may keep others from advancing
//	KeyExclusive         bool   // a key has at most one unfinished item
//	CardinalityChanged   bool   // items do not correspond one to one to their messages
//	InOrder              bool   // items come from a source whose order nothing protects yet
//	ReorderedBy          string // the name of the parallel stage that has lost that order
type Properties = engine.Properties

// Stage is one node of a pipeline, as its operator sees it.
type Stage call.Invoker

// NewStage adds a stage that reads in to the pipeline of in.
func NewStage[T any](in stream.Stream[T], spec Spec) (*Stage, *Input[T]) {
	kernel := engine.NewStage(engine.GetWriter(engine.Stream[T](in)).Pipeline, spec.Kind, spec.Options, !spec.IsAuxiliary)
	kernel.Controller = spec.Controller
	kernel.Hints = engine.Hints{
		BatchSize: spec.BatchSize, Concurrency: spec.Concurrency, PrioritizesInputs: spec.PrioritizesInputs, InputWeights: spec.InputWeights,
		Broadcasts: spec.Broadcasts, CombinesInputs: spec.CombinesInputs, CountRemaining: spec.CountRemaining,
	}
	stage := (*Stage)(call.NewInvoker(kernel, spec.HasCallback, spec.StartsWork))
	return stage, AddInput(stage, in)
}

func (s *Stage) getInvoker() *call.Invoker { return (*call.Invoker)(s) }

func (s *Stage) getKernel() *engine.Stage { return s.getInvoker().GetStage() }

// GetInfo returns the names of the stage and its pipeline. isNamed is false if the stage has its default name.
func (s *Stage) GetInfo() (info stream.Info, isNamed bool) {
	kernel := s.getKernel()
	return stream.Info{Pipeline: kernel.Pipeline.Name, Stage: kernel.Name}, kernel.IsNamed
}

// GetPipeline returns the pipeline that the stage is in.
func (s *Stage) GetPipeline() *stream.Pipeline {
	return (*stream.Pipeline)(s.getKernel().Pipeline.Facade)
}

// GetProperties returns the properties of all the stage's inputs together.
func (s *Stage) GetProperties() Properties { return s.getKernel().Properties }

// GetLogger returns the pipeline's logger, with the stage's name.
func (s *Stage) GetLogger() *slog.Logger { return s.getKernel().GetLogger() }

// AddBuildErrors records invalid arguments, for Run to return before it starts anything. It ignores nil errors.
func (s *Stage) AddBuildErrors(errs ...error) { s.getKernel().AddBuildErrors(errs...) }

// TakeUnreadOptions removes the options that the stage has not read so far, and returns them for another stage.
func (s *Stage) TakeUnreadOptions() []stream.Option { return s.getKernel().Options.TakeUnread() }

// Describe records one of the stage's effective settings, for snapshots. Any goroutine may call it.
func (s *Stage) Describe(name string, value any) { s.getKernel().Metrics.Describe(name, value) }

// OnSnapshot has amend add the operator's own metrics, such as Holding and Counters, to each [stream.Pipeline.Snapshot].
// It runs on the goroutine that takes the snapshot, and must not block. It may start a request only if the snapshot's
// AllowsRequests method returns true.
func (s *Stage) OnSnapshot(amend func(*stream.StageSnapshot)) {
	s.getKernel().Metrics.AddReporter(amend)
}

// AddHealthCheck has check called for each snapshot. Its error says why the stage cannot work at present, and fails a
// readiness probe. It runs on the goroutine that takes the snapshot, and must not block.
func (s *Stage) AddHealthCheck(check func() error) { s.getKernel().Metrics.AddHealthCheck(check) }

// Run has loop run on one goroutine of the stage when the pipeline starts. When the stage's last goroutine returns, its
// outputs are closed. A panic in loop stops the pipeline, so call user functions through [Apply]. If such a function calls
// runtime.Goexit, loop is called again, so keep its state outside it.
func (s *Stage) Run(loop func()) { s.getInvoker().StartLoop(loop) }

// RunService has service run on a goroutine that may outlast the stages, such as one that flushes a client. settled is closed
// when all stages have ended and every outcome is known. service must return soon after ctx ends, and Run waits for it.
func (s *Stage) RunService(service func(ctx context.Context, settled <-chan struct{})) {
	engine.RunService(s.getKernel(), service)
}

// Wait blocks until an input that returned nil from Poll has an item or has ended, Wake is called, a stop starts, or deadline
// passes. A zero deadline never passes. It may also return for no reason. Only one goroutine of a stage may call it.
func (s *Stage) Wait(deadline time.Time) { s.getInvoker().GetWaiter().Wait(s.getKernel(), deadline) }

// Wake ends a Wait, or the next one. Any goroutine may call it.
func (s *Stage) Wake() { s.getKernel().Activity.Wake() }

// IsUpstreamIdle reports whether nothing can reach the stage for now: its sources expect nothing, and every stage before it
// is waiting. The next Wait returns when that may have changed. A stage that holds an item for which [Batch.IsBlocking] is
// true must then emit it, or the pipeline stalls.
func (s *Stage) IsUpstreamIdle() bool {
	return s.getInvoker().GetWaiter().IsUpstreamIdle(s.getKernel())
}

// IsDraining reports whether a drain or a hard stop has started. When the inputs have ended, it tells a stop from the end
// of the input.
func (s *Stage) IsDraining() bool { return s.getKernel().Lifecycle.IsDraining() }

// IsHalted reports whether a hard stop has started, so that the stage must release everything that it holds.
func (s *Stage) IsHalted() bool { return s.getKernel().Lifecycle.IsHalted() }

// GetContexts returns a context that ends when IsDraining becomes true, and one that ends when IsHalted does. The pipeline
// must have started.
func (s *Stage) GetContexts() (drain, halt context.Context) {
	lifecycle := &s.getKernel().Lifecycle
	return lifecycle.GetDrainContext(), lifecycle.GetHaltContext()
}

// Finish settles an item as the return value of a callback would: nil is success, and an error may be marked.
func (s *Stage) Finish(handle Handle, err error) {
	call.Finish(s.getInvoker(), handle, struct{}{}, err, call.InOperator)
}

// Release settles an item that the stage will not process.
func (s *Stage) Release(handle Handle) { s.getKernel().Release(handle) }

// CancelUpstream says that the stage has read all that it needs. Its inputs end, and the stages and sources that feed only this
// stage stop. A message that was also sent to another branch of a Tee is done when that branch is.
func (s *Stage) CancelUpstream() { engine.CancelUpstream(s.getKernel(), true) }

// DrainWithError drains the whole pipeline, and has Run return err.
func (s *Stage) DrainWithError(err error) {
	kernel := s.getKernel()
	kernel.Pipeline.Drain(kernel.WrapError(err))
}
