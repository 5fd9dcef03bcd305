// Package call runs user callbacks on items. It builds their contexts, applies interceptors, catches panics, attributes
// an error to the members of a batch, and records each failure on the messages behind it.
package call

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
)

// Invoker calls user code for one stage. It has no exported field, because operator.Stage shares its definition.
type Invoker struct {
	stage        *engine.Stage
	isDirect     bool // callbacks need neither a context of their own nor interceptors
	startsWork   bool
	chain        []engine.Interceptor // around the stage's callback
	failureChain []engine.Interceptor // around a failure that arose outside a callback
	attached     sync.Map             // the result of Attach, by *Policy, for policies that user code has wrapped
	hasRecovered atomic.Bool          // Apply has failed the item whose function called runtime.Goexit

	retrier          atomic.Pointer[delivery.Retrier] // nil until an item has failed
	retrierOnce      sync.Once
	breakerThreshold atomic.Int64

	runContext atomic.Pointer[Context] // see getRunContext
	waiter     engine.Waiter
}

// NewInvoker returns the invoker of stage, and attaches the policies that cover it. If hasCallback, the stage accepts
// the options Workers and Intercept.
func NewInvoker(stage *engine.Stage, hasCallback, startsWork bool) *Invoker {
	invoker := &Invoker{stage: stage, startsWork: hasCallback || startsWork}
	interceptors := stage.Pipeline.Interceptors
	if stage.Hints.HasCallback = hasCallback; hasCallback {
		stage.Workers.Max = min(engine.WorkersSetting.Get(&stage.Options, 1), engine.MaxWorkers)
		interceptors = slices.Concat(interceptors, stage.Options.ListInterceptors())
	}
	for _, interceptor := range interceptors {
		policy := findPolicy(interceptor)
		handlesAllFailures := policy != nil && policy.HandlesAllFailures
		if policy != nil && (hasCallback || handlesAllFailures) {
			var err error
			interceptor, err = policy.Attach(invoker)
			stage.AddBuildErrors(err)
		}
		if hasCallback {
			invoker.chain = append(invoker.chain, interceptor)
		}
		// A plain function may wrap a policy, and nothing shows that before it is called.
		if handlesAllFailures || policy == nil && !hasCallback {
			invoker.failureChain = append(invoker.failureChain, interceptor)
		}
	}
	return invoker
}

// NewSourceInvoker returns the invoker of a source, which calls no callback on items.
func NewSourceInvoker(stage *engine.Stage) *Invoker { return &Invoker{stage: stage} }

// GetStage returns the invoker's stage.
func (i *Invoker) GetStage() *engine.Stage { return i.stage }

func (i *Invoker) getRetrier() *delivery.Retrier {
	i.retrierOnce.Do(func() { i.retrier.Store(delivery.NewRetrier(i.stage, int(i.breakerThreshold.Load()))) })
	return i.retrier.Load()
}

// SetBreakerThreshold records that the stage has a circuit breaker that opens after failureCount failures.
func (i *Invoker) SetBreakerThreshold(failureCount int) {
	if current := i.breakerThreshold.Load(); current == 0 || int64(failureCount) < current {
		i.breakerThreshold.Store(int64(failureCount))
	}
}

// AddCheckpoint returns a handle that replaces that of an item which the stage has read, and at which the item re-enters after
// a failure of any of its parts in this stage. value may be nil if that failure supplies it.
func (i *Invoker) AddCheckpoint(handle ack.Handle, value any) ack.Handle {
	input := engine.GetRetryInput(i.stage)
	if checkpoint, ok := handle.(*ack.Checkpoint); ok && checkpoint.Input == input || input == nil || !ack.GetOrigin(handle).FromBroker {
		return handle
	}
	return &ack.Checkpoint{Inner: handle, Input: input, Value: value}
}

// GetWaiter returns the state with which the stage's single goroutine waits.
func (i *Invoker) GetWaiter() *engine.Waiter { return &i.waiter }

// NewReader returns a reader of stream for the invoker's stage.
func NewReader[T any](invoker *Invoker, stream engine.Stream[T]) *engine.Reader[T] {
	edge := engine.AddInput(invoker.stage, stream)
	invoker.isDirect = len(invoker.chain) == 0 && !invoker.stage.Properties.FromBroker
	return engine.NewReader(invoker.stage, edge, invoker.startsWork)
}

// Policy is an interceptor that is set up for each stage that it covers, before the pipeline runs.
type Policy struct {
	// Attach returns the interceptor for one stage.
	Attach func(*Invoker) (engine.Interceptor, error)
	// HandlesAllFailures also applies the interceptor to failures that arise outside a callback.
	HandlesAllFailures bool
}

// policyQuery is a context that asks a policy's interceptor to identify its policy, instead of running.
type policyQuery struct {
	context.Context
	policy *Policy
}

var policyCodePointer = reflect.ValueOf((*Policy)(nil).GetInterceptor()).Pointer()

// GetInterceptor returns the policy as an interceptor. An interceptor is a bare function, so a stage recognizes this one by
// its code pointer, which the method values of all policies share. No other interceptor is ever sent a policyQuery.
//
//go:noinline
func (p *Policy) GetInterceptor() engine.Interceptor { return p.intercept }

func findPolicy(interceptor engine.Interceptor) *Policy {
	if reflect.ValueOf(interceptor).Pointer() != policyCodePointer {
		return nil
	}
	query := &policyQuery{Context: context.Background()}
	_ = interceptor(query, engine.Info{}, nil)
	return query.policy
}

// intercept runs a callback only if user code has wrapped the policy. It then attaches at the first item.
func (p *Policy) intercept(ctx context.Context, info engine.Info, next func(context.Context) error) error {
	if query, ok := ctx.(*policyQuery); ok {
		query.policy = p
		return nil
	}
	invoker := getDetachedInvoker()
	if c := FromContext(ctx); c != nil && c.isOutsideCallback && !p.HandlesAllFailures {
		return next(ctx)
	} else if c != nil && c.invoker != nil {
		invoker = c.invoker
	}
	attach, ok := invoker.attached.Load(p)
	if !ok {
		attach, _ = invoker.attached.LoadOrStore(p, sync.OnceValues(func() (engine.Interceptor, error) { return p.Attach(invoker) }))
	}
	interceptor, err := attach.(func() (engine.Interceptor, error))()
	if err == nil {
		return interceptor(ctx, info, next)
	}
	if invoker == getDetachedInvoker() {
		return err
	}
	engine.FailStage(invoker.stage, err)
	return failure.ErrReleased
}

// getDetachedInvoker returns the stage for interceptors that are called outside any pipeline, as in a unit test.
var getDetachedInvoker = sync.OnceValue(func() *Invoker {
	return NewSourceInvoker(engine.NewStage(engine.NewPipeline(nil), "detached", nil, false))
})
