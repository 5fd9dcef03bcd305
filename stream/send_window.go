package stream

import (
	"time"

	"github.com/sluice/sluice/internal/ring"
	"github.com/sluice/sluice/internal/timer"
)

const (
	// maxLocalChannelCapacity bounds a channel between a stage and user code, for the items of local sources. A broker's
	// messages get no buffer, so that its source knows which of them still wait.
	maxLocalChannelCapacity = 256

	// The interval between two checks of a full window doubles within these bounds.
	minPollInterval = time.Microsecond
	maxPollInterval = 100 * time.Millisecond
)

// sendWindow limits how many items wait in the buffered channels around user code. As on an edge, that is a few
// milliseconds of work: a drain must finish every local item that was read, so a slow consumer must find only one.
//
// A receive from a channel that is not full wakes no sender. So the feeder checks a full window again when an item
// is settled or passed on, and also polls, for a consumer that holds its items. The window of a fast consumer is as
// large as the channel, and a blocking send replaces all that.
type sendWindow struct {
	sizer        ring.Sizer
	countWaiting func() int
	getTime      func() time.Duration
	grantedCount uint64 // the sum of all credit
	credit       int    // items that may be sent before the next check
	pollInterval time.Duration
	pollTimer    timer.Deadline
}

// isOpen reports whether another item may be sent. A nil window is always open.
func (w *sendWindow) isOpen() bool { return w == nil || w.credit > 0 || w.renewCredit() }

// renewCredit is called when all credit is used, so grantedCount items have been sent.
func (w *sendWindow) renewCredit() bool {
	waitingCount := w.countWaiting()
	// Items that a Via has created can outnumber those that it has received.
	w.sizer.Update(w.grantedCount-min(uint64(waitingCount), w.grantedCount), w.getTime)
	if w.credit = max(w.sizer.Capacity-waitingCount, 0); w.sizer.Capacity == w.sizer.GetLimit() {
		w.credit = w.sizer.Capacity / 2
	}
	if w.credit > 0 {
		w.grantedCount, w.pollInterval = w.grantedCount+uint64(w.credit), 0
	}
	return w.credit > 0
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
