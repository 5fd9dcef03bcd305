package congestion

import (
	"cmp"
	"time"
)

const (
	// targetDuration is the time that the network should need to transfer a full window.
	targetDuration = 2 * time.Second
	// initialLimit takes under two seconds at 10 Mbit/s, and admits the 128 requests of a producer of 1 KB messages.
	initialLimit = 2 << 20
	minLimit     = 64 << 10
	// maxGrowth bounds the limit to this multiple of the bytes in flight, since an unused window measures nothing.
	maxGrowth = 4
)

// Window limits the bytes in flight to what the network transfers in two seconds, so that concurrent requests do not
// slow each other past their deadlines.
type Window struct {
	limit, inFlight int
}

// GetLimit returns the limit in bytes. A request that can be split should not be larger.
func (w *Window) GetLimit() int { return cmp.Or(w.limit, initialLimit) }

// HasCapacity reports whether another request, of any size, may start. It is true if none is in flight.
func (w *Window) HasCapacity() bool { return w.inFlight < w.GetLimit() }

// Acquire records the start of a request of size bytes. It returns the expected time to transfer all bytes in flight,
// which the caller adds to the request's timeout.
func (w *Window) Acquire(size int) (transferTime time.Duration) {
	w.inFlight += size
	return time.Duration(float64(targetDuration) * float64(w.inFlight) / float64(w.GetLimit()))
}

// RecordSuccess releases a request that succeeded after elapsed. Over one round trip, the requests of a full window
// together multiply the limit by targetDuration/elapsed. Between one and two times targetDuration it is unchanged.
func (w *Window) RecordSuccess(size int, elapsed time.Duration) {
	limit := float64(w.GetLimit())
	adjusted := limit + float64(size)*(float64(targetDuration)/float64(max(elapsed, time.Millisecond))-1)
	switch {
	case elapsed < targetDuration:
		w.limit = int(min(adjusted, max(limit, initialLimit, maxGrowth*float64(w.inFlight))))
	case elapsed > 2*targetDuration:
		w.limit = int(max(adjusted, minLimit))
	}
	w.Release(size)
}

// RecordTimeout releases a request that timed out, and sets the limit to its minimum. If the cause was not the
// throughput, the next successes restore the limit within a round trip or two.
func (w *Window) RecordTimeout(size int) {
	w.limit = minLimit
	w.Release(size)
}

// Release releases a request whose duration does not indicate the throughput, such as a rejected one.
func (w *Window) Release(size int) { w.inFlight -= size }
