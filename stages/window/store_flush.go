package window

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/stages/window/internal/durable"
)

// flushTimeout is how long results may stay due without any success, at the end of the input, before Run fails.
const flushTimeout = time.Minute

// flushState is the progress of emitting what remains at the end of the input.
type flushState struct {
	isStarted, isFinished bool
	writeCount            int64     // the store's, when the flush started
	progressAt            time.Time // when the number of pending results last fell
}

// advanceFlush follows each exchange that began after the end of the input. The flush closes every open window, and finishes
// when no result is pending. If another replica writes in the meantime, the rest is left to that replica.
func (s *resultSource[K, V]) advanceFlush(response durable.ExchangeResponse) {
	now, flush := time.Now(), &s.flush
	if !flush.isStarted {
		*flush, s.hasMore = flushState{isStarted: true, writeCount: response.WriteCount, progressAt: now}, true
	} else if response.PendingCount < s.last.PendingCount || s.source.GetDemand().IsPaused {
		flush.progressAt = now
	}
	stallTime, leasedCount := now.Sub(flush.progressAt), int64(len(s.leased))
	// User code may hold the last results until its input closes.
	awaitsEnd := stallTime >= time.Second && leasedCount >= response.PendingCount && s.source.GetCapacity(0).FeedsManualAck
	hasTimedOut := stallTime >= flushTimeout && leasedCount == 0
	isComplete := response.PendingCount == 0 || response.WriteCount != flush.writeCount
	if len(s.unbuilt) == 0 && !s.stage.IsDraining() && (isComplete || awaitsEnd || hasTimedOut) {
		flush.isFinished = true
		s.endSource()
	}
}

func (s *resultSource[K, V]) reportRemainingResults() {
	if s.flush.isFinished && s.last.PendingCount > 0 && s.last.WriteCount == s.flush.writeCount {
		s.stage.DrainWithError(fmt.Errorf("the input has ended, but %d results are not done: they stay due in the store, for the next run", s.last.PendingCount))
	}
}
