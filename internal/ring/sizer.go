package ring

import "time"

const (
	// targetDuration is how much of its reader's time a buffer holds. A fast reader receives hundreds of values at
	// once. A slow reader finds only one, so the others stay where a drain or a priority can still affect them.
	targetDuration = 4 * time.Millisecond
	// A reader is fast at first merely because the buffers after it are empty. So the capacity exceeds warmUpCapacity
	// only by one for every warmUpRatio values that have been read, which is more than those buffers can absorb.
	warmUpCapacity = 4
	warmUpRatio    = 16
	maxBytes       = 128 << 10
)

// Sizer adapts a buffer's capacity to the rate of its readers.
type Sizer struct {
	Capacity int

	limit int
	// target is Capacity before rounding. It can fall at once, but only double. For a slow reader it is far below one, so
	// a short burst of reads does not raise Capacity.
	target        float64
	lastReadCount uint64
	lastTime      time.Duration
}

// NewSizer returns a sizer for values of elementSize bytes. Large values lower maxCapacity.
func NewSizer(initialCapacity, maxCapacity int, elementSize uintptr) Sizer {
	return Sizer{Capacity: initialCapacity, target: float64(initialCapacity), limit: min(maxCapacity, max(16, maxBytes/int(max(elementSize, 1))))}
}

// GetLimit returns the largest possible capacity.
func (s *Sizer) GetLimit() int { return s.limit }

// Update is called when the buffer is full, with the number of values read so far. It reads the clock, through
// getTime, only after half of the capacity has been read since the last change.
func (s *Sizer) Update(readCount uint64, getTime func() time.Duration) {
	if readCount < s.lastReadCount+uint64(s.Capacity+1)/2 {
		return
	}
	now := getTime()
	// The first values were read by an idle reader, which shows nothing about its rate.
	if s.lastReadCount > 0 {
		measured := float64(readCount-s.lastReadCount) * float64(targetDuration) / float64(max(now-s.lastTime, 1))
		s.target = min(measured, 2*s.target, float64(min(uint64(s.limit), warmUpCapacity+readCount/warmUpRatio)))
		s.Capacity = max(1, int(s.target))
	}
	s.lastReadCount, s.lastTime = readCount, now
}
