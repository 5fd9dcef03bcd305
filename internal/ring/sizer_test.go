package ring

import (
	"testing"
	"time"

	"github.com/matryer/is"
)

// simulatedReader reads from a buffer that is always full.
type simulatedReader struct {
	Sizer
	readCount      uint64
	now            time.Duration
	clockReadCount int
}

func (r *simulatedReader) readValues(count int, durationPerValue time.Duration) {
	for range count {
		r.readCount, r.now = r.readCount+1, r.now+durationPerValue
		r.Update(r.readCount, func() time.Duration { r.clockReadCount++; return r.now })
	}
}

func TestCapacityFollowsTheReadRate(t *testing.T) {
	is, reader := is.New(t), simulatedReader{Sizer: NewSizer(4, 1024, 8)}
	for _, phase := range []struct {
		durationPerValue time.Duration
		expectedCapacity int
	}{{0, 1024}, {100 * time.Microsecond, 40}, {time.Second, 1}, {time.Millisecond, 4}, {time.Nanosecond, 1024}} {
		reader.readValues(20_000, phase.durationPerValue)
		is.Equal(reader.Capacity, phase.expectedCapacity)
	}
}

func TestCapacityStaysSmallWhileLaterBuffersFill(t *testing.T) {
	reader := simulatedReader{Sizer: NewSizer(4, 1024, 8)}
	reader.readValues(30, 0)
	is.New(t).Equal(reader.Capacity, 5)
}

func TestOnlyALongBurstRaisesTheCapacityOfASlowReader(t *testing.T) {
	is, reader := is.New(t), simulatedReader{Sizer: NewSizer(4, 1024, 8)}
	reader.readValues(20_000, time.Second)
	reader.readValues(8, 0)
	is.Equal(reader.Capacity, 1)
	reader.readValues(2, 0)
	is.Equal(reader.Capacity, 4)
}

func TestLargeValuesLowerTheLimit(t *testing.T) {
	for elementSize, expectedLimit := range map[uintptr]int{0: 1024, 1 << 10: 128, 1 << 20: 16} {
		reader := simulatedReader{Sizer: NewSizer(4, 1024, elementSize)}
		reader.readValues(20_000, 0)
		is.New(t).Equal([]int{reader.GetLimit(), reader.Capacity}, []int{expectedLimit, expectedLimit})
	}
}

func TestClockIsReadOnceForHalfOfTheCapacity(t *testing.T) {
	reader := simulatedReader{Sizer: NewSizer(4, 1024, 8)}
	reader.readValues(20_000, 0)
	reader.clockReadCount = 0
	reader.readValues(5120, 0)
	is.New(t).Equal(reader.clockReadCount, 10)
}
