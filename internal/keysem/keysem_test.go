package keysem_test

import (
	"testing"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/internal/keysem"
)

func TestASemaphoreActsAsAQueueForEachKey(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(t *rapid.T) {
		is := is.New(t)
		permitsPerKey := rapid.IntRange(1, 3).Draw(t, "permitsPerKey")
		semaphore := keysem.New[int, int](permitsPerKey)
		queues, acquired, queued, next := map[int]*keysem.KeyQueue[int, int]{}, map[int]int{}, map[int][]int{}, 0
		pickKey := func(t *rapid.T, isUsable func(key int) bool) int {
			key := rapid.IntRange(0, 2).Draw(t, "key")
			if !isUsable(key) {
				t.Skip()
			}
			return key
		}
		hasQueued := func(key int) bool { return len(queued[key]) > 0 }

		t.Repeat(map[string]func(*rapid.T){
			"acquire": func(t *rapid.T) {
				key := pickKey(t, func(int) bool { return true })
				next++
				queue, isAcquired := semaphore.Acquire(key, next)
				is.Equal(isAcquired, acquired[key] < permitsPerKey)
				if queues[key] = queue; isAcquired {
					acquired[key]++
				} else {
					queued[key] = append(queued[key], next)
				}
			},
			"release": func(t *rapid.T) {
				key := pickKey(t, func(key int) bool { return acquired[key] > 0 })
				v, ok := semaphore.Release(queues[key])
				is.Equal(ok, acquired[key] <= permitsPerKey && hasQueued(key))
				if ok {
					is.Equal(v, queued[key][0])
					queued[key] = queued[key][1:]
				} else if acquired[key]--; acquired[key] == 0 {
					delete(queues, key)
				}
			},
			"acquire next": func(t *rapid.T) {
				key := pickKey(t, hasQueued)
				is.Equal(semaphore.AcquireNext(queues[key]), queued[key][0])
				queued[key] = queued[key][1:]
				acquired[key]++
			},
			"requeue": func(t *rapid.T) {
				key := pickKey(t, func(key int) bool { return acquired[key] > permitsPerKey })
				next++
				semaphore.Requeue(queues[key], next)
				queued[key] = append([]int{next}, queued[key]...)
				acquired[key]--
			},
			"remove last": func(t *rapid.T) {
				key := pickKey(t, hasQueued)
				last := len(queued[key]) - 1
				is.Equal(semaphore.RemoveLast(queues[key]), queued[key][last])
				queued[key] = queued[key][:last]
			},
			"": func(*rapid.T) {
				total, nonEmptyCount := 0, 0
				for key, queue := range queues {
					is.Equal(queue.Key, key)
					is.Equal(queue.HasWaiters(), hasQueued(key))
					is.Equal(queue.Len(), len(queued[key]))
					total, nonEmptyCount = total+queue.Len(), nonEmptyCount+min(queue.Len(), 1)
				}
				for key := range 3 {
					is.Equal(semaphore.IsHotKey(key), hasQueued(key) && len(queued[key])*nonEmptyCount >= total)
				}
				is.Equal(semaphore.CountQueued(), total)
				is.Equal(semaphore.CountKeys(), len(queues)) // nothing is kept for an idle key
			},
		})
	})
}
