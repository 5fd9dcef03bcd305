package failuretest_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestPoisonMessageIsIsolatedFromItsBatch(t *testing.T) {
	const batchSize, badValue = 25, 3
	for name, addSink := range map[string]func(*testEnv, stream.Stream[[]int]){
		"plain error": func(env *testEnv, batches stream.Stream[[]int]) {
			stages.AckSink(batches, func(ctx context.Context, batch []int) error {
				if slices.Contains(batch, badValue) {
					return errFailed
				}
				return env.saveBatch(ctx, batch)
			})
		},
		"Partial after Map": func(env *testEnv, batches stream.Stream[[]int]) {
			stages.AckSink(stages.Map(batches, cloneBatch), env.newPartialSink(badValue, errFailed))
		},
		"Partial after Via": func(env *testEnv, batches stream.Stream[[]int]) {
			stages.AckSink(stream.Via(batches, cloneBatches), env.newPartialSink(badValue, errFailed))
		},
	} {
		runSubtest(t, name, queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
			env.send(listRange(0, batchSize), 1)
			p := newPipeline()
			addSink(env, stages.Batch(env.addSource(p), batchSize, time.Second))
			env.runUntilEmpty(p, 10*time.Minute)
			is.Equal(env.listDead(), []int{badValue})
			is.Equal(env.listSaved(), listRangeWithout(batchSize, badValue))
		})
	}
}

func TestPermanentFailureOfOneChildDeadLettersOneMessage(t *testing.T) {
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		const batchSize, badValue = 100, 42
		env.send(listRange(0, batchSize), 1)
		p := newPipeline(env.newDeadLetter(3))
		children := stages.FlatMap(stages.Batch(env.addSource(p), batchSize, time.Second), emitMembers)
		stages.AckSink(children, env.newFailingSink(failValue(badValue, stream.Permanent(errFailed))))
		env.runUntilEmpty(p, 10*time.Minute)
		is.Equal(env.listDead(), []int{badValue})
		is.Equal(env.listSaved(), listRangeWithout(batchSize, badValue))
	})
}

func TestPoisonAtHeadOfGroupDeadLettersNoSuccessor(t *testing.T) {
	runInEnv(t, queueSetup{fifo: true, maxReceives: 5}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 30), 1)
		p := newPipeline()
		stages.AckSink(env.addSource(p), env.newFailingSink(failValue(0, errFailed)))
		env.runUntilEmpty(p, 10*time.Minute)
		is.Equal(env.listDead(), []int{0})
		is.Equal(env.listFirstSaves(), listRange(1, 30))
	})
}

// failFirstAttempts returns a function for one worker, which fails the first attempt at each value that isFlaky accepts.
func failFirstAttempts(isFlaky func(int) bool) func(int) error {
	isAttempted := map[int]bool{}
	return func(value int) error {
		if isAttempted[value] || !isFlaky(value) {
			return nil
		}
		isAttempted[value] = true
		return errFailed
	}
}

func TestFIFOMessageGetsItsOwnAttempts(t *testing.T) {
	runSubtest(t, "redrive policy", queueSetup{fifo: true, maxReceives: 3}, func(is *is.I, env *testEnv) {
		const groupCount = 10
		messageCount := groupCount * pickSize(20, 100)
		env.send(listRange(0, messageCount), groupCount)
		p := newPipeline()
		stages.AckSink(env.addSource(p), env.newFailingSink(failFirstAttempts(func(value int) bool { return value%3 == 0 })))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.countDead(), 0)
		is.Equal(env.countSaved(), messageCount)
	})
	runSubtest(t, "DeadLetter", queueSetup{fifo: true}, func(is *is.I, env *testEnv) {
		env.send(listRange(0, 10), 1)
		p, failOnce := newPipeline(env.newDeadLetter(5)), failFirstAttempts(func(int) bool { return true })
		stages.AckSink(env.addSource(p), env.newFailingSink(func(value int) error {
			if value == 0 {
				return errFailed
			}
			return failOnce(value)
		}))
		env.runUntilEmpty(p, time.Hour)
		is.Equal(env.listDead(), []int{0})
		is.Equal(env.listFirstSaves(), listRange(1, 10))
	})
}

func TestPipelineDeadLetterCoversAllUserCode(t *testing.T) {
	const threshold, badValue = 3, 1
	getPermanentError := failValue(badValue, stream.Permanent(errFailed))
	getKeyOrPanic := func(value int) bool {
		if value == badValue {
			panic(errFailed)
		}
		return true
	}
	for name, addStages := range map[string]func(*testEnv, *stream.Pipeline){
		"Done in Via": func(env *testEnv, p *stream.Pipeline) {
			stages.AckSink(stream.Via(env.addSource(p), newValueVia(getPermanentError)), env.saveValue)
		},
		"Done after ToChan": func(env *testEnv, p *stream.Pipeline) {
			items, save := stream.ToChan(env.addSource(p)), env.newFailingSink(getPermanentError)
			go func() {
				for it := range items {
					it.Done(save(it.Context(), it.Value))
				}
			}()
		},
		"panic in Filter": func(env *testEnv, p *stream.Pipeline) {
			stages.AckSink(stages.Filter(env.addSource(p), getKeyOrPanic), env.saveValue)
		},
		"panic in GroupBy": func(env *testEnv, p *stream.Pipeline) {
			stages.AckSink(ordering.GroupBy(env.addSource(p), getKeyOrPanic), env.saveValue)
		},
		"panic in BatchBy": func(env *testEnv, p *stream.Pipeline) {
			stages.AckSink(stages.BatchBy(env.addSource(p), getKeyOrPanic, 10, time.Second), env.saveBatch)
		},
		"handler that runs until MaxLease": func(env *testEnv, p *stream.Pipeline) {
			stages.AckSink(env.addSource(p, sqs.MaxLease(time.Minute)), func(ctx context.Context, value int) error {
				if value == badValue {
					<-ctx.Done()
					return ctx.Err()
				}
				return env.saveValue(ctx, value)
			}, stream.Workers(3))
		},
	} {
		runSubtest(t, name, queueSetup{}, func(is *is.I, env *testEnv) {
			env.send(listRange(0, 3), 1)
			p := newPipeline(env.newDeadLetter(threshold))
			addStages(env, p)
			env.start(p)
			env.waitUntilEmpty(10 * time.Minute)
			is.Equal(env.listDead(), []int{badValue})
			is.Equal(env.listSaved(), []int{0, 2})
			is.True(env.in.Stats().Received <= 2+threshold) // it was moved by the threshold
		})
	}
}

func TestEachMemberOfPartialIsClassifiedAlone(t *testing.T) {
	// The sink fails the head of the run permanently, and releases the second member.
	addRunSink := func(env *testEnv, p *stream.Pipeline) {
		env.send(listRange(0, 5), 1)
		stages.AckSink(sqs.SourceRuns(p, env.client, env.in.Name()), func(ctx context.Context, run []sqs.Message) error {
			values, _ := parseRun(ctx, run)
			if values[0] != 0 {
				return env.saveBatch(ctx, values)
			}
			errs := map[int]error{0: stream.Permanent(errFailed)}
			if len(run) > 1 {
				errs[1] = stream.ErrReleased
			}
			return stream.Partial(errs)
		})
	}
	runSubtest(t, "DeadLetter", queueSetup{fifo: true}, func(is *is.I, env *testEnv) {
		p := newPipeline(env.newDeadLetter(3))
		addRunSink(env, p)
		env.runUntilEmpty(p, 5*time.Minute)
		is.Equal(env.listDead(), []int{0})
		is.Equal(env.listFirstSaves(), listRange(1, 5))
	})
	runSubtest(t, "OnError", queueSetup{fifo: true}, func(is *is.I, env *testEnv) {
		var handled []error
		p := newPipeline(stages.OnError(func(_ context.Context, _ stream.Info, err error) error {
			handled = append(handled, err)
			return nil
		}))
		addRunSink(env, p)
		env.runUntilEmpty(p, 5*time.Minute)
		is.Equal(len(handled), 1)
		is.True(stream.IsPermanent(handled[0]) && !errors.Is(handled[0], stream.ErrReleased))
		is.Equal(env.listFirstSaves(), listRange(1, 5))
	})
}

func TestInvalidArgumentIsReportedBeforeFirstReceive(t *testing.T) {
	assertRejected := func(is *is.I, env *testEnv, p *stream.Pipeline, cause string) {
		is.Helper()
		env.send(listRange(0, 30), 1)
		err := env.runFor(p, time.Minute)
		is.Equal(env.in.Stats().Received, 0)
		is.True(err != nil && strings.Contains(err.Error(), cause)) // the error names the cause
	}
	for function, newInterceptor := range map[string]func() stream.Interceptor{
		"Retry":   func() stream.Interceptor { return stages.Retry(0, time.Second) },
		"Timeout": func() stream.Interceptor { return stages.Timeout(0) },
		"Breaker": func() stream.Interceptor { return stages.Breaker(0, time.Second) },
		"OnError": func() stream.Interceptor { return stages.OnError(nil) },
	} {
		runSubtest(t, function+" on a stage", queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
			p := newPipeline()
			stages.AckSink(env.addSource(p), env.saveValue, stream.Intercept(newInterceptor()))
			assertRejected(is, env, p, function)
		})
		runSubtest(t, function+" on the pipeline", queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
			p := newPipeline(newInterceptor())
			stages.AckSink(env.addSource(p), env.saveValue)
			assertRejected(is, env, p, function)
		})
	}
	runSubtest(t, "Bisect", queueSetup{maxReceives: 3}, func(is *is.I, env *testEnv) {
		p := newPipeline()
		stages.AckSink(stages.Batch(env.addSource(p), 10, time.Second), stages.Bisect[int](nil))
		assertRejected(is, env, p, "nil")
	})
}
