package stream

import (
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine"
)

// Option configures a pipeline or a stage. An option that has no effect where it is given makes Run fail.
type Option = engine.Option

// Name names a pipeline or a stage in errors, logs and snapshots. A stage's default name is its operator's, numbered
// from the second use on: Map, Map#2.
func Name(name string) Option { return engine.NameSetting.NewOption(name) }

// Workers lets a stage run up to n callbacks at once. The default is 1. Workers start when they are needed, and exit when
// they have been idle for ten seconds. [Pipeline.SetWorkers] changes the limit, up to n, while the pipeline runs.
func Workers(n int) Option { return engine.WorkersSetting.NewOption(n) }

// Logger sets a pipeline's logger. The default is [slog.Default].
func Logger(logger *slog.Logger) Option { return engine.LoggerSetting.NewOption(logger) }

// DrainTimeout sets how long a pipeline's drain may take before callbacks are canceled. The default is 25 s. Run returns
// at most 4 s later, which is within Kubernetes' default of 30 s.
//
// With 0 there is no drain: a stop cancels callbacks immediately, and Run does not return [ErrDrainTimeout]. An SQS source
// then abandons its open receives, so a message that one of them was about to return is hidden until its visibility timeout.
func DrainTimeout(timeout time.Duration) Option { return engine.DrainTimeoutSetting.NewOption(timeout) }

// NoOutageProtection turns a pipeline's outage protection off, except in stages that have a stages.Breaker. Every failure
// then uses up one of its message's attempts, so a long outage dead-letters the backlog.
//
// With protection, a failure counts only while other messages succeed in that stage. Otherwise its message is suspended under
// its lease and retried in the process, while other messages continue.
func NoOutageProtection() Option { return engine.NoOutageProtectionSetting.NewOption(true) }

// BestEffort marks a local source whose items may be lost, such as a ticker. Their failures are only logged, and the
// source ends when the pipeline's other sources have ended.
func BestEffort() Option { return engine.BestEffortSetting.NewOption(true) }

// Parking sets how many items a keyed stage queues behind their keys before it stops reading. The default is ten for
// each worker of the later stage that has the most, and at least 100.
func Parking(n int) Option { return engine.ParkingSetting.NewOption(n) }

// Overflow changes what a keyed stage does when its queues are full. It defers further messages of the keys with the
// longest queues for delay, as [Snooze] does, and keeps reading for the other keys. That spends no attempt, but a deferred
// message gives up its position in its key's order.
func Overflow(delay time.Duration) Option { return engine.OverflowSetting.NewOption(delay) }

// Info tells an interceptor where it runs. Its fields are Pipeline, the pipeline's name or "", and Stage, the stage's name.
type Info = engine.Info

// Interceptor wraps the callback of a Map, a FlatMap or a sink. Its definition is
//
//	func(ctx context.Context, info Info, next func(context.Context) error) error
//
// It must call next synchronously, on the calling goroutine, with ctx or a context derived from it. Its return value
// replaces the callback's error, and a panic in the callback arrives as an error.
//
// Returning nil when next failed, or was never called, discards the item; for a batch that failed whole, that discards
// every member. Calling next again retries. For a batch, that includes only the members that have not succeeded, and for a
// FlatMap that has emitted, it does nothing.
type Interceptor = engine.Interceptor

// Intercept adds interceptors to a stage or, if it is given to [New], to every stage that has a callback. The first
// interceptor is outermost, and a pipeline's are outside a stage's.
func Intercept(interceptors ...Interceptor) Option {
	return engine.InterceptSetting.NewOption(slices.Clone(interceptors))
}
