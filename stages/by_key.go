package stages

import (
	"container/heap"
	"time"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/builtin"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// maxThrottledKeys bounds the keys that a ThrottleBy has state for.
const maxThrottledKeys = 250_000

// LimitBy lets each key have at most n unfinished items downstream, so that one slow tenant cannot occupy every worker. It takes
// [stream.Parking] and [stream.Overflow].
//
// A key's items are emitted in order, and the rest are queued. A hot key delays no other until the queues are full. Settlement passes
// through, and lets the key's next item proceed. A drain releases the queued messages.
func LimitBy[T any, K comparable](in stream.Stream[T], key func(T) K, n int, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "LimitBy", Options: opts})
	stage.AddBuildErrors(argument.RequirePositive("limit", n))
	stage.Describe("limit", n)
	output := operator.AddOutput[T](stage)
	output.Properties.BlocksSuccessors = true
	if n == 1 {
		output.Properties.KeyExclusive, output.Properties.InOrder = true, false
	}
	builtin.Keyed[K, T]{Key: key, PermitsPerKey: n, OnAcquire: func(permit *builtin.Permit[K, T]) { output.Emit(permit.Bind()) }}.Run(stage, input)
	return output.GetStream()
}

// ThrottleBy is [Throttle] with a rate for each key. It takes [Burst], [stream.Parking] and [stream.Overflow].
//
// Order, queueing and a drain are as for [LimitBy]. It keeps state for a key only until the key's tokens are refilled, and stops reading
// while it has state for 250,000 keys.
func ThrottleBy[T any, K comparable](in stream.Stream[T], key func(T) K, n int, per time.Duration, opts ...stream.Option) stream.Stream[T] {
	stage, input := operator.NewStage(in, operator.Spec{Kind: "ThrottleBy", Options: opts})
	config := rateConfig{n, per, burstSetting.Get(stage, 0)}
	stage.AddBuildErrors(config.validate())
	stage.Describe("rate", config)
	output := operator.AddOutput[T](stage)

	// A key has as many permits as its burst. Each is a token, which is refilled one interval after the previous one.
	interval := per / time.Duration(max(n, 1))
	lastRefills := map[K]time.Time{}
	var usedTokens tokenHeap[K, T]
	builtin.Keyed[K, T]{
		Key: key, PermitsPerKey: config.getBurst(), MaxKeys: maxThrottledKeys,
		OnAcquire: func(permit *builtin.Permit[K, T]) {
			output.Emit(permit.Item)
			permit.Item = operator.Item[T]{} // the permit outlives the item
			start := time.Now()
			if last := lastRefills[permit.GetKey()]; last.After(start) {
				start = last
			}
			lastRefills[permit.GetKey()] = start.Add(interval)
			heap.Push(&usedTokens, token[K, T]{permit, start.Add(interval)})
		},
		OnTimer: func() time.Time {
			for now := time.Now(); len(usedTokens) > 0; {
				first := usedTokens[0]
				if first.refillAt.After(now) {
					return first.refillAt
				}
				heap.Pop(&usedTokens)
				if k := first.permit.GetKey(); lastRefills[k].Equal(first.refillAt) {
					delete(lastRefills, k)
				}
				first.permit.Release()
			}
			return time.Time{}
		},
	}.Run(stage, input)
	return output.GetStream()
}

type token[K comparable, T any] struct {
	permit   *builtin.Permit[K, T]
	refillAt time.Time
}

// tokenHeap has the token with the earliest refill on top.
type tokenHeap[K comparable, T any] []token[K, T]

func (h tokenHeap[K, T]) Len() int           { return len(h) }
func (h tokenHeap[K, T]) Less(i, j int) bool { return h[i].refillAt.Before(h[j].refillAt) }
func (h tokenHeap[K, T]) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *tokenHeap[K, T]) Push(t any)        { *h = append(*h, t.(token[K, T])) }

func (h *tokenHeap[K, T]) Pop() any {
	*h = (*h)[:len(*h)-1]
	return nil
}
