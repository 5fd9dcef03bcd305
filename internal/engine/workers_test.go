package engine_test

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestBusyWorkersFollowTheLimit(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		limits := rapid.SliceOfN(rapid.IntRange(1, 8), 1, 10).Draw(rt, "limits")
		var busyCounts []int
		synctest.Test(t, func(t *testing.T) {
			var busyCount atomic.Int64
			p := engine.NewPipeline(nil)
			reader := addReader(addWriters(p, 1, 200, delayPattern{0}), "sink", 8)
			startConsumers(reader, func(int) {
				busyCount.Add(1)
				time.Sleep(time.Second)
				busyCount.Add(-1)
			})
			var controller sync.WaitGroup
			controller.Go(func() {
				time.Sleep(time.Millisecond)
				for _, limit := range limits {
					is.New(t).NoErr(reader.GetStage().Workers.SetLimit(limit))
					flowtest.AdvanceTime(1001 * time.Millisecond) // surplus workers finish their items
					busyCounts = append(busyCounts, int(busyCount.Load()))
				}
			})
			is.New(t).NoErr(p.Run(t.Context()))
			controller.Wait()
		})
		is.New(rt).Equal(busyCounts, limits)
	})
}

func TestIdleWorkersExitAndStartAgain(t *testing.T) {
	const workerCount = 20
	synctest.Test(t, func(t *testing.T) {
		is, p, values := is.New(t), stream.New(), make(chan int)
		var runningCount atomic.Int64
		stage := engine.NewStage((*engine.Facade)(p).GetPipeline(), "sink", nil, true)
		stage.Workers.Max = workerCount
		reader := engine.NewReader(stage, engine.AddInput(stage, engine.Stream[int](stream.FromChan(p, values))), false)
		engine.StartWorkers(reader, func(reader *engine.Reader[int]) {
			runningCount.Add(1)
			defer runningCount.Add(-1)
			for reader.Next() != nil {
				time.Sleep(time.Second)
			}
		}, nil)
		go func() {
			defer close(values)
			for range 2 {
				for value := range workerCount {
					values <- value
				}
				flowtest.AdvanceTime(2 * time.Second)
				is.Equal(runningCount.Load(), int64(workerCount))
				for value := range 30 { // a light load, which needs one worker and a spare one
					values <- value
					flowtest.AdvanceTime(1100 * time.Millisecond)
				}
				is.Equal(runningCount.Load(), int64(2))
				flowtest.AdvanceTime(time.Minute)
				is.Equal(runningCount.Load(), int64(1))
			}
		}()
		is.NoErr(p.Run(t.Context()))
	})
}

// Some inputs have no result, and some crash their worker.
func TestOrderedWorkersEmitResultsInInputOrder(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		var (
			workerCount, itemCount = rapid.IntRange(1, 5).Draw(rt, "workers"), rapid.IntRange(0, 1000).Draw(rt, "items")
			dropInterval           = rapid.IntRange(2, 300).Draw(rt, "dropInterval")
			runLength              = rapid.IntRange(1, 100).Draw(rt, "runLength")
			writeDelays            = drawDelayPattern(rt, "writeDelays")
			jobDelays, readDelays  = drawDelayPattern(rt, "jobDelays"), drawDelayPattern(rt, "readDelays")
			haltValue              = rapid.IntRange(0, 3*itemCount).Draw(rt, "haltValue")
			changeLimit            = newLimitChanger(rt, workerCount)
			received               flowtest.SyncList[int]
			droppedCount           atomic.Int64
			releasedCount          int
		)
		isDropped := func(value int) bool { return value%dropInterval == 1 }
		synctest.Test(t, func(t *testing.T) {
			p := engine.NewPipeline([]engine.Option{engine.DrainTimeoutSetting.NewOption(time.Hour)})
			reader := addReader(addWriters(p, 1, itemCount, writeDelays), "map", workerCount)
			output := engine.AddOutput[int](reader.GetStage())
			engine.StartOrderedWorkers(reader, output, func(item *ack.Item[int]) (int, bool) {
				if item.Value == haltValue {
					p.Halt(flowtest.ErrInjected)
				}
				changeLimit(reader.GetStage(), item.Value)
				if jobDelays.sleepFor(item.Value, runLength); !isDropped(item.Value) {
					return item.Value, true
				}
				if item.Value%2 == 0 {
					runtime.Goexit()
				}
				droppedCount.Add(1)
				return 0, false
			}, func(*ack.Item[int], error) { droppedCount.Add(1) })
			sink := addReader(output, "sink", 1)
			startConsumers(sink, func(value int) {
				received.Add(value)
				readDelays.sleepFor(value, 70)
			})
			is.New(t).Equal(p.Run(t.Context()) != nil, haltValue < itemCount)
			time.Sleep(24 * time.Hour) // the writer ignores a halt
			releasedCount = int(reader.GetStage().Metrics.Released.Load() + sink.GetStage().Metrics.Released.Load())
		})

		is, values, expected := is.New(rt), received.All(), slices.DeleteFunc(flowtest.Range(itemCount), isDropped)
		is.Equal(len(values)+int(droppedCount.Load())+releasedCount, itemCount)
		is.True(slices.Equal(values, expected[:len(values)])) // even a halt leaves no gap
		is.True(len(values) == len(expected) || haltValue < itemCount)
	})
}

// The test runs in real time, where trivial items make all workers but one back off. The last items can only finish together.
func TestAllWorkersResumeAfterTrivialItems(t *testing.T) {
	const workerCount, itemCount = 8, 100_000
	for name, addMap := range map[string]func(stream.Stream[int], func(context.Context, int) (int, error), ...stream.Option) stream.Stream[int]{
		"unordered": stages.Map[int, int], "ordered": ordering.Map[int, int],
	} {
		t.Run(name, func(t *testing.T) {
			var barrier sync.WaitGroup
			barrier.Add(workerCount)
			values, err := stream.Collect(t.Context(), addMap(stream.FromSlice(stream.New(), flowtest.Range(itemCount)), func(_ context.Context, value int) (int, error) {
				if value >= itemCount-workerCount {
					barrier.Done()
					barrier.Wait()
				}
				return value, nil
			}, stream.Workers(workerCount)))
			is := is.New(t)
			is.NoErr(err)
			is.True(name == "unordered" || slices.IsSorted(values))
			is.True(slices.Equal(slices.Sorted(slices.Values(values)), flowtest.Range(itemCount)))
		})
	}
}
