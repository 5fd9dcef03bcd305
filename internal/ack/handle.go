// Package ack implements acknowledgement handles. Every item carries a [Handle], which is settled exactly once.
//
// Handles form a graph. Its roots are a [Message] for each delivery from a broker, and one [Local] for all items
// of a local source. A fan-out handle settles its parent after all parts, a [Batch] settles all its members, a
// [Permit] notifies a listener, and a [Checkpoint] can take a failed item back for a retry. The package
// knows nothing of stages, and reaches sources only through interfaces.
package ack

import "slices"

// Handle is the obligation to settle one item.
type Handle interface {
	// settle is called once and does not block.
	settle(Status)
	// getOrigin returns a pointer, since copying an Origin takes as long as passing an item through a stage.
	getOrigin() *Origin
	// visitMessages calls visitor for the messages that the item is derived from, possibly repeatedly.
	visitMessages(visitor *messageVisitor)
	// isBlocking reports whether other items cannot advance until this one is settled.
	isBlocking() bool
}

// Item is a value with its handle.
type Item[T any] struct {
	Value  T
	Handle Handle
}

// Origin summarizes what an item is derived from. It does not change while the item exists.
type Origin struct {
	// Message is the message, if the item is derived from exactly one and from nothing else.
	Message *Message
	// Count is an upper bound on the number of messages and local sources. It is 1 only if there is exactly one.
	Count int32

	FromBroker, FromLocal bool
	MustFinishOnDrain     bool // releasing the item would lose or dead-letter it
	IsFailureFatal        bool // it cannot be redelivered, and its source is not best-effort
	IsRun                 bool // it is a run of one key's items, or a value that was computed from one
	ContainsRun           bool
}

// IsShared reports whether a failure of the item cannot be attributed to a single message.
func (o Origin) IsShared() bool { return o.FromBroker && o.Count > 1 }

// Settle settles handle.
func Settle(handle Handle, status Status) { handle.settle(status) }

// GetOrigin returns the summary of what handle's item is derived from.
func GetOrigin(handle Handle) Origin { return *handle.getOrigin() }

// IsBlocking reports whether a queued item, a source's limit or an ordering key waits for handle to be settled.
func IsBlocking(handle Handle) bool { return handle.isBlocking() }

// CanRequeue reports whether releasing handle's item during a drain loses nothing.
func CanRequeue(handle Handle) bool { return !handle.getOrigin().MustFinishOnDrain }

// IsRun returns [Origin.IsRun] for handle.
func IsRun(handle Handle) bool { return handle.getOrigin().IsRun }

// messageVisitor collects messages. It takes those of a lease group once, however many items share the group.
type messageVisitor struct {
	messages []*Message
	groups   map[*leaseGroup]struct{}
}

func (v *messageVisitor) visitGroup(group *leaseGroup) {
	if _, seen := v.groups[group]; seen {
		return
	}
	if v.groups == nil {
		v.groups = map[*leaseGroup]struct{}{}
	}
	v.groups[group] = struct{}{}
	v.messages = append(v.messages, group.messages...)
}

func visitAll(handle Handle) *messageVisitor {
	visitor := &messageVisitor{messages: make([]*Message, 0, min(handle.getOrigin().Count, 1024))}
	handle.visitMessages(visitor)
	return visitor
}

// ListMessages returns each message that handle's item is derived from once. The caller must not modify the slice.
func ListMessages(handle Handle) []*Message {
	if origin := handle.getOrigin(); origin.Message != nil {
		return origin.Message.asSlice[:]
	} else if !origin.FromBroker {
		return nil
	}
	if group := findLeaseGroup(handle); group != nil {
		return group.messages
	}
	messages := visitAll(handle).messages
	seen := make(map[*Message]struct{}, len(messages))
	return slices.DeleteFunc(messages, func(message *Message) bool {
		count := len(seen)
		seen[message] = struct{}{}
		return len(seen) == count
	})
}

// IsLeaseExpired reports whether the lease of a message behind handle has ended.
func IsLeaseExpired(handle Handle) bool {
	if message := handle.getOrigin().Message; message != nil {
		return message.IsExpired()
	}
	if group := findLeaseGroup(handle); group != nil {
		return group.isAnyExpired()
	}
	return slices.ContainsFunc(visitAll(handle).messages, (*Message).IsExpired)
}

// MarkFailed records that a part of each message behind handle has failed.
func MarkFailed(handle Handle) {
	visitor := visitAll(handle)
	for _, message := range visitor.messages {
		message.hasFailedPart.Store(true)
	}
	for group := range visitor.groups {
		group.hasFailedPart.Store(true)
	}
}

// MarkSiblingsFailed is MarkFailed for only the parts that were made of the same batch as handle's item.
func MarkSiblingsFailed(handle Handle) {
	if group := findLeaseGroup(handle); group != nil {
		group.hasFailedPart.Store(true)
	}
}

// MarkSkipped records that handle's item was not processed for a reason that does not concern its messages.
func MarkSkipped(handle Handle) {
	for _, message := range ListMessages(handle) {
		message.isSkipped.Store(true)
	}
}

// AddWaiting tells the sources that handle's item has started (+1) or stopped (-1) waiting for a stage. The children
// of a batch are not counted: when they queue up, so does the next batch, which is counted.
func AddWaiting(handle Handle, delta int32) {
	if message, ok := handle.(*Message); ok {
		message.AddWaiting(delta)
	} else if message := handle.getOrigin().Message; message != nil {
		message.AddWaiting(delta)
	} else if findLeaseGroup(handle) == nil {
		for _, message := range visitAll(handle).messages {
			message.AddWaiting(delta)
		}
	}
}
