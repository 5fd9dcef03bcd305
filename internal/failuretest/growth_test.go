package failuretest_test

import (
	"context"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// readMemStats returns the memory statistics after a garbage collection.
func readMemStats() (stats runtime.MemStats) {
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return stats
}

// Allocated bytes stand for CPU time here, because they do not depend on the machine's load.
func TestCostOfChildOfBatchIsIndependentOfBatchSize(t *testing.T) {
	flowtest.SkipIfShort(t)
	messageCount := pickSize(500, 5000)
	for name, addStages := range map[string]func(*testEnv, *stream.Pipeline, int){
		"MessageFrom": func(env *testEnv, p *stream.Pipeline, batchSize int) {
			children := stages.FlatMap(stages.Batch(env.addSource(p), batchSize, 5*time.Second), emitMembers)
			stages.AckSink(children, func(ctx context.Context, _ int) error {
				sqs.MessageFrom(ctx)
				return nil
			})
		},
		"failure": func(env *testEnv, p *stream.Pipeline, batchSize int) {
			hasFailed := make([]bool, messageCount)
			children := stages.FlatMap(stages.Batch(env.addSource(p), batchSize, 5*time.Second), emitMembers)
			stages.AckSink(children, func(_ context.Context, value int) error {
				if hasFailed[value] {
					return nil
				}
				hasFailed[value] = true
				return errFailed
			})
		},
		"FIFO Sink": func(env *testEnv, p *stream.Pipeline, batchSize int) {
			env.addBatchRelay(p, batchSize, env.server.CreateQueue("out.fifo", sqstest.QueueConfig{}))
		},
	} {
		measureBytesPerMessage := func(t *testing.T, batchSize int) (byteCount int) {
			runInEnv(t, queueSetup{}, func(_ *is.I, env *testEnv) {
				env.send(listRange(0, messageCount), messageCount)
				p := newPipeline()
				addStages(env, p, batchSize)
				before := readMemStats().TotalAlloc
				env.runUntilEmpty(p, 10*time.Minute)
				byteCount = int(readMemStats().TotalAlloc-before) / messageCount
			})
			return byteCount
		}
		t.Run(name, func(t *testing.T) {
			small, large := measureBytesPerMessage(t, 50), measureBytesPerMessage(t, messageCount)
			if large > small*3/2 {
				t.Errorf("a message allocates %d bytes in a batch of %d, and %d in a batch of 50", large, messageCount, small)
			}
		})
	}
}

func TestHeapIsBoundedWhileFlatMapEmitsIntoVia(t *testing.T) {
	flowtest.SkipIfShort(t)
	const maxGrowth = 2 << 20
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		env.send([]int{0}, 1)
		p, rowCount := newPipeline(), pickSize(100_000, 1_000_000)
		var initialHeap, finalHeap uint64
		rows := stages.FlatMap(env.addSource(p), func(_ context.Context, _ int, emit func(int) error) error {
			for row := range rowCount {
				if row == rowCount/10 { // the edges have reached their size
					initialHeap = readMemStats().HeapAlloc
				}
				if err := emit(row); err != nil {
					return err
				}
			}
			finalHeap = readMemStats().HeapAlloc
			return nil
		})
		stages.AckSink(stream.Via(rows, newValueVia(func(int) error { return nil })), func(context.Context, int) error { return nil })
		env.runUntilEmpty(p, time.Minute)
		is.True(finalHeap > 0) // every row was emitted
		if finalHeap > initialHeap+maxGrowth {
			env.t.Errorf("the heap grew by %d KiB over %d rows", (finalHeap-initialHeap)>>10, rowCount)
		}
	})
}

func TestGoroutinesExitWhenIdleAfterBurst(t *testing.T) {
	const maxGrowth = 10
	runInEnv(t, queueSetup{}, func(is *is.I, env *testEnv) {
		out, workerCount := env.server.CreateQueue("out", sqstest.QueueConfig{}), pickSize(200, 2000)
		p := newPipeline()
		sqs.Sink(stages.Map(env.addSource(p), func(_ context.Context, value int) (sqs.Outgoing, error) {
			time.Sleep(time.Second)
			return sqs.Outgoing{Body: strconv.Itoa(value)}, nil
		}, stream.Workers(workerCount)), env.client, out.Name())
		countWhenIdle := func(idleTime time.Duration) int {
			time.Sleep(idleTime)
			synctest.Wait()
			return runtime.NumGoroutine()
		}
		env.start(p)
		before := countWhenIdle(time.Minute)

		env.send(listRange(0, 3*workerCount), 1)
		is.True(env.waitUntilEmpty(time.Minute))
		if after := countWhenIdle(time.Hour); after > before+maxGrowth {
			env.t.Errorf("%d goroutines ran before the burst, and %d an hour after it", before, after)
		}
	})
}

func TestSuspendedPartsAreBounded(t *testing.T) {
	flowtest.SkipIfShort(t)
	runInEnv(t, queueSetup{maxReceives: 5}, func(is *is.I, env *testEnv) {
		const messageCount, partCount, bound = 30, 1000, 10_000
		env.sendUngrouped(listRange(0, messageCount))
		p := newPipeline()
		parts := stages.FlatMap(env.addSource(p), func(_ context.Context, value int, emit func(int) error) (err error) {
			for i := 0; i < partCount && err == nil; i++ {
				err = emit(value*partCount + i)
			}
			return err
		})
		stages.AckSink(parts, env.newFailingSink(failUntil(time.Now().Add(time.Minute))))
		env.start(p)
		time.Sleep(30 * time.Second)
		stageSnapshots := p.HealthSnapshot().Stages
		is.True(stageSnapshots[len(stageSnapshots)-1].Suspended < 2*bound)
		is.True(env.waitUntilEmpty(time.Hour))
		is.Equal(env.countDead(), 0)
	})
}
