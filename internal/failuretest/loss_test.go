package failuretest_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestDiscardingOneMemberDeletesNoOther(t *testing.T) {
	const batchSize, badValue = 25, 3
	addBatch := func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
		return stages.Batch(env.addSource(p), batchSize, time.Second)
	}
	builders := map[string]struct {
		setup      queueSetup
		isJoined   bool // the library cannot split the batch, so the other members may remain on the queue
		addBatches func(*testEnv, *stream.Pipeline) stream.Stream[[]int]
	}{
		"Batch": {addBatches: addBatch},
		"BatchBy": {addBatches: func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
			return stages.BatchBy(env.addSource(p), getConstantKey, batchSize, time.Second)
		}},
		"Batch and Map": {addBatches: func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
			return stages.Map(addBatch(env, p), cloneBatch)
		}},
		"Batch and Via": {addBatches: func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
			return stream.Via(addBatch(env, p), cloneBatches)
		}},
		"SourceRuns": {setup: queueSetup{fifo: true}, addBatches: func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
			return stages.Map(sqs.SourceRuns(p, env.client, env.in.Name()), parseRun)
		}},
		"Join": {isJoined: true, addBatches: func(env *testEnv, p *stream.Pipeline) stream.Stream[[]int] {
			return stream.Via(env.addSource(p), joinEachMinute)
		}},
	}
	discardAll := stages.OnError(func(context.Context, stream.Info, error) error { return nil })
	keepAll := stages.OnError(func(_ context.Context, _ stream.Info, err error) error { return err })
	decisions := map[string]struct {
		err  error
		opts []stream.Option
	}{
		"OnError":                {errFailed, []stream.Option{stream.Intercept(discardAll)}},
		"Discard":                {stream.Discard(errFailed), nil},
		"Discard inside OnError": {stream.Discard(errFailed), []stream.Option{stream.Intercept(keepAll)}},
	}
	for builderName, builder := range builders {
		for decisionName, decision := range decisions {
			runSubtest(t, builderName+"/"+decisionName, builder.setup, func(is *is.I, env *testEnv) {
				env.send(listRange(0, batchSize), 1)
				p := newPipeline()
				checked := stages.Map(builder.addBatches(env, p), func(_ context.Context, batch []int) ([]int, error) {
					if i := slices.Index(batch, badValue); i >= 0 {
						return nil, stream.Partial(map[int]error{i: decision.err})
					}
					return batch, nil
				}, decision.opts...)
				stages.AckSink(checked, env.saveBatch)
				env.start(p)
				isEmpty := env.waitUntilEmpty(3 * time.Minute)

				is.Equal(len(slices.DeleteFunc(env.listDeletedUnsaved(), func(value int) bool { return value == badValue })), 0) // no other member is lost
				if !builder.isJoined {
					is.True(isEmpty)
					is.Equal(env.listSaved(), listRangeWithout(batchSize, badValue))
				}
			})
		}
	}
}

func TestDedupPassesDeadLettersThatAreMovedBack(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		var isFixed atomic.Bool
		p := newPipeline(env.newDeadLetter(3))
		unique := stages.Dedup(env.addSource(p), func(value int) int { return value }, 1000, time.Hour)
		stages.AckSink(unique, env.newFailingSink(func(int) error {
			if isFixed.Load() {
				return nil
			}
			return stream.Permanent(errFailed)
		}))
		env.send(listRange(0, 20), 1)
		env.start(p)
		is.True(env.waitUntilEmpty(time.Minute))
		is.Equal(env.listDead(), listRange(0, 20))

		isFixed.Store(true)
		env.send(env.listDead(), 1)
		is.True(env.waitUntilEmpty(time.Minute))
		is.Equal(env.listSaved(), listRange(0, 20))
	})
}

func TestForwardStoresEqualBodiesInQueueWithContentDeduplication(t *testing.T) {
	for name, addSink := range map[string]func(*is.I, *testEnv, stream.Stream[sqs.Outgoing]){
		"Sink": func(_ *is.I, env *testEnv, in stream.Stream[sqs.Outgoing]) { sqs.Sink(in, env.client, "out.fifo") },
		"Producer": func(is *is.I, env *testEnv, in stream.Stream[sqs.Outgoing]) {
			producer, err := sqs.NewProducer(env.client, "out.fifo")
			is.NoErr(err)
			stages.AckSink(in, func(ctx context.Context, message sqs.Outgoing) error {
				_, err := producer.Send(ctx, message)
				return err
			})
		},
	} {
		runSubtest(t, name, queueSetup{}, func(is *is.I, env *testEnv) {
			out := env.server.CreateQueue("out.fifo", sqstest.QueueConfig{ContentDeduplication: true})
			env.send(slices.Repeat([]int{7}, 10), 1)
			p := newPipeline()
			addSink(is, env, stages.Map(sqs.Source(p, env.client, env.in.Name()), func(_ context.Context, m sqs.Message) (sqs.Outgoing, error) {
				return m.Forward(), nil
			}))
			env.runUntilEmpty(p, time.Minute)
			is.Equal(out.Stats().Sent, 10)
		})
	}
}

func TestSinkThatSortsItsBatchDoesNotLoseFailedMember(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		env.send([]int{3, 2, 1}, 1)
		p, saveAllBut3 := newPipeline(), env.newPartialSink(3, errFailed)
		stages.AckSink(stages.Batch(env.addSource(p), 3, time.Second), func(ctx context.Context, batch []int) error {
			slices.Sort(batch)
			return saveAllBut3(ctx, batch)
		})
		is.NoErr(env.runFor(p, 2*time.Minute))
		is.Equal(len(env.listDeletedUnsaved()), 0)
		is.Equal(env.listSaved(), []int{1, 2})
	})
}

func TestTakeOnOneBranchOfTeeDoesNotEndTheOther(t *testing.T) {
	addSinks := func(env *testEnv, in stream.Stream[int]) (takenCount *atomic.Int64) {
		takenCount = new(atomic.Int64)
		sample, all := stages.Tee(in)
		stages.AckSink(stages.Take(sample, 5), func(context.Context, int) error { takenCount.Add(1); return nil })
		stages.AckSink(all, env.saveValue)
		return takenCount
	}
	runSubtest(t, "slice", queueSetup{}, func(is *is.I, env *testEnv) {
		p, valueCount := newPipeline(), pickSize(10_000, 100_000)
		takenCount := addSinks(env, stream.FromSlice(p, listRange(0, valueCount)))
		is.NoErr(env.runFor(p, time.Minute))
		is.Equal(env.countSaved(), valueCount)
		is.Equal(takenCount.Load(), int64(5))
	})
	runSubtest(t, "queue", queueSetup{}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 200), 1)
		p := newPipeline()
		takenCount := addSinks(env, env.addSource(p))
		env.runUntilEmpty(p, time.Minute)
		is.Equal(env.countSaved(), 200)
		is.Equal(env.in.Stats().Received, 200)
		is.Equal(takenCount.Load(), int64(5))
	})
}

func TestFailureOfLocalValueSavesEveryEarlierValue(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		badValue := pickSize(5_500, 50_500)
		values := make(chan int, 2*badValue)
		for value := range cap(values) {
			values <- value
		}
		close(values)
		p, getError := newPipeline(), failValue(badValue, errFailed)
		mapped := stages.Map(stream.FromChan(p, values), func(_ context.Context, value int) (int, error) { return value, getError(value) })
		stages.AckSink(stages.Batch(mapped, 1000, time.Second), func(ctx context.Context, batch []int) error {
			time.Sleep(10 * time.Millisecond)
			return env.saveBatch(ctx, batch)
		})

		err := env.runFor(p, time.Minute)
		is.True(errors.Is(err, errFailed))
		is.Equal(env.countSaved(), badValue)
		is.True(slices.Equal(env.listFirstSaves(), listRange(0, badValue))) // no later value is saved
		if unprocessedCount := cap(values) - len(values) - badValue - 1; unprocessedCount > 0 {
			count := regexp.MustCompile(fmt.Sprintf(`\b(%d|%d)\b`, unprocessedCount, unprocessedCount+1))
			is.True(count.MatchString(err.Error())) // the error counts the unprocessed values, with or without the failed one
		}
	})
}
