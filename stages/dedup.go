package stages

import (
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/internal/deque"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Dedup drops an item if one with its key was done within the last age, and is among the last size keys that were. Only this process
// knows those keys. A message that was dead-lettered does not count as done. Dedup takes [stream.Parking] and [stream.Overflow].
//
// A duplicate of an unfinished item is queued until that item is settled. If the original is done, the duplicate is dropped as done
// too. Otherwise it is emitted in the original's stead. Other items keep their order. A drain releases the queued messages.
func Dedup[T any, K comparable](in stream.Stream[T], key func(T) K, size int, age time.Duration, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Dedup", Options: opts})
	stage.AddBuildErrors(argument.RequirePositive("size", size), argument.RequirePositive("age", age))
	stage.Describe("size", size)
	stage.Describe("age", age)
	output := operator.AddOutput[T](stage)
	output.Properties.BlocksSuccessors = true

	doneKeys := &ttlSet[K]{capacity: size, ttl: age, keys: map[K]struct{}{}}
	builtin.Keyed[K, T]{
		Key: key, PermitsPerKey: 1,
		OnAcquire: func(permit *builtin.Permit[K, T]) {
			if !doneKeys.contains(permit.GetKey()) {
				output.Emit(permit.Bind())
				return
			}
			stage.Finish(permit.Item.Handle, nil)
			permit.Release()
		},
		OnSettle: func(k K, status stream.Status) {
			if status == stream.Done {
				doneKeys.add(k)
			}
		},
	}.Run(stage, input)
	return output.GetStream()
}

// ttlSet is a bounded set that evicts its oldest keys.
type ttlSet[K comparable] struct {
	capacity int
	ttl      time.Duration
	keys     map[K]struct{}
	entries  deque.Queue[ttlEntry[K]]
}

type ttlEntry[K comparable] struct {
	key     K
	addedAt time.Time
}

func (s *ttlSet[K]) add(key K) {
	if s.entries.Len() == s.capacity {
		delete(s.keys, s.entries.Pop().key)
	}
	s.keys[key] = struct{}{}
	s.entries.Push(ttlEntry[K]{key, time.Now()})
}

func (s *ttlSet[K]) contains(key K) bool {
	if _, ok := s.keys[key]; !ok {
		return false
	}
	for s.entries.Len() > 0 && time.Since(s.entries.At(0).addedAt) >= s.ttl {
		delete(s.keys, s.entries.Pop().key)
	}
	_, ok := s.keys[key]
	return ok
}
