package delivery

import (
	"reflect"
	"slices"

	"github.com/sluice/sluice/internal/ack"
)

// Item is an item whose value's type is known only at run time.
type Item = ack.Item[any]

// listMembers exchanges a batch for its members. Their values come from the copy that was made when it was closed, since a
// callback may have changed the slice that it was given. The caller holds the lock of retryState.
func listMembers(handle ack.Handle) (members []Item, batch *ack.Batch) {
	ack.Walk(handle, func(h ack.Handle) bool { // TakeMembers would tell earlier retries of the batch, which takes the lock again
		if checkpoint, ok := h.(*ack.Checkpoint); ok && checkpoint.GetRetry() != nil {
			checkpoint.GetRetry().(*retry).deactivate()
			checkpoint.SetRetry(nil)
		}
		batch, _ = h.(*ack.Batch)
		return batch == nil
	})
	values := reflect.ValueOf(batch.Values)
	for i, member := range ack.TakeMembers(handle) {
		members = append(members, Item{Value: values.Index(i).Interface(), Handle: member})
	}
	return members, batch
}

// CombineMembers returns a batch of members that has the order of template, and a value of sliceType.
func CombineMembers(members []Item, sliceType reflect.Type, template *ack.Batch) Item {
	batch := &ack.Batch{Ordered: template.Ordered, Pending: template.Pending}
	values, copied := reflect.MakeSlice(sliceType, len(members), len(members)), reflect.MakeSlice(sliceType, len(members), len(members))
	for i, member := range members {
		if batch.Add(member.Handle); member.Value != nil {
			values.Index(i).Set(reflect.ValueOf(member.Value))
		}
	}
	reflect.Copy(copied, values)
	batch.Values = copied.Interface()
	return Item{Value: values.Interface(), Handle: batch}
}

// rebuildBatch exchanges a batch for an intact one with the same members.
func rebuildBatch(handle ack.Handle) Item {
	members, batch := listMembers(handle)
	return CombineMembers(members, reflect.TypeOf(batch.Values), batch)
}

// canSplit reports whether splitBatch can divide the batch behind handle.
func canSplit(handle ack.Handle) bool {
	batch := ack.FindBatch(handle)
	if batch == nil || batch.Values == nil || !ack.GetOrigin(handle).IsShared() {
		return false
	}
	return batch.Len() > 1 || ack.FindIndexableBatch(batch.GetMember(0)) != nil && canSplit(batch.GetMember(0))
}

// splitBatch exchanges a batch for two. The first has one member if takesOne, and otherwise half of them. If isOrdered, the second
// must not start before the first is settled.
func splitBatch(handle ack.Handle, takesOne bool) (first, second Item, isOrdered bool) {
	members, batch := listMembers(handle)
	middle, isOrdered := len(members)/2, batch.Ordered
	if len(members) == 1 {
		first, second, isOrdered = splitBatch(members[0].Handle, takesOne)
		members, middle, isOrdered = []Item{first, second}, 1, isOrdered || batch.Ordered
	} else if takesOne {
		middle = 1
	}
	sliceType := reflect.TypeOf(batch.Values)
	return CombineMembers(members[:middle], sliceType, batch), CombineMembers(members[middle:], sliceType, batch), isOrdered
}

// listCheckpoints returns the nearest checkpoints behind handle that match, and the handles of the messages behind none.
func listCheckpoints(handle ack.Handle, matches func(*ack.Checkpoint) bool) (checkpoints []*ack.Checkpoint, uncovered []ack.Handle) {
	ack.Walk(handle, func(h ack.Handle) bool {
		switch h := h.(type) {
		case *ack.Checkpoint:
			if matches(h) {
				checkpoints = append(checkpoints, h)
				return false
			}
		case *ack.Message, *ack.Local:
			uncovered = append(uncovered, h)
		}
		return true
	})
	return checkpoints, uncovered
}

// IsInSourceRun reports whether handle's item has a message that its source emitted together with others of its key. Such a
// message must not overtake an earlier one that is not done.
func IsInSourceRun(handle ack.Handle) bool {
	return hasMessage(handle, func(m *Message) bool { return m.run != nil })
}

// IsUnavailable reports whether handle's item has a message on which no work may start.
func IsUnavailable(handle ack.Handle) bool { return hasMessage(handle, (*Message).isUnavailable) }

func hasMessage(handle ack.Handle, predicate func(*Message) bool) bool {
	return slices.ContainsFunc(ack.ListMessages(handle), func(message *ack.Message) bool { return predicate(FromHandle(message)) })
}
