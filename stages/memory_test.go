package stages_test

import (
	"runtime"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// measureLiveHeap returns the allocated heap bytes after a garbage collection.
func measureLiveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestMemoryDoesNotGrowWithDistinctKeys(t *testing.T) {
	keys := 1_000_000
	if testing.Short() || raceDetector {
		keys = 60_000
	}
	for name, addStages := range map[string]func(intStream){
		"GroupBy": func(in intStream) { stages.AckSink(ordering.GroupBy(in, flowtest.IdentityKey), flowtest.NoopSink) },
		"GroupRuns": func(in intStream) {
			stages.AckSink(ordering.GroupRuns(in, flowtest.IdentityKey, 10), flowtest.NoopSink)
		},
		"LimitBy": func(in intStream) { stages.AckSink(stages.LimitBy(in, flowtest.IdentityKey, 2), flowtest.NoopSink) },
		"Dedup": func(in intStream) {
			stages.AckSink(stages.Dedup(in, flowtest.IdentityKey, 1000, time.Hour), flowtest.NoopSink)
		},
		"BatchBy": func(in intStream) {
			stages.AckSink(stages.BatchBy(in, flowtest.IdentityKey, 10, time.Hour), flowtest.NoopSink)
		},
		"ThrottleBy": func(in intStream) {
			stages.AckSink(stages.ThrottleBy(in, flowtest.IdentityKey, 1, time.Second), flowtest.NoopSink)
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			var initialHeap, finalHeap int64
			addStages(stream.FromSeq(h.Pipeline, func(yield func(int) bool) {
				for v := 1; v <= keys && yield(v); v++ {
					if v%5000 == 0 {
						flowtest.AdvanceTime(time.Second)
					}
					if v == keys/3 {
						flowtest.AdvanceTime(0)
						initialHeap = measureLiveHeap()
					}
				}
				finalHeap = measureLiveHeap()
			}))
			is.NoErr(h.Run())
			// A leak costs at least 8 bytes per key. The bound allows 2 bytes per key and 1 MiB for buffer growth.
			is.True(finalHeap-initialHeap < int64(keys)*2+1<<20)
		})
	}
}

func TestThrottleByStopsReadingAtMaxKeys(t *testing.T) {
	if testing.Short() || raceDetector {
		t.Skip("250,000 keys are too slow with -short or -race")
	}
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(stages.ThrottleBy(h.AddSliceSource(260_000), flowtest.IdentityKey, 1, time.Hour), flowtest.NoopSink)
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.Equal(h.GetStageSnapshot("ThrottleBy").Out, uint64(250_000))
		is.NoErr(h.Wait())
		is.Equal(h.GetStageSnapshot("AckSink").In, uint64(260_000))
	})
}

func TestLocalChainAllocatesNothingPerItem(t *testing.T) {
	is := is.New(t)
	const items = 200_000
	numbers := flowtest.Range(items)
	allocations := testing.AllocsPerRun(1, func() {
		p := stream.New()
		mapped := stages.Map(stream.FromSlice(p, numbers), flowtest.Identity)
		stages.AckSink(stages.Merge(stages.Tee(stages.Filter(mapped, func(v int) bool { return v%2 == 0 }))), flowtest.NoopSink)
		is.NoErr(p.Run(t.Context()))
	})
	is.True(allocations < items/200) // the graph and its buffers
}
