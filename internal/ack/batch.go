package ack

import (
	"bytes"
	"math"
	"reflect"
	"slices"
	"sync/atomic"
	"unsafe"
)

// Batch is the handle of an item that is made of several members: its status applies to all of them.
type Batch struct {
	// Ordered marks a run of one key's items, in which a failure leaves the later members unprocessed.
	Ordered bool
	// isSealed is set when the item's value is no longer the slice of the members' values, so that an index into it
	// does not identify a member.
	isSealed bool
	// Pending, if not nil, counts the batch while its members are being settled.
	Pending *PendingCounter
	// Values, if not nil, is a copy of the slice of the members' values. It reveals code that changes the slice, and a retry starts from it.
	Values any

	size        int
	local       *Local   // stands for every member while all have this handle
	members     []Handle // used otherwise
	origin      Origin
	checkpoint  *Checkpoint // the latest one
	lastMessage *Message    // of the last member; consecutive members from one origin count once
	visitors    []any       // see MarkVisited
}

// Len returns the number of members.
func (b *Batch) Len() int { return b.size }

// Add appends a member.
func (b *Batch) Add(handle Handle) {
	if local, ok := handle.(*Local); !ok || local != b.local {
		b.addDistinct(handle)
	}
	b.size++
}

// AddAll adds the handles of items to batch, and appends their values to values.
func AddAll[T any](batch *Batch, values []T, items []Item[T]) []T {
	local := batch.local
	for i := range items {
		values = append(values, items[i].Value)
		if handle, ok := items[i].Handle.(*Local); ok && handle == local {
			batch.size++
			continue
		}
		batch.Add(items[i].Handle)
		local = batch.local
	}
	return values
}

func (b *Batch) addDistinct(handle Handle) {
	b.addOrigin(handle.getOrigin())
	if local, ok := handle.(*Local); ok && b.size == 0 {
		b.local = local
		return
	}
	if b.local != nil {
		b.members, b.local = slices.Repeat([]Handle{b.local}, b.size), nil
	}
	b.members = append(b.members, handle)
}

func (b *Batch) addOrigin(member *Origin) {
	origin := &b.origin
	if b.size == 0 {
		*origin = *member
	} else if added := b.countAddedOrigins(member); added > 0 {
		origin.Message = nil
		origin.Count += min(added, math.MaxInt32-origin.Count)
	}
	origin.FromBroker = origin.FromBroker || member.FromBroker
	origin.FromLocal = origin.FromLocal || member.FromLocal
	origin.MustFinishOnDrain = origin.MustFinishOnDrain || member.MustFinishOnDrain
	origin.IsFailureFatal = origin.IsFailureFatal || member.IsFailureFatal
	origin.IsRun, origin.ContainsRun = b.Ordered, origin.ContainsRun || member.ContainsRun || b.Ordered
	b.lastMessage = member.Message
}

func (b *Batch) countAddedOrigins(member *Origin) int32 {
	if member.Message != nil && member.Message == b.lastMessage {
		return 0
	}
	return member.Count
}

// HasValues reports whether value is a slice with the same memory as Values. Unlike ==, that holds for a NaN or a function too.
func (b *Batch) HasValues(value any) bool {
	expected, actual := reflect.ValueOf(b.Values), reflect.ValueOf(value)
	getBytes := func(slice reflect.Value) []byte {
		return unsafe.Slice((*byte)(slice.UnsafePointer()), uintptr(slice.Len())*slice.Type().Elem().Size())
	}
	return actual.Type() == expected.Type() && actual.Len() == expected.Len() && bytes.Equal(getBytes(actual), getBytes(expected))
}

// SwapCheckpoint records the batch's newest checkpoint, and returns the previous one, or nil.
func (b *Batch) SwapCheckpoint(checkpoint *Checkpoint) (previous *Checkpoint) {
	previous, b.checkpoint = b.checkpoint, checkpoint
	return previous
}

// MarkVisited reports whether this is the first call with visitor. Calls must not overlap.
func (b *Batch) MarkVisited(visitor any) (isFirst bool) {
	if isFirst = !slices.Contains(b.visitors, visitor); isFirst {
		b.visitors = append(b.visitors, visitor)
	}
	return isFirst
}

// MarkOrdered sets Ordered after members have been added.
func (b *Batch) MarkOrdered() { b.Ordered, b.origin.IsRun, b.origin.ContainsRun = true, true, true }

// GetMember returns the handle at index.
func (b *Batch) GetMember(index int) Handle {
	if b.local != nil {
		return b.local
	}
	return b.members[index]
}

// Combine returns the handle of one value that was computed from all members. Isolation does not split such a value,
// though it may split the batches that its members were derived from.
func (b *Batch) Combine() Handle {
	if b.local != nil {
		return b.local
	}
	b.isSealed = true
	return b
}

func (b *Batch) settle(status Status) {
	if b.local != nil {
		b.local.settleMany(status, b.size)
		return
	}
	b.Pending.Begin()
	defer b.Pending.End()
	for _, member := range b.members {
		member.settle(status)
	}
}

func (b *Batch) getOrigin() *Origin { return &b.origin }

func (b *Batch) visitMessages(visitor *messageVisitor) {
	if !b.origin.FromBroker {
		return
	}
	for _, member := range b.members {
		member.visitMessages(visitor)
	}
}

func (b *Batch) isBlocking() bool { return slices.ContainsFunc(b.members, Handle.isBlocking) }

// FindBatch returns the batch that handle's item is or was computed from alone, or nil.
func FindBatch(handle Handle) *Batch {
	batch, _ := unwrap(handle).(*Batch)
	return batch
}

// FindIndexableBatch returns the batch whose members are the elements of the value of handle's item, or nil.
func FindIndexableBatch(handle Handle) *Batch {
	if batch := FindBatch(handle); batch != nil && !batch.isSealed {
		return batch
	}
	return nil
}

// Seal records that the value of handle's item has been replaced.
func Seal(handle Handle) {
	if batch := FindIndexableBatch(handle); batch != nil {
		batch.isSealed = true
	}
}

// PendingCounter counts the batches of a stage whose settlement is in progress. Members release their key permits one
// at a time, so the stage must not take its upstream for idle until the count is zero; otherwise its next batch would
// be flushed with one item. A nil counter counts nothing.
type PendingCounter struct {
	// OnZero is called when the count returns to zero.
	OnZero func()
	count  atomic.Int32
}

// Begin counts a batch.
func (c *PendingCounter) Begin() {
	if c != nil {
		c.count.Add(1)
	}
}

// End ends a Begin.
func (c *PendingCounter) End() {
	if c != nil && c.count.Add(-1) == 0 {
		c.OnZero()
	}
}

// IsZero reports whether no batch is being settled.
func (c *PendingCounter) IsZero() bool { return c.count.Load() == 0 }
