package stream

import (
	"time"
	"unsafe"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/internal/tracker"
)

// feeder sends a stage's input to user code through a channel.
type feeder[T any] struct {
	stage   *engine.Stage
	invoker *call.Invoker
	reader  *engine.Reader[T]
	tracker *tracker.Tracker
	items   chan Item[T]
	window  *sendWindow   // nil if items is unbuffered
	ended   chan struct{} // closed when the feeder has sent its last item
	// drainSendTimeout, if positive, is how long a send may block in a drain before the consumer counts as gone.
	drainSendTimeout time.Duration
	// consumerGone is set once an item was released for that reason. The later ones must be too, or they would overtake it.
	consumerGone    bool
	hasUnrequeuable bool
}

func newFeeder[T any](invoker *call.Invoker, reader *engine.Reader[T]) *feeder[T] {
	f := &feeder[T]{stage: invoker.GetStage(), invoker: invoker, reader: reader, tracker: tracker.New(invoker), ended: make(chan struct{})}
	if f.stage.Properties.FromBroker {
		f.items = make(chan Item[T])
		return f
	}
	f.window = &sendWindow{
		sizer:        ring.NewSizer(1, maxLocalChannelCapacity, unsafe.Sizeof(Item[T]{})),
		countWaiting: func() int { return len(f.items) },
		getTime:      f.stage.Pipeline.GetUptime,
	}
	f.items = make(chan Item[T], f.window.sizer.GetLimit())
	// User code must not receive the items behind one whose failure has ended the run.
	f.tracker.OnInputAbandoned = func() {
		<-f.ended
		f.releaseBuffered()
	}
	return f
}

// run sends every item, and closes the channel.
func (f *feeder[T]) run() {
	isFromBroker := f.stage.Properties.FromBroker
	for item := f.reader.Next(); item != nil; item = f.reader.Next() {
		canRequeue := f.drainSendTimeout > 0 && ack.CanRequeue(item.Handle)
		if !canRequeue && !f.hasUnrequeuable { // a write for each item would slow the goroutines that read f
			f.hasUnrequeuable = true
		}
		if isFromBroker {
			item.Handle = f.invoker.AddCheckpoint(item.Handle, item.Value)
		}
		tracked := Item[T]{item.Value, f.tracker.Track(item.Handle)}
		if window := f.window; window != nil && window.credit > 0 && !f.consumerGone {
			select { // the common case for a local item, with no further call
			case f.items <- tracked:
				window.credit--
				continue
			default:
			}
		}
		if f.send(tracked, canRequeue) {
			tracked.ref.MarkDelivered()
			f.window.recordSend()
		} else {
			f.tracker.ReleaseUndelivered(tracked.ref)
		}
	}
	f.tracker.CloseInput()
	close(f.ended)
	close(f.items)
	if f.stage.Lifecycle.IsInputAbandoned() {
		f.releaseBuffered()
	}
}

// send reports whether user code, or the channel's buffer, has taken the item.
func (f *feeder[T]) send(item Item[T], canRequeue bool) bool {
	if f.consumerGone && canRequeue || item.ref.IsReclaimed() {
		return false
	}
	if f.window.isOpen() {
		select {
		case f.items <- item:
			return true
		default:
		}
	}
	var (
		abandoned = f.stage.Lifecycle.GetInputContext().Done()
		draining  <-chan struct{}
		timeout   <-chan time.Time
	)
	if canRequeue {
		draining = f.stage.Lifecycle.GetDrainContext().Done()
	}
	for !item.ref.IsReclaimed() {
		items, recheck, poll := f.items, f.tracker.GetReclaimed(), (<-chan time.Time)(nil)
		if !f.window.isOpen() {
			items, recheck, poll = nil, f.tracker.GetEnded(), f.window.schedulePoll()
		}
		select {
		case items <- item:
			return true
		case <-recheck:
		case <-poll:
		case <-draining:
			draining, timeout = nil, time.After(f.drainSendTimeout)
		case <-timeout:
			f.consumerGone = true
			return false
		case <-abandoned:
			return false
		}
	}
	return false
}

// releaseBuffered releases the items that user code has not received. The feeder must have ended.
func (f *feeder[T]) releaseBuffered() {
	for item := range f.items {
		f.tracker.ReleaseUndelivered(item.ref)
	}
}
