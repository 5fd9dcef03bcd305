package ring_test

import (
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/internal/ring"
)

func TestBufferBehavesLikeABoundedQueue(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		var (
			is                    = is.New(rt)
			buffer                ring.Buffer[int]
			expected              []int
			readCount, writeLimit int
		)
		getNextValue := func() int { return readCount + len(expected) + 1 }
		countFreeSlots := func() int { return max(writeLimit-readCount-len(expected), 0) }
		rt.Repeat(map[string]func(*rapid.T){
			"Reserve": func(rt *rapid.T) {
				capacity := rapid.IntRange(1, 20).Draw(rt, "capacity")
				writeLimit = readCount + capacity
				is.Equal(buffer.Reserve(capacity), len(expected) < capacity)
			},
			"TryWrite": func(*rapid.T) {
				value, fits := getNextValue(), countFreeSlots() > 0
				if is.Equal(buffer.TryWrite(value), fits); fits {
					expected = append(expected, value)
				}
			},
			"WriteFunc": func(rt *rapid.T) {
				maxCount, first := rapid.IntRange(1, 20).Draw(rt, "maxCount"), getNextValue()
				count := buffer.WriteFunc(maxCount, func(slots []int, offset int) {
					for i := range slots {
						slots[i] = first + offset + i
					}
				})
				is.Equal(count, min(maxCount, countFreeSlots()))
				for range count {
					expected = append(expected, getNextValue())
				}
			},
			"ReadOne": func(rt *rapid.T) {
				if len(expected) == 0 {
					rt.Skip("the buffer is empty")
				}
				var value int
				buffer.ReadOne(&value)
				is.Equal(value, expected[0])
				expected, readCount = expected[1:], readCount+1
			},
			"ReadAll": func(*rapid.T) {
				is.Equal(buffer.ReadAll([]int{-1}), append([]int{-1}, expected...))
				expected, readCount = nil, readCount+len(expected)
			},
			"": func(*rapid.T) {
				is.Equal(buffer.Len(), len(expected))
				is.Equal(buffer.GetReadCount(), uint64(readCount))
				retained := slices.DeleteFunc(slices.Clone(buffer.GetSlots()), func(value int) bool { return value == 0 })
				is.Equal(len(retained), len(expected)) // a value that was read is not kept alive
			},
		})
	})
}

func TestWriterNeedsNoLockWithinTheReservedCapacity(t *testing.T) {
	const valueCount = 20_000
	var (
		buffer ring.Buffer[int]
		mu     sync.Mutex
		writer sync.WaitGroup
		values []int
	)
	writer.Go(func() {
		for value := range valueCount {
			for !buffer.TryWrite(value) {
				mu.Lock()
				buffer.Reserve(1 + value%100)
				mu.Unlock()
				runtime.Gosched()
			}
		}
	})
	for len(values) < valueCount {
		mu.Lock()
		values = buffer.ReadAll(values)
		mu.Unlock()
		runtime.Gosched()
	}
	writer.Wait()
	for index, value := range values {
		if value != index {
			t.Fatalf("the value at index %d is %d", index, value)
		}
	}
}
