package engine

import (
	"runtime"
	"time"
)

const (
	// minParallelItemCost is the time for an item below which a second worker only slows the first, by contending for
	// its locks.
	minParallelItemCost = 200 * time.Nanosecond
	// The spinning worker lets the others run for these durations between two checks of their rate.
	initialSpinDuration = 2 * time.Microsecond
	maxSpinDuration     = 128 * time.Microsecond
)

// backOffOnContention is called, with the edge's lock, by a parallel worker that had to wait for that lock. While the
// others read items faster than minParallelItemCost, one worker spins, so that it can resume as soon as an item delays
// them. It then wakes the remaining workers, which may sleep meanwhile. The result is true if the caller should sleep.
func (r *Reader[T]) backOffOnContention() (shouldSleep bool) {
	edge := r.edge
	if !r.isIdle {
		r.isIdle = true
		edge.idleReaderCount++
	}
	if edge.hasSpinner {
		return true
	}
	edge.hasSpinner = true
	for duration := initialSpinDuration; ; duration = min(2*duration, maxSpinDuration) {
		readCount := edge.buffer.GetReadCount()
		edge.mu.Unlock()
		elapsed := spin(r.stage.Pipeline, duration)
		edge.mu.Lock()
		if elapsed == 0 || time.Duration(edge.buffer.GetReadCount()-readCount)*minParallelItemCost < elapsed {
			break
		}
	}
	edge.hasSpinner = false
	return false
}

// spin yields the processor for at least duration, and returns the elapsed time. It sets no timer, which would be far
// too coarse, and returns zero if the clock does not advance, as in virtual time.
func spin(pipeline *Pipeline, duration time.Duration) (elapsed time.Duration) {
	for start := pipeline.GetUptime(); elapsed < duration; {
		runtime.Gosched()
		previous := elapsed
		if elapsed = pipeline.GetUptime() - start; elapsed == previous {
			return 0
		}
	}
	return elapsed
}
