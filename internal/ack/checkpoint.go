package ack

import (
	"sync/atomic"
)

// Input is a stage's input, as the place where failed items re-enter the graph.
type Input interface {
	// Accepts reports whether the input carries values of value's type.
	Accepts(value any) bool
	// AddHold keeps the input open after its writer has closed it, until RemoveHold, and reports false if it has already
	// ended. A hold that is not firm lapses once all later stages are idle, since one of them may be waiting for that end.
	AddHold(isFirm bool) bool
	RemoveHold(isFirm bool)
	// PushRetry queues the checkpoint's value, with the checkpoint as its handle. The caller has a firm hold, and must settle
	// the item if the result is false.
	PushRetry(*Checkpoint) bool
	// IsClosed reports whether no new item will come. If not, a signal is sent on closed when that changes.
	IsClosed(closed chan<- struct{}) bool
}

// Retry is the failure state of an item that has a checkpoint.
type Retry interface {
	// ShouldStart is called when a stage reads the retried item. After false, the item is settled as released.
	ShouldStart() bool
	// OnSettle is called when the checkpoint's last part is settled. It reports true if it has taken over the inner handle.
	OnSettle(Status) (isTaken bool)
	// OnSplit is called when the checkpoint's batch is replaced by its members.
	OnSplit()
}

// Checkpoint is a handle that marks where its item can re-enter the graph after a failure there or in a later stage.
type Checkpoint struct {
	Inner Handle
	Input Input
	// Value is the item's value as it was on Input. For a batch, it is set only by a retry.
	Value any
	// IsBatch says that the item was a batch on Input, and its value was still the slice of its members' values.
	IsBatch bool

	retry     atomic.Pointer[Retry]
	isHolding atomic.Bool
}

// GetRetry returns the checkpoint's failure state, or nil if its item has not failed.
func (c *Checkpoint) GetRetry() Retry {
	if retry := c.retry.Load(); retry != nil {
		return *retry
	}
	return nil
}

// SetRetry attaches the failure state.
func (c *Checkpoint) SetRetry(retry Retry) { c.retry.Store(&retry) }

// Hold keeps the checkpoint's input open, with a hold that is not firm, until the checkpoint is settled. Calls do not overlap.
func (c *Checkpoint) Hold() {
	if !c.isHolding.Load() {
		c.isHolding.Store(c.Input.AddHold(false))
	}
}

// EndHold ends a Hold, if there is one.
func (c *Checkpoint) EndHold() {
	if c.isHolding.Load() && c.isHolding.Swap(false) {
		c.Input.RemoveHold(false)
	}
}

func (c *Checkpoint) settle(status Status) {
	defer c.EndHold()
	if retry := c.GetRetry(); retry == nil || !retry.OnSettle(status) {
		c.Inner.settle(status)
	}
}

func (c *Checkpoint) getOrigin() *Origin { return c.Inner.getOrigin() }

func (c *Checkpoint) visitMessages(visitor *messageVisitor) { c.Inner.visitMessages(visitor) }

// A retry must not wait for a later batch's timer, because isolation would pay that at each of its levels.
func (c *Checkpoint) isBlocking() bool { return c.GetRetry() != nil || c.Inner.isBlocking() }

// Walk calls visit for handle and, while that reports true, for the handles that it is derived from, nearest first.
func Walk(handle Handle, visit func(Handle) bool) {
	var seen map[*fanOutHandle]bool // a batch of siblings leads to their parent once
	walk(handle, visit, &seen, false)
}

func walk(handle Handle, visit func(Handle) bool, seen *map[*fanOutHandle]bool, isInBatch bool) {
	for visit(handle) {
		switch h := handle.(type) {
		case *Permit:
			handle = h.Inner
		case *Checkpoint:
			handle = h.Inner
		case *branchHandle:
			handle = h.fanOutHandle
		case *fanOutHandle:
			if isInBatch {
				if (*seen)[h] {
					return
				}
				if *seen == nil {
					*seen = map[*fanOutHandle]bool{}
				}
				(*seen)[h] = true
			}
			handle = h.parent
		case *Batch:
			for _, member := range h.members {
				walk(member, visit, seen, true)
			}
			return
		default:
			return
		}
	}
}
