package simtest_test

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/stream"
)

func (c *consumer) newManualAckStage(kind string) *stage {
	s := c.newStage(kind, nil)
	s.manualAck = true
	return s
}

// processItems calls process for every item on the stage's workers, and passes each result to finish.
func processItems[T any](s *stage, items <-chan stream.Item[T], process func(context.Context, T) error, finish func(stream.Item[T], error)) {
	var workers sync.WaitGroup
	for range s.workers {
		workers.Go(func() {
			for it := range items {
				finish(it, process(it.Context(), it.Value))
			}
		})
	}
	workers.Wait()
}

func (c *consumer) addVia(in branch) branch {
	switch {
	case c.mayAbandonLeases() && c.graphRandom.oneIn(3):
		return c.addLeakingVia(in)
	case c.graphRandom.oneIn(3):
		c.describe("ViaPairs")
		return addFlatten(c, in, stream.Via(in.Stream, c.joinPairs), identity)
	}
	s := c.newManualAckStage("Via")
	return in.withStage(addCarryingVia(s, in.Stream, s.processPart, identity), s.wrapCheck)
}

// addCarryingVia adds a Via that calls process for each value, and then emits the result of transform.
func addCarryingVia[T any](s *stage, in stream.Stream[T], process func(context.Context, T) error, transform func(T) T) stream.Stream[T] {
	return stream.Via(in, func(_ context.Context, in <-chan stream.Item[T], out chan<- stream.Item[T]) error {
		processItems(s, in, process, func(it stream.Item[T], err error) {
			if err != nil {
				it.Done(err)
				return
			}
			carried := stream.Carry(it, transform(it.Value))
			it.Done(nil) // must be ignored after Carry
			out <- carried
		})
		return nil
	})
}

// addLeakingVia leaks one item, and may return before its input ends.
func (c *consumer) addLeakingVia(in branch) branch {
	leakedID, last := c.graphRandom.IntN(c.Messages), c.graphRandom.IntN(2*c.Messages)
	c.describe("Via(leaks %d, returns after %d)", leakedID, last)
	c.leaks, c.mayReleaseFinal, c.endsUnobserved = true, true, true
	return in.withStream(stream.Via(in.Stream, func(_ context.Context, in <-chan stream.Item[part], out chan<- stream.Item[part]) error {
		for it := range in {
			if it.Value.id != leakedID {
				out <- it
			}
			if it.Value.id == last {
				break
			}
		}
		return nil
	}))
}

// joinPairs joins each item with the next one, if that arrives within 5 ms.
func (c *consumer) joinPairs(_ context.Context, in <-chan stream.Item[part], out chan<- stream.Item[[]part]) error {
	for first := range in {
		items := []stream.Item[part]{first}
		select {
		case second, ok := <-in:
			if ok {
				items = append(items, second)
				if first.Value.message != second.Value.message {
					c.withLock(func() { first.Value.wasJoined, second.Value.wasJoined = true, true })
				}
			}
		case <-time.After(5 * time.Millisecond):
		}
		out <- stream.Join(items, mapSlice(items, func(it stream.Item[part]) part { return it.Value }))
	}
	return nil
}

func (c *consumer) addChannelSink(in branch) {
	s, items := c.newManualAckStage("ToChan"), stream.ToChan(in.Stream)
	*in.isComplete = s.wrapCheck(alwaysComplete)
	c.backgroundTasks = append(c.backgroundTasks, func(context.Context) {
		processItems(s, items, s.processPart, func(it stream.Item[part], err error) {
			it.Done(err)
			it.Done(nil) // a second call must be ignored
		})
	})
}
