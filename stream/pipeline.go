// Package stream holds what every graph is made of: the [Pipeline], the [Stream] between two stages, the sources and
// exits, options, and the error marks that decide what happens to an item. The root package defines the vocabulary.
package stream

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/engine"
)

// ErrDrainTimeout is in Run's error when a drain took too long and work had to be canceled.
var ErrDrainTimeout = engine.ErrDrainTimeout

// Pipeline is a graph of stages. Calls that take a pipeline or a stream only record the graph, and must come from one
// goroutine. Run validates the graph and runs it, once.
type Pipeline engine.Facade

// New returns an empty pipeline. It takes [Name], [Logger], [DrainTimeout], [Intercept] and [NoOutageProtection].
func New(opts ...Option) *Pipeline { return (*Pipeline)(engine.NewPipeline(opts).Facade) }

func (p *Pipeline) getKernel() *engine.Pipeline { return (*engine.Facade)(p).GetPipeline() }

// Run runs the pipeline until its sources end, ctx is canceled or a failure is fatal. It returns the errors of an invalid
// graph or option before it reads anything.
//
// Canceling ctx starts a drain. Sources stop, messages that are only waiting return to their queue, and work that has
// started finishes. So do items from a channel, an iterator or a function, which could not be redelivered. Run then returns
// nil, or ctx's error if such a source or a slice was cut short.
//
// If an item of a local source fails, the items ahead of it are finished, none behind it is started, and Run returns the
// error. At the drain timeout or on a [Fatal] error, callbacks are canceled, the remaining items are released, finished
// work is still acknowledged, and Run returns the cause.
//
// No goroutine outlives Run, except a callback that ignores cancellation. Run's error then names its stage.
func (p *Pipeline) Run(ctx context.Context) error { return p.getKernel().Run(ctx) }

// SetWorkers changes how many callbacks the stage with the given name may run at once, from 1 up to the maximum that
// [Workers] gave it. Callbacks in progress finish. Any goroutine may call it once the graph is built, before or during Run.
func (p *Pipeline) SetWorkers(stageName string, limit int) error {
	stage := p.getKernel().FindStage(stageName)
	if stage == nil {
		return fmt.Errorf("SetWorkers: no stage is named %q: pass the value of its stream.Name option", stageName)
	}
	if err := stage.Workers.SetLimit(limit); err != nil {
		return fmt.Errorf("SetWorkers: %w", stage.WrapError(err))
	}
	return nil
}

// IsDraining reports whether the pipeline that ctx came from has started to stop before the end of its input. A [Via]
// calls it when its input closes, to tell a drain from the end of the input.
func IsDraining(ctx context.Context) bool { return engine.IsStopping(ctx) }

// Stream is the output of one stage. Exactly one other stage must read it.
type Stream[T any] engine.Stream[T]

func (s Stream[T]) getWriter() *engine.Stage { return engine.GetWriter(engine.Stream[T](s)) }

// Pause stops the sources that feed s from reading or emitting more, until [Stream.Resume]. Items that are already in
// the graph continue, and messages that a source holds keep their leases. Any goroutine may call it once the graph is
// built, before or during Run.
func (s Stream[T]) Pause() { engine.SetPaused(s.getWriter(), true) }

// Resume ends a [Stream.Pause].
func (s Stream[T]) Resume() { engine.SetPaused(s.getWriter(), false) }

// addStage adds a stage without a callback that reads in.
func addStage[T any](in Stream[T], kind string, opts []Option, startsWork bool) (*call.Invoker, *engine.Reader[T]) {
	invoker := call.NewInvoker(engine.NewStage(in.getWriter().Pipeline, kind, opts, true), false, startsWork)
	return invoker, call.NewReader(invoker, engine.Stream[T](in))
}
