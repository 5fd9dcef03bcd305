package call

import (
	"context"
	"math"
	"reflect"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
)

func (i *Invoker) beginCall(handle ack.Handle, isSink bool) *Context {
	c := i.newContext(handle)
	c.isRunning, c.isSink, c.isEvidence = true, isSink, true
	if isSink {
		c.maxDepth = math.MaxInt8
	}
	return c
}

// intercept calls attempt through chain. A panic in an interceptor is an error, like one in the callback.
func (c *Context) intercept(chain []engine.Interceptor, attempt func(context.Context) error) error {
	stage := c.invoker.stage
	info := engine.Info{Pipeline: stage.Pipeline.Name, Stage: stage.Name}
	return failure.CatchPanic(func() error { return runChain(c, chain, info, attempt) })
}

func runChain(ctx context.Context, chain []engine.Interceptor, info engine.Info, attempt func(context.Context) error) error {
	if len(chain) == 0 {
		return attempt(ctx)
	}
	return chain[0](ctx, info, func(ctx context.Context) error { return runChain(ctx, chain[1:], info, attempt) })
}

// recordAttempt records the result of one attempt with given, and returns the error for the interceptors.
func recordAttempt[T any](c *Context, given T, err error) error {
	if c.hasSucceeded = err == nil; c.hasSucceeded && c.result == nil {
		return nil
	}
	r, value := c.getResult(), reflect.ValueOf(given)
	isResumed := r.root.members != nil
	if !isResumed {
		r.root.value, r.root.maxDepth = value, c.maxDepth
	}
	if r.root.recordAttempt(err, value); isResumed {
		err = r.root.buildError() // it also names the members that this attempt left out, by their original indexes
	}
	r.lastErr = err
	return err
}

// conclude applies the error that the interceptors ended with to an item that is settled whole. It reports true, and does
// not settle the item, if the callback has succeeded.
func conclude[T any](c *Context, value T, err error) (hasSucceeded bool) {
	if err == nil && c.result == nil && c.hasSucceeded {
		c.invoker.RecordSuccess(c.handle)
		return true
	}
	c.keepValue(value)
	c.syncResult(err)
	c.applyDiscards()
	c.settleResult(func(*member) { hasSucceeded = true })
	return hasSucceeded
}

// Map calls fn on the item. If there is no result to pass on, it settles the item and reports false.
func Map[A, B any](invoker *Invoker, item *ack.Item[A], fn func(context.Context, A) (B, error)) (B, bool) {
	if invoker.stage.Properties.CardinalityChanged {
		ack.Seal(item.Handle)
	}
	if !invoker.isDirect {
		return mapInContext(invoker, item, fn)
	}
	value, err := fn(invoker.stage.Pipeline.WorkContext, item.Value)
	if err != nil {
		c := invoker.beginCall(item.Handle, false)
		conclude(c, item.Value, recordAttempt(c, item.Value, err))
	}
	return value, err == nil
}

func mapInContext[A, B any](invoker *Invoker, item *ack.Item[A], fn func(context.Context, A) (B, error)) (B, bool) {
	c := invoker.beginCall(item.Handle, false)
	defer c.scope.Close()
	if len(invoker.chain) == 0 {
		value, err := fn(c, item.Value)
		return value, conclude(c, item.Value, recordAttempt(c, item.Value, err))
	}
	var value B
	err := c.intercept(invoker.chain, func(ctx context.Context) error {
		return recordAttempt(c, item.Value, failure.CatchPanic(func() (err error) {
			value, err = fn(ctx, item.Value)
			return err
		}))
	})
	return value, conclude(c, item.Value, err)
}

// Consume calls fn on the item and settles it. If the item is a batch, a partial error settles its members one by one,
// and another attempt receives only the members that it could help.
func Consume[T any](invoker *Invoker, item *ack.Item[T], fn func(context.Context, T) error) {
	if !invoker.isDirect {
		consumeInContext(invoker, item, fn)
		return
	}
	ctx := invoker.stage.Pipeline.WorkContext
	if invoker.stage.Properties.CardinalityChanged && ack.IsRun(item.Handle) {
		ctx = invoker.getRunContext()
	}
	if err := fn(ctx, item.Value); err != nil {
		failDirectCall(invoker, item, fn, err)
	} else {
		ack.Settle(item.Handle, ack.Done)
	}
}

func failDirectCall[T any](invoker *Invoker, item *ack.Item[T], fn func(context.Context, T) error, err error) {
	c := invoker.beginCall(item.Handle, true)
	defer endCall(c, item, nil)
	concludeMembers(c, item.Value, fn, recordAttempt(c, item.Value, err), nil)
}

func consumeInContext[T any](invoker *Invoker, item *ack.Item[T], fn func(context.Context, T) error) {
	c := invoker.beginCall(item.Handle, true)
	defer endCall(c, item, nil)
	var err error
	if len(invoker.chain) == 0 {
		err = recordAttempt(c, item.Value, fn(c, item.Value))
	} else {
		err = attemptMembers(c, item.Value, fn)
	}
	if err == nil && c.result == nil && c.hasSucceeded {
		invoker.RecordSuccess(item.Handle)
		ack.Settle(item.Handle, ack.Done)
		return
	}
	concludeMembers(c, item.Value, fn, err, nil)
}

// endCall is deferred by a call that can make several attempts on a batch. If a later attempt has called runtime.Goexit, it fails only the
// members of that attempt, so that those which are done do not run again.
func endCall[T any](c *Context, item *ack.Item[T], forward func(*member)) {
	defer c.scope.Close()
	if r := c.result; r != nil && r.root.members != nil && !r.isSettled {
		item.Handle = settledHandle{}
		c.keepValue(item.Value)
		c.concludeOutsideCallback(recordAttempt(c, item.Value, failure.NewPanicError(nil)), forward)
	}
}

// settledHandle replaces the handle of an item that was settled while its worker exited.
type settledHandle struct{ ack.Handle }

// attemptMembers calls fn through the interceptors, with value or with the members of it that need another attempt.
func attemptMembers[T any](c *Context, value T, fn func(context.Context, T) error) error {
	return c.intercept(c.invoker.chain, func(ctx context.Context) error {
		given := value
		if r := c.result; r != nil && r.root.members != nil {
			if !r.root.needsRetry() {
				r.lastErr = r.root.buildError()
				return r.lastErr
			}
			given, _ = reflect.TypeAssert[T](r.root.buildRetryValue())
		}
		return recordAttempt(c, given, failure.CatchPanic(func() error { return fn(ctx, given) }))
	})
}

// concludeMembers applies the error that the interceptors ended with, and settles. If a run has members that were not
// attempted behind one that was discarded, it first calls fn on those.
func concludeMembers[T any](c *Context, value T, fn func(context.Context, T) error, err error, forward func(*member)) {
	c.keepValue(value)
	for previousCount := -1; ; err = attemptMembers(c, value, fn) {
		root := &c.syncResult(err).root
		c.applyDiscards()
		pendingCount := len(root.listRetryLeaves())
		if !root.hasState(notAttempted) || root.hasState(failed) || pendingCount == previousCount || c.Err() != nil {
			c.settleResult(forward)
			return
		}
		previousCount = pendingCount
	}
}

// Cause says where an error that is given to Finish arose.
type Cause uint8

// The causes.
const (
	// InOperator is an error of the operator's own, which has no value to retry.
	InOperator Cause = iota
	// InFunction is a panic in a function without a context, which was given the item's value.
	InFunction
	// InCallback is the failure of the stage's work on the item's value, and so says something about the stage's health. The stage
	// must also call RecordSuccess.
	InCallback
	// AfterCarry is InCallback for an item whose value user code has replaced.
	AfterCarry
)

// Finish settles an item by an error that the stage's interceptors have not seen. value is given for the sake of a partial error
// and of a retry.
func Finish[T any](invoker *Invoker, handle ack.Handle, value T, err error, cause Cause) {
	if err == nil {
		ack.Settle(handle, ack.Done)
		return
	}
	c := invoker.beginCall(handle, true)
	defer c.scope.Close()
	c.isEvidence, c.isSink = cause >= InCallback, engine.IsSink(invoker.stage)
	if cause == InFunction || cause == InCallback {
		c.keepValue(value)
	}
	c.concludeOutsideCallback(recordAttempt(c, value, err), nil)
}

// concludeOutsideCallback shows err to the interceptors that handle all failures, and settles.
func (c *Context) concludeOutsideCallback(err error, forward func(*member)) {
	c.isOutsideCallback = true
	// The settlement is deferred, so that it happens even if a handler calls runtime.Goexit.
	defer func() {
		c.syncResult(err)
		c.applyDiscards()
		c.settleResult(forward)
	}()
	if original := err; !failure.Classify(err).Released {
		err = c.intercept(c.invoker.failureChain, func(context.Context) error { return original })
	}
}

// Apply calls fn, a user function without a context. If fn panics, Apply fails the item and reports false.
func Apply[T, R any](invoker *Invoker, item *ack.Item[T], fn func(T) R) (result R, ok bool) {
	defer func() {
		if !ok {
			recovered := recover()
			invoker.hasRecovered.Store(recovered == nil)
			Finish(invoker, item.Handle, item.Value, failure.NewPanicError(recovered), InFunction)
		}
	}()
	return fn(item.Value), true
}

// StartLoop has loop run on one goroutine. It is called again if a function that it passed to Apply calls runtime.Goexit.
func (i *Invoker) StartLoop(loop func()) {
	i.stage.OnStart(func() { i.stage.Activity.Go(loop, func(error) bool { return i.hasRecovered.Swap(false) }) })
}

// FailCrashed returns the function that fails an item whose worker has panicked or called runtime.Goexit.
func FailCrashed[T any](invoker *Invoker) func(*ack.Item[T], error) {
	cause := InFunction
	if invoker.stage.Hints.HasCallback {
		cause = InCallback
	}
	return func(item *ack.Item[T], err error) {
		if item.Handle != (settledHandle{}) {
			Finish(invoker, item.Handle, item.Value, err, cause)
		}
	}
}
