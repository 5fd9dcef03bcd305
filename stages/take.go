package stages

import (
	"sync/atomic"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// Take emits the first n items, and then stops the stages and sources that feed nothing else.
//
// What they had already read and Take did not pass on is released: messages return to their queue, and the values of a local
// source are dropped without an error. On one branch of a [Tee], the other branch goes on and alone decides the later items'
// outcomes. On one branch of a [Route], a broker stops at the first further message for that branch, which no stage could process.
//
// Take counts items, not messages, and does not wait for their outcomes. A message that passes it again after a redelivery counts again.
// A broker receives no more messages than Take may still need, so those that are suspended delay its end.
func Take[T any](in stream.Stream[T], n int, opts ...stream.Option) stream.Stream[T] {
	var remaining atomic.Int64
	remaining.Store(int64(n))
	stage, input := operator.NewStage(in, operator.Spec{Kind: "Take", Options: opts, CountRemaining: func() int { return int(remaining.Load()) }})
	stage.AddBuildErrors(argument.RequireNonNegative("count", n))
	stage.Describe("count", n)
	output, isFromBroker := operator.AddOutput[T](stage), stage.GetProperties().FromBroker
	countSettled := func(stream.Status) { remaining.Add(-1) }
	stage.Run(func() {
		for range n {
			item := input.Next()
			if item == nil {
				return
			}
			if isFromBroker {
				item.Handle = operator.Watch(item.Handle, false, countSettled)
			}
			output.Emit(*item)
		}
		stage.CancelUpstream()
		for input.Next() != nil { // a canceled input releases the items that it has buffered
		}
	})
	return output.GetStream()
}
