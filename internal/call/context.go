package call

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/failure"
)

// Context is the context of one callback. It references the item's messages, and ends with the first of their leases.
// It has no exported field, because operator.Call shares its definition.
type Context struct {
	invoker *Invoker // nil outside a pipeline
	handle  ack.Handle
	origin  ack.Origin
	scope   ack.Scope
	parent  context.Context

	// The cancelable context is created on first use, which most short callbacks never make.
	once     sync.Once
	pass     uint32
	resolved context.Context

	// The rest belongs to the goroutine that runs the callback.
	result            *result // nil until something has failed
	isRunning         bool    // the call has a result that interceptors can change
	hasSucceeded      bool    // the last attempt returned nil, while result was nil
	maxDepth          int8    // see member
	hasEmitted        bool
	isSink            bool // success completes the item
	isEvidence        bool // a failure says something about the stage's health
	isOutsideCallback bool // the interceptors only see an error that has already arisen
}

type contextKey struct{}

func (i *Invoker) newContext(handle ack.Handle) *Context {
	c := &Context{invoker: i, handle: handle, origin: ack.GetOrigin(handle), parent: i.stage.Pipeline.WorkContext}
	if c.origin.FromBroker {
		c.scope = ack.OpenScope(handle)
		c.pass = c.scope.Lease.GetPass()
	}
	return c
}

// getRunContext returns the context that all runs of local items share. It tells Bisect that the item is a run, and nothing else.
func (i *Invoker) getRunContext() *Context {
	if i.runContext.Load() == nil {
		i.runContext.Store(&Context{origin: ack.Origin{FromLocal: true, IsRun: true}, parent: i.stage.Pipeline.WorkContext})
	}
	return i.runContext.Load()
}

// NewItemContext returns a context like a callback's for an item that the stage holds, and the function that frees it.
func (i *Invoker) NewItemContext(handle ack.Handle) (ctx *Context, free func()) {
	c := i.newContext(handle)
	return c, c.scope.Close
}

// NewDetachedContext returns a context that references messages, but has the lifetime of parent.
func NewDetachedContext(parent context.Context, messages []*ack.Message) *Context {
	return &Context{parent: parent, scope: ack.Scope{Messages: messages}}
}

// FromContext returns the callback's context that ctx is derived from, or nil.
func FromContext(ctx context.Context) *Context {
	c, _ := ctx.Value(contextKey{}).(*Context)
	return c
}

func (c *Context) resolve() context.Context {
	if c.scope.Lease == nil {
		return c.parent
	}
	c.once.Do(func() { c.resolved = c.scope.Lease.GetContext(c.parent, c.pass) })
	return c.resolved
}

// Deadline implements [context.Context].
func (c *Context) Deadline() (time.Time, bool) { return c.parent.Deadline() }

// Done implements [context.Context].
func (c *Context) Done() <-chan struct{} { return c.resolve().Done() }

// Err implements [context.Context].
func (c *Context) Err() error { return c.resolve().Err() }

// Value implements [context.Context].
func (c *Context) Value(key any) any {
	if key == (contextKey{}) {
		return c
	}
	return c.resolve().Value(key)
}

// The methods below accept a nil receiver, which stands for a context that belongs to no callback.

// GetInvoker returns the invoker of the stage that made the call, or nil.
func (c *Context) GetInvoker() *Invoker {
	if c == nil {
		return nil
	}
	return c.invoker
}

// GetScope returns the messages behind the item, and their lease.
func (c *Context) GetScope() ack.Scope {
	if c == nil {
		return ack.Scope{}
	}
	return c.scope
}

// GetOrigin returns what the item is derived from.
func (c *Context) GetOrigin() ack.Origin {
	if c == nil {
		return ack.Origin{}
	}
	return c.origin
}

// IsIndexable reports whether the elements of the item's value are the members of a batch. The callback must be running.
func (c *Context) IsIndexable() bool {
	return c != nil && c.handle != nil && ack.FindIndexableBatch(c.handle) != nil
}

// CanRepeat reports whether calling an interceptor's next again would run the callback.
func (c *Context) CanRepeat() bool { return c == nil || !c.hasEmitted }

// IsInterrupted reports whether err says nothing about the item, because a stop or a lost lease cut the work short.
func (c *Context) IsInterrupted(err error) bool {
	return failure.Classify(err).Released || c.GetInvoker() != nil && (c.parent.Err() != nil || c.hasLostMessage())
}

func (c *Context) hasLostMessage() bool {
	if lease := c.scope.Lease; lease != nil && !lease.IsExpired() { // in constant time, for the members and children of a batch
		return false
	}
	for _, message := range c.scope.Messages {
		if delivery.FromHandle(message).IsLost() {
			return true
		}
	}
	return false
}

// Await blocks until ready or timeout fires; either may be nil. It returns an error that releases the item if a drain
// starts and the item can return to its source, or if ctx ends, since the wait says nothing about a message.
func Await(ctx context.Context, ready <-chan struct{}, timeout <-chan time.Time) error {
	c := FromContext(ctx)
	var draining <-chan struct{}
	if invoker := c.GetInvoker(); invoker != nil && !c.origin.MustFinishOnDrain {
		draining = invoker.stage.Lifecycle.GetDrainContext().Done()
	} else if invoker != nil {
		draining = invoker.stage.Lifecycle.GetHaltContext().Done()
	}
	select {
	case <-ready:
		return nil
	case <-timeout:
		return nil
	case <-draining:
		return failure.ErrReleased
	case <-ctx.Done():
		if origin := c.GetOrigin(); !origin.FromBroker || origin.FromLocal {
			return context.Cause(ctx)
		}
		return failure.Mark(fmt.Errorf("%w: %w", failure.ErrReleased, context.Cause(ctx)), failure.Class{Skipped: true, Postponed: true})
	}
}
