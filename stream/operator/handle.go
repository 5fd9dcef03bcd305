package operator

import (
	"cmp"
	"time"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/delivery"
	"github.com/sluice/sluice/internal/failure"
	"github.com/sluice/sluice/stream"
)

// Handle is the obligation to settle one item. Use it exactly once: emit it with a value, give it to [Stage.Finish] or
// [Stage.Release], or exchange it for other handles through [Split], [Watch] or a [Batch].
//
// All items of a local source share one handle, and the handles of items that are split or combined from them are that
// same handle. So such items cost no allocation.
type Handle = ack.Handle

// Item is what a stream carries. Its fields are Value, of type T, and Handle.
type Item[T any] = ack.Item[T]

// Origin is what an item is derived from.
type Origin struct {
	// FromBroker is true if the item is derived from at least one message.
	FromBroker bool
	// CanRequeue is false if a release would lose or dead-letter the item, so that even a drain must finish it.
	CanRequeue bool
	// The remaining fields are set only if the item is derived from exactly one message. Address names its queue or topic,
	// and HoldUntil is the time by which it should be settled, or zero.
	Address, MessageID string
	HoldUntil          time.Time
}

// GetOrigin returns what handle's item is derived from, in constant time.
func GetOrigin(handle Handle) Origin {
	summary := ack.GetOrigin(handle)
	origin := Origin{FromBroker: summary.FromBroker, CanRequeue: !summary.MustFinishOnDrain}
	if summary.Message != nil {
		message := delivery.FromHandle(summary.Message)
		source := message.GetSource()
		origin.Address, origin.MessageID, origin.HoldUntil = cmp.Or(source.Address, source.Stage.Name), summary.Message.ID, message.HoldUntil
	}
	return origin
}

// Split exchanges handle for one that must be used partCount times, and at least once. The item is settled after the last
// part, and is done only if all parts are. A part may be split again.
func Split(handle Handle, partCount int) Handle { return ack.Split(handle, partCount) }

// Watch exchanges handle for one that calls onSettle after its item is settled. onSettle may run on any goroutine, and must
// not block. Pass isBlocking if the stage holds other items until then, so that a later batch does not wait for those.
func Watch(handle Handle, isBlocking bool, onSettle func(stream.Status)) Handle {
	w := &watcher{isBlocking: isBlocking, onSettle: onSettle}
	w.permit = ack.Permit{Inner: handle, Listener: w}
	return &w.permit
}

type watcher struct {
	permit     ack.Permit
	isBlocking bool
	onSettle   func(stream.Status)
}

func (w *watcher) OnSettle(status ack.Status) { w.onSettle(status.Normalize()) }

func (w *watcher) IsBlocking() bool { return w.isBlocking }

// ErrSkipped releases an item, like [stream.ErrReleased], which it wraps. It says that the cause was another item, so a source that
// can hold its messages retries this one locally, without incrementing its receive count.
var ErrSkipped = failure.Mark(failure.ErrReleased, failure.Class{Skipped: true})
