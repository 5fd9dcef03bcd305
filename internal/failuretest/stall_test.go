package failuretest_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// runForEachWait runs test for a Batch without a timer, and for one whose timer is too long to hide a stall.
func runForEachWait(t *testing.T, setup queueSetup, test func(is *is.I, env *testEnv, wait time.Duration)) {
	for _, wait := range []time.Duration{0, time.Minute} {
		runSubtest(t, fmt.Sprint("wait=", wait), setup, func(is *is.I, env *testEnv) { test(is, env, wait) })
	}
}

func TestBatchOfFIFOSourceMergedWithIdleFuncDoesNotStall(t *testing.T) {
	runForEachWait(t, queueSetup{fifo: true}, func(is *is.I, env *testEnv, wait time.Duration) {
		env.send(listRange(0, 100), 1)
		p := newPipeline()
		idle := stream.FromFunc(p, func(ctx context.Context, _ func(int) error) error {
			<-ctx.Done()
			return nil
		})
		stages.AckSink(stages.Batch(stages.Merge(env.addSource(p), idle), 10, wait), env.saveBatch)
		env.start(p)
		env.waitUntilEmpty(20 * time.Second)
		is.Equal(env.in.Stats().Deleted, 100)
		is.Equal(env.listFirstSaves(), listRange(0, 100))
	})
}

// One worker of the FlatMap holds the semaphore while it waits in emit for a key that the batch blocks. The other waits
// for the semaphore in user code, and so appears to be busy.
func TestBatchAfterFlatMapThatHoldsSemaphoreDoesNotStall(t *testing.T) {
	runForEachWait(t, queueSetup{}, func(is *is.I, env *testEnv, wait time.Duration) {
		const childCount = 3
		env.send(listRange(0, 100), 1)
		p, semaphore := newPipeline(), make(chan struct{}, 1)
		children := stages.FlatMap(env.addSource(p), func(ctx context.Context, value int, emit func(int) error) error {
			semaphore <- struct{}{}
			defer func() { <-semaphore }()
			return emitMembers(ctx, slices.Repeat([]int{value}, childCount), emit)
		}, stream.Workers(2))
		stages.AckSink(stages.Batch(ordering.GroupBy(children, getConstantKey), 10, wait), env.saveBatch)
		env.start(p)
		env.waitUntilEmpty(20 * time.Second)
		is.True(env.in.Stats().Deleted >= 99) // the last child blocks nothing, so its batch may wait for its timer
		env.waitUntilEmpty(wait)
		is.Equal(env.in.Stats().Deleted, 100)
	})
}

func TestBatchAfterFinishedTakeFlushes(t *testing.T) {
	runForEachWait(t, queueSetup{}, func(is *is.I, env *testEnv, wait time.Duration) {
		env.send(listRange(0, 20), 1)
		p := newPipeline()
		sample, all := stages.Tee(env.addSource(p))
		stages.AckSink(all, func(context.Context, int) error { return nil })
		stages.AckSink(stages.Batch(ordering.GroupBy(stages.Take(sample, 5), getConstantKey), 10, wait), env.saveBatch)
		env.start(p)
		time.Sleep(5 * time.Second)
		is.Equal(env.countSaved(), 5)
	})
}

func TestItemContextIsCanceledIfFirstReadAfterLeaseEnded(t *testing.T) {
	for name, addReader := range map[string]func(*testEnv, stream.Stream[int], func(<-chan stream.Item[int])){
		"ToChan": func(_ *testEnv, in stream.Stream[int], read func(<-chan stream.Item[int])) {
			go read(stream.ToChan(in))
		},
		"Via": func(env *testEnv, in stream.Stream[int], read func(<-chan stream.Item[int])) {
			stages.AckSink(stream.Via(in, func(_ context.Context, items <-chan stream.Item[int], _ chan<- stream.Item[int]) error {
				read(items)
				return nil
			}), env.saveValue)
		},
	} {
		runSubtest(t, name, queueSetup{}, func(is *is.I, env *testEnv) {
			env.send([]int{0}, 1)
			p, causes := newPipeline(), make(chan error, 100)
			addReader(env, env.addSource(p, sqs.MaxLease(2*time.Second)), func(items <-chan stream.Item[int]) {
				for it := range items {
					time.Sleep(5 * time.Second)
					causes <- context.Cause(it.Context())
					it.Done(errFailed)
				}
			})
			env.start(p)
			time.Sleep(6 * time.Second)
			is.Equal(len(causes), 1)
			is.True(errors.Is(<-causes, sqs.ErrLeaseLost))
		})
	}
}
