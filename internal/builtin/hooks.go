// Package builtin holds the parts of the operator API that only Sluice's own operators use: the key scheduler, and hooks that
// each serve one operator. Unlike package operator, it can change in any release.
package builtin

import (
	"context"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

func getInvoker(stage *operator.Stage) *call.Invoker { return (*call.Invoker)(stage) }

func getKernel(stage *operator.Stage) *engine.Stage { return getInvoker(stage).GetStage() }

func getEdge[T any](out *operator.Output[T]) *engine.Edge[T] {
	return engine.GetEdge(engine.Stream[T](out.GetStream()))
}

// PauseSources pauses the sources that feed the stage until resume is called. Snapshots show reason.
func PauseSources(s *operator.Stage, reason string) (resume func()) {
	return engine.PauseSources(getKernel(s), reason)
}

// LowerOutageThreshold is for a circuit breaker that opens after failureCount consecutive failures. The stage then counts as unhealthy
// no later than that, and suspends failed messages even with [stream.NoOutageProtection].
func LowerOutageThreshold(s *operator.Stage, failureCount int) {
	getInvoker(s).SetBreakerThreshold(failureCount)
}

// CountSucceeded returns the number of members that have succeeded so far, in a call on a batch that has partly failed. err is what
// an interceptor's next has returned, or nil before that. The count is 0 if err fails those members too.
func CountSucceeded(c *operator.Call, err error) int { return (*call.Context)(c).CountSucceeded(err) }

// IsOnlyFromBrokers reports whether the item is derived from messages and from nothing else.
func IsOnlyFromBrokers(c *operator.Call) bool {
	origin := (*call.Context)(c).GetOrigin()
	return origin.FromBroker && !origin.FromLocal
}

// PollBuffered is Poll for up to maxCount items that arrived together with the last one. It yields only the items of local
// sources, and none during a stop. The slice is valid until the next call that reads from in.
func PollBuffered[T any](in *operator.Input[T], maxCount int) []operator.Item[T] {
	return (*engine.Reader[T])(in).TakeBuffered(maxCount)
}

// SetCapacity fixes the number of items that may wait on the input. By default that is about 4 ms of the stage's work.
func SetCapacity[T any](in *operator.Input[T], capacity int) {
	(*engine.Reader[T])(in).SetCapacity(capacity)
}

// HasIdleReader reports whether the next stage is waiting for an item. If not, the stage's next Wait returns when it is.
func HasIdleReader[T any](out *operator.Output[T]) bool { return getEdge(out).HasIdleReader() }

// IgnoreUpstream is for a stage that no longer needs the result of [operator.Stage.IsUpstreamIdle]. A change of it then ends no Wait.
func IgnoreUpstream(s *operator.Stage) { getInvoker(s).GetWaiter().IgnoreUpstream() }

// GetController returns the [operator.Spec.Controller] of the stage that writes s, if it is of type C.
func GetController[C, T any](s stream.Stream[T]) (C, bool) {
	controller, ok := engine.GetWriter(engine.Stream[T](s)).Controller.(C)
	return controller, ok
}

// Memoize returns the value that is stored under key for the messages behind the item of ctx, after storing the result of create
// if there is none. All parts of those messages share it until they are settled. Without messages it returns create's result.
func Memoize[K comparable, V any](ctx context.Context, key K, create func() V) V {
	if lease := call.FromContext(ctx).GetScope().Lease; lease != nil {
		return ack.Memoize(lease, key, create)
	}
	return create()
}

// Duplicate emits item on two outputs. Unlike the parts from [operator.Split], each copy can fail members of a batch by index,
// and a branch that has ended through [operator.Stage.CancelUpstream] leaves the outcome to the other.
func Duplicate[T any](item operator.Item[T], first, second *operator.Output[T]) {
	firstHandle, secondHandle := ack.Duplicate(item.Handle, getEdge(first), getEdge(second))
	first.Emit(operator.Item[T]{Value: item.Value, Handle: firstHandle})
	second.Emit(operator.Item[T]{Value: item.Value, Handle: secondHandle})
}

// Unbatch exchanges a slice for its elements. If the item is a batch whose slice is unchanged, each element has its member's own
// handle, and isRun is as it was given to [operator.Batch.Close]. Otherwise the elements share the item's outcome, as after
// [operator.Split]. An empty slice is done.
func Unbatch[T any](item operator.Item[[]T]) (elements []operator.Item[T], isRun bool) {
	if len(item.Value) == 0 {
		ack.Settle(item.Handle, ack.Done)
		return nil, false
	}
	elements, isRun = make([]operator.Item[T], len(item.Value)), ack.GetOrigin(item.Handle).IsRun
	batch := ack.FindIndexableBatch(item.Handle)
	if batch == nil || batch.Len() != len(item.Value) || batch.Values != nil && !batch.HasValues(item.Value) {
		handle := ack.Split(item.Handle, len(item.Value))
		for i, value := range item.Value {
			elements[i] = operator.Item[T]{Value: value, Handle: handle}
		}
		return elements, isRun
	}
	for i, handle := range ack.TakeMembers(item.Handle) {
		elements[i] = operator.Item[T]{Value: item.Value[i], Handle: handle}
	}
	return elements, batch.Ordered
}

// CanOvertake reports whether a member of a run may start after an earlier member has failed for good. That is so unless the run's
// source keeps the order through failures.
func CanOvertake(handle operator.Handle) bool { return !delivery.IsInSourceRun(handle) }
