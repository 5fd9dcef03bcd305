package stream

import (
	"context"

	"github.com/sluice/sluice/internal/tracker"
)

// Item is a value that your code holds, from [ToChan] or in a [Via], with the obligation to settle it. Either call Done,
// or pass the obligation on by sending the item itself or the result of [Carry] or [Join].
//
// An Item that you create has no message behind it. If a Via sends one, it is like an item of a local source.
type Item[T any] struct {
	Value T
	ref   tracker.Ref
}

// Done settles the item as the return value of a callback would: nil is success, and an error may be marked or be a
// [Partial]. Only the first call counts, and success does not count once the item has been carried or joined. Any goroutine
// may call it. It does not wait for a broker, but it runs the handler of a pipeline's stages.OnError synchronously.
func (it Item[T]) Done(err error) { tracker.Settle(it.ref, it.Value, err) }

// Context returns a context like a callback's. It references the item's messages, and ends with a hard stop, with the
// end of their lease, or after the item is settled.
func (it Item[T]) Context() context.Context { return it.ref.GetContext() }

// Carry returns an item with a new value that takes over the settlement of from. Only one item that was carried from
// another may be sent. To make several items of one, use stages.FlatMap.
func Carry[A, B any](from Item[A], value B) Item[B] { return Item[B]{value, from.ref.Carry()} }

// Join returns an item that takes over the settlement of all items in from, so its outcome is theirs. If it fails, nothing
// can tell which of them caused that. Join does not keep the slice.
func Join[A, B any](from []Item[A], value B) Item[B] {
	refs := make([]tracker.Ref, len(from))
	for i, item := range from {
		refs[i] = item.ref
	}
	return Item[B]{value, tracker.Join(refs)}
}
