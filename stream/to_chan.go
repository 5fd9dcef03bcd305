package stream

import (
	"context"
	"time"
)

const (
	// drainSendTimeout is how long, in a drain, ToChan offers an item before it takes its consumer to be gone.
	drainSendTimeout = time.Second
	// unsettledWarningDelay is how long ToChan's last items may stay unsettled before it logs what Run waits for.
	unsettledWarningDelay = 30 * time.Second
)

// ToChan sends the items of in to a channel, in order, to be settled manually with [Item.Done]. Read the channel while Run
// runs. It is closed when in ends, or if Run rejects the graph. It is unbuffered if a broker feeds it. Otherwise it
// holds a few milliseconds of the consumer's work, which is one item for a slow consumer.
//
// Run waits for every item to be settled. An item that is not settled by the end of its lease, or soon after a hard stop,
// is taken back and logged as a leak. In a drain, messages that nobody receives within a second are released.
func ToChan[T any](in Stream[T], opts ...Option) <-chan Item[T] {
	invoker, reader := addStage(in, "ToChan", opts, true)
	f := newFeeder(invoker, reader)
	f.drainSendTimeout = min(drainSendTimeout, f.stage.Pipeline.DrainTimeout/2)
	f.stage.OnBuildError(func() { close(f.items) })
	invoker.StartLoop(func() {
		f.run()
		f.waitForSettlement()
		f.tracker.Close()
	})
	return f.items
}

// waitForSettlement waits until user code has settled every item, or must be given up on.
func (f *feeder[T]) waitForSettlement() {
	lifecycle := &f.stage.Lifecycle
	f.stage.Activity.MarkIdle() // the stage now only waits for user code, which it cannot see
	defer f.stage.Activity.MarkBusy()
	draining, halting := lifecycle.GetDrainContext(), lifecycle.GetHaltContext()
	if !f.tracker.WaitUntilEmpty(draining, time.After(unsettledWarningDelay)) && !lifecycle.IsDraining() {
		f.stage.GetLogger().Warn("waiting for Done to be called on items that were received from the channel")
		f.tracker.WaitUntilEmpty(draining, nil)
	}
	for count := len(f.items); count > 0 && !f.hasUnrequeuable && !f.consumerGone && !lifecycle.IsHalted(); count = len(f.items) {
		f.tracker.WaitUntilEmpty(halting, time.After(f.drainSendTimeout))
		f.consumerGone = len(f.items) == count
	}
	if f.consumerGone && !f.hasUnrequeuable {
		f.releaseBuffered()
	}
	if !f.tracker.WaitUntilEmpty(halting, nil) {
		f.releaseBuffered()
		f.tracker.WaitUntilEmpty(context.Background(), time.After(f.stage.Pipeline.GetGracePeriod()/2))
	}
}
