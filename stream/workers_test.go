package stream_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// addSlowSink adds the sink "work", with up to eight workers, which takes a second for each of 100 values. It returns the number of
// callbacks in progress.
func addSlowSink(h *flowtest.Harness) (runningCount *atomic.Int32) {
	runningCount = new(atomic.Int32)
	stages.AckSink(h.AddSliceSource(100), func(ctx context.Context, _ int) error {
		runningCount.Add(1)
		defer runningCount.Add(-1)
		return flowtest.Sleep(ctx, time.Second)
	}, stream.Name("work"), stream.Workers(8))
	return runningCount
}

func TestLowerWorkerLimitAppliesAfterCallbacksInProgress(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		runningCount := addSlowSink(h)
		h.Start()
		flowtest.AdvanceTime(500 * time.Millisecond)
		is.NoErr(h.Pipeline.SetWorkers("work", 2))
		flowtest.AdvanceTime(0)
		is.Equal(runningCount.Load(), int32(8))
		flowtest.AdvanceTime(time.Second)
		is.Equal(runningCount.Load(), int32(2))
		is.Equal(h.GetStageSnapshot("work").WorkerLimit, 2)
		is.Equal(h.GetStageSnapshot("work").Workers, 8)
		is.NoErr(h.Wait())
		is.Equal(h.Elapsed(), (1+92/2)*time.Second)
	})
}

func TestWorkerLimitAppliesBeforeRunAndRisesImmediately(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		runningCount := addSlowSink(h)
		is.NoErr(h.Pipeline.SetWorkers("work", 1))
		h.Start()
		flowtest.AdvanceTime(1500 * time.Millisecond)
		is.Equal(runningCount.Load(), int32(1))
		is.NoErr(h.Pipeline.SetWorkers("work", 5))
		flowtest.AdvanceTime(0)
		is.Equal(runningCount.Load(), int32(5))
		is.NoErr(h.Wait())
		is.NoErr(h.Pipeline.SetWorkers("work", 8)) // after Run it starts no goroutine
	})
}

func TestChangingWorkerLimitRepeatedlyLosesNoItem(t *testing.T) {
	for _, operator := range operatorCases {
		if !slices.Contains([]string{"Map", "OrderedMap", "FlatMap", "MapBatch"}, operator.name) {
			continue
		}
		flowtest.RunSubtest(t, operator.name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(500)
			got := flowtest.AddRecordingSink(h, operator.build(in, stream.Workers(8), func(ctx context.Context, v int) error {
				return flowtest.Sleep(ctx, time.Duration(v%4)*time.Millisecond)
			}))
			h.Start()
			for i := 0; h.Pipeline.Snapshot().State != stream.Stopped; i++ {
				is.True(h.Elapsed() < time.Second) // one worker would have finished
				is.NoErr(h.Pipeline.SetWorkers(operator.name, 1+i*5%8))
				time.Sleep(time.Millisecond)
			}
			is.NoErr(h.Wait())
			is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 500))
			is.True(operator.name != "OrderedMap" || slices.IsSorted(got.All()))
		})
	}
}

func TestSetWorkersRejectsInvalidArguments(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		addSlowSink(h)
		is.True(flowtest.ErrorContainsAll(h.Pipeline.SetWorkers("missing", 1), `"missing"`, "stream.Name"))
		is.True(flowtest.ErrorContainsAll(h.Pipeline.SetWorkers("work", 0), "work", "limit is 0", "1 to 8"))
		is.True(flowtest.ErrorContainsAll(h.Pipeline.SetWorkers("work", 9), "work", "limit is 9", "stream.Workers"))
		is.True(flowtest.ErrorContainsAll(h.Pipeline.SetWorkers("FromSlice", 2), "FromSlice", "limit is 2"))
		is.Equal(h.GetStageSnapshot("work").WorkerLimit, 8)
	})
}
