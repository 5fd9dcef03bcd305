package window

import (
	"fmt"
	"io"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/stages/window/internal/durable"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// flushTimeout is how long results may stay due without any success, at the end of the input, before Run fails.
const flushTimeout = time.Minute

// flushState is the progress of emitting what remains at the end of the input.
type flushState struct {
	isStarted    bool
	writeCount   int64 // the store's, when the flush started
	pendingCount int64
	checkedAt    time.Time
	// stallTime is the time since pendingCount last fell, without pauses and outages of the store.
	stallTime time.Duration
	// hasClosedEarly says that the source has ended while user code held its last results.
	hasClosedEarly atomic.Bool
}

// advanceFlush follows each exchange that began after the end of the input. The flush closes every open window, and returns
// io.EOF when no result is pending. If another replica writes in the meantime, the rest is left to that replica.
func (d *resultDriver) advanceFlush(request *broker.Request, response durable.ExchangeResponse) error {
	now, flush := time.Now(), &d.flush
	switch {
	case !flush.isStarted:
		flush.isStarted, flush.writeCount, d.isClosing = true, response.WriteCount, true
	case response.PendingCount < flush.pendingCount:
		flush.stallTime = 0
	default:
		flush.stallTime += min(now.Sub(flush.checkedAt), 2*pollInterval)
	}
	flush.pendingCount, flush.checkedAt = response.PendingCount, now
	// A later batch must not wait for results that cannot come before its own are done.
	request.AwaitsSettlement = !d.isClosing && len(response.Claims) < request.MaxCount

	leasedCount := int64(request.InFlight + len(response.Claims))
	switch {
	case response.PendingCount == 0 || response.WriteCount != flush.writeCount:
		return io.EOF
	case flush.stallTime >= time.Second && leasedCount >= response.PendingCount && d.getCapacity(0).FeedsManualAck:
		flush.hasClosedEarly.Store(true) // user code may hold the last results until its input closes
		return io.EOF
	case flush.stallTime >= flushTimeout && leasedCount == 0:
		return stream.Permanent(newUnfinishedError(response.PendingCount))
	}
	return nil
}

func newUnfinishedError(resultCount int64) error {
	return fmt.Errorf("the input has ended, but %d results are not done: they stay due in the store, for the next run", resultCount)
}
