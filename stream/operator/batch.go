package operator

import (
	"slices"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
)

// Batch combines items into one, whose outcome applies to all of them. The zero value is empty. A Batch is used once, and must
// not be copied after the first Add. For a value that is not a slice of the members, such as a sum, use a Batch[struct{}] and
// [Batch.Combine]; the items of a local source then take no memory.
type Batch[T any] struct {
	// Values are the members' values. The slice may be preallocated.
	Values []T

	handle ack.Batch
}

// Add appends item.
func (b *Batch[T]) Add(item Item[T]) {
	b.Values = append(b.Values, item.Value)
	b.handle.Add(item.Handle)
}

// AddBuffered appends up to maxCount items that in can yield at once, and returns their number. It is much faster than
// Poll and Add, and takes only the items of local sources.
func (b *Batch[T]) AddBuffered(in *Input[T], maxCount int) int {
	items := (*engine.Reader[T])(in).TakeBuffered(maxCount)
	b.Values = ack.AddAll(&b.handle, b.Values, items)
	return len(items)
}

// IsBlocking reports whether other items cannot advance until a member is settled: because they have its key, or because its
// source is at a limit or at its end. It takes time proportional to the members.
func (b *Batch[T]) IsBlocking() bool { return ack.IsBlocking(&b.handle) }

// Close returns the batch as an item of stage, whose members a sink can fail by index. It first releases the members whose
// leases have expired, so that they do not take the others with them, and reports false if none is left.
//
// isRun marks the items of one key, in order. A failure then leaves the later members unprocessed.
func (b *Batch[T]) Close(stage *Stage, isRun bool) (item Item[[]T], ok bool) {
	kernel := stage.getKernel()
	if kernel.Properties.FromBroker {
		if !isRun && ack.IsLeaseExpired(&b.handle) {
			b.releaseExpired(kernel)
		}
		b.handle.Values = slices.Clone(b.Values)
	}
	if isRun {
		b.handle.MarkOrdered()
	} else if kernel.Properties.BlocksSuccessors {
		b.handle.Pending = stage.getInvoker().GetWaiter().GetPendingAcks(kernel)
	}
	return Item[[]T]{Value: b.Values, Handle: &b.handle}, len(b.Values) > 0
}

func (b *Batch[T]) releaseExpired(kernel *engine.Stage) {
	values, handle := b.Values, b.handle
	*b = Batch[T]{Values: values[:0]}
	for i, value := range values {
		if member := handle.GetMember(i); ack.IsLeaseExpired(member) {
			ack.MarkSkipped(member)
			kernel.Release(member)
		} else {
			b.Add(Item[T]{Value: value, Handle: member})
		}
	}
}

// Combine returns the handle for one value that was computed from all members. The batch must not be empty. If that value
// fails, it fails whole: its messages are not isolated.
func (b *Batch[T]) Combine() Handle { return b.handle.Combine() }
