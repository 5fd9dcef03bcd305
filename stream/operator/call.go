package operator

import (
	"context"
	"time"

	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/stream"
)

// Map calls fn on item, through the stage's interceptors. If there is no result to pass on, it settles item and reports false.
// Otherwise the caller still holds item's handle. Call it from [RunWorkers], which recovers from a panic.
func Map[A, B any](stage *Stage, item *Item[A], fn func(context.Context, A) (B, error)) (B, bool) {
	return call.Map((*call.Invoker)(stage), item, fn)
}

// FlatMap calls fn on item as [Map] does, and emits what fn passes to emit. item is settled when fn has returned and all its
// children are settled. If fn may emit from several goroutines, call [Output.AllowConcurrentEmit] first.
func FlatMap[A, B any](stage *Stage, item *Item[A], out *Output[B], fn func(ctx context.Context, value A, emit func(B) error) error) {
	call.FlatMap((*call.Invoker)(stage), item, out.edge, fn)
}

// MapBatch calls fn as [Map] does, on an item that comes straight from [Batch.Close]. It emits the result of each member that
// succeeds with that member's own handle, and settles the others.
func MapBatch[A, B any](stage *Stage, item *Item[[]A], out *Output[B], fn func(context.Context, []A) ([]B, error)) {
	call.MapMembers((*call.Invoker)(stage), item, out.edge, fn)
}

// Consume calls fn on item as [Map] does, and settles item by the result, which may be a [stream.Partial].
func Consume[T any](stage *Stage, item *Item[T], fn func(context.Context, T) error) {
	call.Consume((*call.Invoker)(stage), item, fn)
}

// Apply calls fn, a user function without a context, such as a key function. If fn panics, Apply fails item and reports false.
func Apply[T, R any](stage *Stage, item *Item[T], fn func(T) R) (R, bool) {
	return call.Apply((*call.Invoker)(stage), item, fn)
}

// Call is one invocation of a callback, as an interceptor or the callback itself sees it. The methods accept a nil Call.
type Call call.Context

// GetCall returns the call that ctx was made for. It is nil outside a pipeline, and may be nil for an item of a local source.
func GetCall(ctx context.Context) *Call { return (*Call)(call.FromContext(ctx)) }

// GetStage returns the stage that made the call, or nil.
func (c *Call) GetStage() *Stage { return (*Stage)((*call.Context)(c).GetInvoker()) }

// IsRun reports whether the item is a run of several items of one key, or was computed from one, so that its order must be kept.
func (c *Call) IsRun() bool {
	origin := (*call.Context)(c).GetOrigin()
	return origin.IsRun && (origin.Message == nil || (*call.Context)(c).IsIndexable())
}

// CountMessages returns the number of messages that the item is derived from.
func (c *Call) CountMessages() int { return len((*call.Context)(c).GetScope().Messages) }

// HasFailedPart reports whether another part of the item's messages has already failed, so that they will be retried.
func (c *Call) HasFailedPart() bool {
	lease := (*call.Context)(c).GetScope().Lease
	return lease != nil && lease.HasFailedPart()
}

// CanRepeat reports whether calling an interceptor's next again would run the callback. It is false once a FlatMap has emitted.
func (c *Call) CanRepeat() bool { return (*call.Context)(c).CanRepeat() }

// IsInterrupted reports whether err says nothing about the item, because a stop or a lost lease cut the work short.
func (c *Call) IsInterrupted(err error) bool { return (*call.Context)(c).IsInterrupted(err) }

// NewContext returns a context like a callback's for an item that the stage holds. Call free when it is no longer needed.
func NewContext(stage *Stage, handle Handle) (ctx context.Context, free func()) {
	return stage.getInvoker().NewItemContext(handle)
}

// Await delays the item of ctx until ready or timeout fires; either may be nil. If a stop or the end of ctx comes first, it
// returns an error that the caller should return too, so that the wait does not count as a failure of a message.
func Await(ctx context.Context, ready <-chan struct{}, timeout <-chan time.Time) error {
	return call.Await(ctx, ready, timeout)
}

// Policy describes an interceptor that needs its stage, or validates its arguments.
type Policy struct {
	// Attach returns the interceptor for one stage. It is called while the graph is built, and Run returns its error before
	// it reads anything. If user code wraps the interceptor in another, Attach is called at the stage's first item instead.
	Attach func(*Stage) (stream.Interceptor, error)
	// HandlesAllFailures also applies the interceptor to failures that arise outside a callback, such as an error that is given
	// to [stream.Item.Done] or a panic in a key function. Its next then only returns that error.
	HandlesAllFailures bool
}

// NewInterceptor returns the interceptor that policy describes.
func NewInterceptor(policy Policy) stream.Interceptor {
	return (&call.Policy{
		Attach:             func(invoker *call.Invoker) (stream.Interceptor, error) { return policy.Attach((*Stage)(invoker)) },
		HandlesAllFailures: policy.HandlesAllFailures,
	}).GetInterceptor()
}

// HandleOwnFailures is for an interceptor whose next has returned err. It calls handle for each failure in err that concerns at
// most one message, with a context for that message. handle returns nil to discard the item, or an error to replace the
// failure. The interceptor returns the result, which is what is left of err.
func HandleOwnFailures(ctx context.Context, err error, handle func(context.Context, error) error) error {
	return call.HandleOwnFailures(ctx, err, handle)
}
