package failuretest_test

import (
	"context"
	"io"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

// newAtomicSink returns a sink that fails a whole batch if it contains poisonValue, and otherwise saves it.
func (env *testEnv) newAtomicSink(poisonValue int) func(context.Context, []int) error {
	return func(ctx context.Context, batch []int) error {
		if slices.Contains(batch, poisonValue) {
			return errFailed
		}
		return env.saveBatch(ctx, batch)
	}
}

// submitAll submits the values in order, each on its own goroutine, and returns their results.
func submitAll[T any](ctx context.Context, submitter *stream.Submitter[T], values []T) []error {
	var callers sync.WaitGroup
	errs := make([]error, len(values))
	for i, value := range values {
		callers.Go(func() { errs[i] = submitter.Submit(ctx, value) })
		time.Sleep(time.Microsecond)
	}
	callers.Wait()
	return errs
}

func TestEarlierStageRunsOnceForEachDelivery(t *testing.T) {
	for name, addSink := range map[string]func(*testEnv, stream.Stream[int]){
		"outage": func(env *testEnv, in stream.Stream[int]) {
			stages.AckSink(in, env.newFailingSink(failUntil(time.Now().Add(time.Hour))))
		},
		"poison in a batch": func(env *testEnv, in stream.Stream[int]) {
			stages.AckSink(stages.Batch(in, 100, time.Second), env.newAtomicSink(7))
		},
	} {
		runSubtest(t, name, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
			env.sendUngrouped(listRange(0, 100))
			p, callCounts := newPipeline(), map[[2]int]int{}
			addSink(env, stages.Map(sqs.Source(p, env.client, env.in.Name()), func(_ context.Context, m sqs.Message) (int, error) {
				callCounts[[2]int{parseBody(m.Body), m.ReceiveCount}]++
				return parseBody(m.Body), nil
			}))
			env.runUntilEmpty(p, 2*time.Hour)
			is.True(env.countSaved() >= 99)
			for _, count := range callCounts {
				is.Equal(count, 1)
			}
		})
	}
}

func TestRepeatedTakeIsolatesPoisonOfItsLastBatch(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 100))
		for range 5 {
			p := newPipeline()
			stages.AckSink(stages.Batch(stages.Take(env.addSource(p), 100), 100, time.Second), env.newAtomicSink(7))
			is.NoErr(env.runFor(p, 10*time.Minute))
		}
		is.Equal(env.listSaved(), listRangeWithout(100, 7))
		is.Equal(env.listDead(), []int{7})
	})
}

func TestValueThatCanBeReadOnceSurvivesIsolation(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		readers, submitter := stream.FromSubmitter[io.Reader](p)
		values := stages.Map(readers, func(_ context.Context, r io.Reader) (int, error) {
			text, err := io.ReadAll(r)
			return len(text), err
		})
		stages.AckSink(stages.Batch(values, 2, time.Second), env.newAtomicSink(len("poison")))
		env.start(p)
		errs := submitAll(env.t.Context(), submitter, []io.Reader{strings.NewReader("valid"), strings.NewReader("poison")})
		is.Equal(errs, []error{nil, errFailed})
		is.Equal(env.listSaved(), []int{len("valid")})
	})
}

func TestSubmitDoesNotWaitLongForIsolationInOutage(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p, startTime := newPipeline(), time.Now()
		values, submitter := stream.FromSubmitter[int](p)
		stages.AckSink(stages.Batch(values, 100, time.Second), func(context.Context, []int) error {
			time.Sleep(5 * time.Second)
			return errFailed
		})
		env.start(p)
		is.Equal(submitAll(env.t.Context(), submitter, listRange(0, 100)), slices.Repeat([]error{errFailed}, 100))
		is.True(time.Since(startTime) < time.Minute)
	})
}

func TestIsolationKeepsOrderOfOtherKeys(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 60))
		p := newPipeline()
		var arrivals []int
		grouped := ordering.GroupBy(env.addSource(p), func(value int) int {
			arrivals = append(arrivals, value)
			return value % 3
		})
		stages.AckSink(stages.Batch(grouped, 10, time.Second), env.newAtomicSink(3))
		env.runUntilEmpty(p, time.Hour)
		hasOtherKey := func(value int) bool { return value%3 != 1 }
		is.Equal(slices.DeleteFunc(env.listFirstSaves(), hasOtherKey), slices.DeleteFunc(arrivals, hasOtherKey))
	})
}

func TestBatchWithLocalValueIsIsolated(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 9))
		p := newPipeline()
		stages.AckSink(stages.Batch(stages.Merge(env.addSource(p), stream.FromSlice(p, []int{9})), 10, time.Minute), env.newAtomicSink(3))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.listSaved(), listRangeWithout(10, 3))
	})
}

func TestSubmitsBehindFailedMemberOfRunAreProcessed(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		values, submitter := stream.FromSubmitter[int](p)
		stages.AckSink(ordering.GroupRuns(values, getConstantKey, 10), func(ctx context.Context, run []int) error {
			time.Sleep(time.Second)
			if index := slices.Index(run, 3); index >= 0 {
				is.NoErr(env.saveBatch(ctx, run[:index]))
				return stream.Partial(map[int]error{index: errFailed})
			}
			return env.saveBatch(ctx, run)
		})
		env.start(p)
		is.Equal(submitAll(env.t.Context(), submitter, listRange(0, 6)), []error{nil, nil, nil, errFailed, nil, nil})
		is.Equal(env.saved, listRangeWithout(6, 3))
	})
}

func TestUnbatchedValuesWithNaNHaveTheirOwnOutcomes(t *testing.T) {
	type reading struct {
		id    int
		value float64
	}
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 10))
		p, save := newPipeline(), env.newFailingSink(failValue(3, errFailed))
		readings := stages.Map(env.addSource(p), func(_ context.Context, id int) (reading, error) { return reading{id, math.NaN()}, nil })
		stages.AckSink(stages.Unbatch(stages.Batch(readings, 10, time.Second)), func(ctx context.Context, r reading) error { return save(ctx, r.id) })
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.saved, listRangeWithout(10, 3))
	})
}

func TestWrappedOnErrorCoversFailuresOutsideCallbacks(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		env.sendUngrouped([]int{0})
		discard := stages.OnError(func(context.Context, stream.Info, error) error { return nil })
		p := newPipeline(func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
			return discard(ctx, info, next)
		})
		go func(items <-chan stream.Item[sqs.Message]) {
			for item := range items {
				item.Done(errFailed)
			}
		}(stream.ToChan(sqs.Source(p, env.client, env.in.Name())))
		env.runUntilEmpty(p, 10*time.Second)
		is.Equal(env.in.Stats().Deleted, 1)
	})
}

func TestBatchThatCustomOperatorReplacesIsIsolatedBeforeIt(t *testing.T) {
	runInEnv(t, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		env.sendUngrouped(listRange(0, 10))
		p := newPipeline()
		stage, input := operator.NewStage(stages.Batch(env.addSource(p), 10, time.Second), operator.Spec{Kind: "AddHundred"})
		output := operator.AddOutput[[]int](stage)
		stage.Run(func() {
			for item := input.Next(); item != nil; item = input.Next() {
				for i := range item.Value {
					item.Value[i] += 100
				}
				output.Emit(*item)
			}
		})
		stages.AckSink(output.GetStream(), env.newAtomicSink(103))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.listSaved(), slices.Delete(listRange(100, 110), 3, 4))
	})
}
