package engine_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
)

// delayPattern makes an edge's capacity rise and fall. Its longest delay lets idle workers exit.
type delayPattern []time.Duration

func drawDelayPattern(rt *rapid.T, label string) delayPattern {
	delays := []time.Duration{0, 0, 0, 0, time.Microsecond, 10 * time.Millisecond, time.Minute}
	return rapid.SliceOfN(rapid.SampledFrom(delays), 1, 5).Draw(rt, label)
}

// sleepFor applies each delay to runLength consecutive values.
func (p delayPattern) sleepFor(value, runLength int) { time.Sleep(p[value/runLength%len(p)]) }

// addWriters adds a source with writerCount goroutines, which each write itemCount consecutive values.
func addWriters(p *engine.Pipeline, writerCount, itemCount int, delays delayPattern) *engine.Edge[int] {
	stage := engine.NewStage(p, "source", nil, true)
	source, output := engine.NewLocalSource[int](stage, true)
	output.HasConcurrentWriters = writerCount > 1
	stage.OnStart(func() {
		for writer := range writerCount {
			stage.Activity.Go(func() {
				for i := range itemCount {
					delays.sleepFor(i, 50)
					output.Put(ack.Item[int]{Value: writer*itemCount + i, Handle: &source.Handle})
				}
			}, nil)
		}
	})
	return output
}

func addReader(input *engine.Edge[int], kind string, workerCount int) *engine.Reader[int] {
	stage := engine.NewStage(input.GetWriter().Pipeline, kind, nil, true)
	stage.Workers.Max = workerCount
	return engine.NewReader(stage, engine.AddInput(stage, input.GetStream()), false)
}

func startConsumers(reader *engine.Reader[int], consume func(int)) {
	engine.StartWorkers(reader, func(reader *engine.Reader[int]) {
		for item := reader.Next(); item != nil; item = reader.Next() {
			consume(item.Value)
		}
	}, nil)
}

// newLimitChanger returns a function that sets the stage's worker limit at some values.
func newLimitChanger(rt *rapid.T, workerCount int) func(stage *engine.Stage, value int) {
	limits := rapid.SliceOfN(rapid.IntRange(1, workerCount), 0, 8).Draw(rt, "limits")
	return func(stage *engine.Stage, value int) {
		if len(limits) > 0 && value%37 == 0 {
			if err := stage.Workers.SetLimit(limits[value/37%len(limits)]); err != nil {
				panic(err)
			}
		}
	}
}

func TestEdgeDeliversEachItemOnceAndInItsWritersOrder(t *testing.T) {
	flowtest.Seed(t)
	rapid.Check(t, func(rt *rapid.T) {
		var (
			writerCount, workerCount = rapid.IntRange(1, 3).Draw(rt, "writers"), rapid.IntRange(1, 4).Draw(rt, "workers")
			itemCount, fixedCapacity = rapid.IntRange(0, 600).Draw(rt, "items"), rapid.IntRange(0, 5).Draw(rt, "capacity")
			writeDelays, readDelays  = drawDelayPattern(rt, "writeDelays"), drawDelayPattern(rt, "readDelays")
			totalCount               = writerCount * itemCount
			haltValue                = rapid.IntRange(0, 3*totalCount).Draw(rt, "haltValue")
			changeLimit              = newLimitChanger(rt, workerCount)
			received                 flowtest.SyncList[int]
			releasedCount            int
			runErr                   error
		)
		synctest.Test(t, func(t *testing.T) {
			p := engine.NewPipeline([]engine.Option{engine.DrainTimeoutSetting.NewOption(time.Hour)})
			reader := addReader(addWriters(p, writerCount, itemCount, writeDelays), "sink", workerCount)
			if fixedCapacity > 0 {
				reader.SetCapacity(fixedCapacity)
			}
			startConsumers(reader, func(value int) {
				if received.Add(value); value == haltValue {
					p.Halt(flowtest.ErrInjected)
				}
				changeLimit(reader.GetStage(), value)
				readDelays.sleepFor(value, 70)
			})
			runErr = p.Run(t.Context())
			time.Sleep(24 * time.Hour) // the writers ignore a halt
			releasedCount = int(reader.GetStage().Metrics.Released.Load())
		})

		is, values := is.New(rt), received.All()
		is.Equal(runErr != nil, haltValue < totalCount)
		is.Equal(len(values)+releasedCount, totalCount) // each item is read or released
		is.True(releasedCount == 0 || haltValue < totalCount)
		is.Equal(len(slices.Compact(slices.Sorted(slices.Values(values)))), len(values)) // none is read twice
		for writer := 0; writer < writerCount && workerCount == 1; writer++ {
			is.True(slices.IsSorted(slices.DeleteFunc(slices.Clone(values), func(value int) bool { return value/itemCount != writer })))
		}
	})
}

func TestSlowReaderFindsOneItemWaiting(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		stages.AckSink(h.AddSliceSource(1000), func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, time.Second) })
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.New(t).Equal(h.GetStageSnapshot("AckSink").Waiting, 1)
	})
}
