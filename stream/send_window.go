package stream

import (
	"time"

	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/internal/timer"
	"github.com/sluice/sluice/internal/wakeup"
)

const (
	// maxLocalChannelCapacity bounds a channel between a stage and user code, for the items of local sources. A broker's
	// messages get no buffer, so that its source knows which of them still wait.
	maxLocalChannelCapacity = 256

	// The interval between two checks of a full window doubles within these bounds.
	minPollInterval = time.Microsecond
	maxPollInterval = 100 * time.Millisecond

	// If a Via has not emptied its channels within maxTurnTime, the next turnlessCount items are sent without taking turns.
	maxTurnTime   = time.Millisecond
	turnlessCount = 1 << 16
)

// sendWindow limits how many items wait in the buffered channels around user code. As on an edge, that is a few
// milliseconds of work: a drain must finish every local item that was read, so a slow consumer must find only one.
//
// A receive from a channel that is not full wakes no sender. So the feeder checks a full window again when an item
// is settled or passed on, and also polls, for a consumer that holds its items. The window of a fast consumer is as
// large as the channel, and a blocking send replaces all that.
//
// A fast Via instead takes turns with its feeder, which fills the channel and then waits until both channels are empty. That is faster
// than three goroutines that contend for the channels' locks at every item.
type sendWindow struct {
	sizer        ring.Sizer
	countWaiting func() int
	getTime      func() time.Duration
	grantedCount uint64 // the sum of all credit
	credit       int    // items that may be sent before the next check
	pollInterval time.Duration
	pollTimer    timer.Deadline

	emptied       chan struct{} // signals that countWaiting may be zero; nil except in a Via
	turnlessUntil uint64        // the grantedCount from which it takes turns again
}

// isOpen reports whether another item may be sent. A nil window is always open.
func (w *sendWindow) isOpen() bool { return w == nil || w.credit > 0 || w.renewCredit() }

// renewCredit is called when all credit is used, so grantedCount items have been sent.
func (w *sendWindow) renewCredit() bool {
	waitingCount := w.countWaiting()
	// Items that a Via has created can outnumber those that it has received.
	w.sizer.Update(w.grantedCount-min(uint64(waitingCount), w.grantedCount), w.getTime)
	if w.credit = max(w.sizer.Capacity-waitingCount, 0); w.sizer.Capacity == w.sizer.GetLimit() {
		w.credit = w.sizer.Capacity
		w.waitForTurn()
	}
	if w.credit > 0 {
		w.grantedCount, w.pollInterval = w.grantedCount+uint64(w.credit), 0
	}
	return w.credit > 0
}

func (w *sendWindow) waitForTurn() {
	if w.emptied == nil || w.grantedCount < w.turnlessUntil {
		return
	}
	for timeout := w.pollTimer.ResetTo(time.Now().Add(maxTurnTime)); w.countWaiting() > 0; {
		select {
		case <-w.emptied:
		case <-timeout:
			w.turnlessUntil = w.grantedCount + turnlessCount
			return
		}
	}
}

// signalIfEmpty ends the turn of a Via's function. The window may be nil.
func (w *sendWindow) signalIfEmpty() {
	if w != nil && w.countWaiting() == 0 {
		wakeup.Send(w.emptied)
	}
}

func (w *sendWindow) recordSend() {
	if w != nil {
		w.credit--
	}
}

// schedulePoll returns a channel that fires when a full window should be checked again.
func (w *sendWindow) schedulePoll() <-chan time.Time {
	w.pollInterval = min(max(2*w.pollInterval, minPollInterval), maxPollInterval)
	return w.pollTimer.ResetTo(time.Now().Add(w.pollInterval))
}
