package call

import (
	"context"
	"errors"
	"sync"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/failure"
)

var errLateEmit = errors.New("emit was called after its callback had returned: wait for all goroutines that emit before returning")

// emitter writes the children of one item.
type emitter[B any] struct {
	ctx    context.Context
	output *engine.Edge[B]
	handle ack.Handle

	mu         sync.Mutex
	hasEmitted bool
	isClosed   bool
}

func (e *emitter[B]) emit(value B) error {
	e.mu.Lock()
	isClosed := e.isClosed
	if !isClosed {
		e.hasEmitted = true
		ack.AddPart(e.handle)
	}
	e.mu.Unlock()
	if isClosed {
		return errLateEmit
	}
	e.output.Put(ack.Item[B]{Value: value, Handle: e.handle})
	if e.output.GetWriter().Lifecycle.IsHalted() {
		return failure.ErrReleased
	}
	return context.Cause(e.ctx)
}

func (e *emitter[B]) close() {
	e.mu.Lock()
	e.isClosed = true
	e.mu.Unlock()
}

// FlatMap calls fn on the item, which is settled when fn has returned and everything that it emitted is settled.
func FlatMap[A, B any](invoker *Invoker, item *ack.Item[A], output *engine.Edge[B], fn func(context.Context, A, func(B) error) error) {
	if invoker.stage.Properties.FromBroker { // so that a retry waits for the children that were emitted before the failure
		item.Handle = invoker.AddCheckpoint(item.Handle, nil)
	}
	item.Handle = ack.Split(item.Handle, 1) // in place, so that a crash fails this part and not the whole
	e := &emitter[B]{ctx: invoker.stage.Pipeline.WorkContext, output: output, handle: item.Handle}
	if invoker.isDirect {
		err := func() error {
			defer e.close()
			return fn(e.ctx, item.Value, e.emit)
		}()
		if err == nil {
			ack.RemovePart(item.Handle)
			return
		}
		c := invoker.beginCall(item.Handle, false)
		conclude(c, item.Value, recordAttempt(c, item.Value, err))
		return
	}

	c := invoker.beginCall(item.Handle, false)
	defer c.scope.Close()
	e.ctx = c
	err := func() error {
		defer e.close()
		var lastErr error
		return c.intercept(invoker.chain, func(ctx context.Context) error {
			if !c.hasEmitted { // another attempt would emit the same children again
				lastErr = failure.CatchPanic(func() error { return fn(ctx, item.Value, e.emit) })
				e.mu.Lock()
				c.hasEmitted = e.hasEmitted
				e.mu.Unlock()
			}
			return recordAttempt(c, item.Value, lastErr)
		})
	}()
	if conclude(c, item.Value, err) {
		ack.RemovePart(item.Handle)
	}
}
