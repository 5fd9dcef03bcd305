package stream_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// A callback triggers the shutdown, so it races with all other goroutines.
func TestConcurrentShutdownSettlesEveryMessage(t *testing.T) {
	for i := range 1000 {
		flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			graph := &testGraph{Harness: h, source: sourceCases[i%2], operator: operatorCases[i%len(operatorCases)], sink: sinkCases[i/2%2], workers: 1 + i%5}
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			fatal := i%3 == 0
			graph.sinkCallback = func(_ context.Context, v int) error {
				if v == i%failingValue && fatal {
					return stream.Fatal(flowtest.ErrInjected)
				}
				if v == i%failingValue {
					cancel()
				}
				return nil
			}
			graph.build()
			err := graph.Pipeline.Run(ctx)
			is.True(fatal && errors.Is(err, flowtest.ErrInjected) || !fatal && err == nil)
			is.Equal(len(graph.broker.ListSettlementErrors()), 0)
			graph.assertInvariants(is)
		})
	}
}

// This test runs in real time, so goroutines interleave as in production. A lost wake-up deadlocks it.
func TestNoWakeUpIsLost(t *testing.T) {
	const n = 5000
	groupByKey := func(in intStream) intStream { return ordering.GroupBy(in, flowtest.ModuloKey(3), stream.Parking(2)) }
	for name, graph := range map[string]func(intStream) intStream{
		"workers": func(in intStream) intStream {
			return stages.Map(stages.Map(in, flowtest.Identity, stream.Workers(8)), flowtest.Identity, stream.Workers(3))
		},
		"ordered": func(in intStream) intStream { return ordering.Map(in, flowtest.Identity, stream.Workers(8)) },
		"single key": func(in intStream) intStream {
			return stages.Map(ordering.GroupBy(in, flowtest.ModuloKey(1)), flowtest.Identity, stream.Workers(4))
		},
		"batch": func(in intStream) intStream {
			return flattenBatches(stages.Batch(stages.Map(groupByKey(in), flowtest.Identity, stream.Workers(4)), 100, 0))
		},
		"batches": func(in intStream) intStream {
			return flattenBatches(stages.Batch(flattenBatches(stages.BatchBy(groupByKey(groupByKey(in)), flowtest.ModuloKey(2), 100, 0)), 100, 0))
		},
		"runs": func(in intStream) intStream {
			return flattenBatches(stages.Batch(flattenBatches(ordering.GroupRuns(in, flowtest.ModuloKey(3), 4)), 100, 0))
		},
		"diamond": func(in intStream) intStream {
			a, b := stages.Tee(groupByKey(in))
			return flattenBatches(stages.Batch(stages.Merge(a, stages.Filter(b, func(int) bool { return false })), 100, 0))
		},
		"Via": func(in intStream) intStream {
			return flattenBatches(stages.Batch(stream.Via(groupByKey(in), func(_ context.Context, in inputChannel, out outputChannel) error {
				for it := range in {
					out <- it
				}
				return nil
			}), 100, 0))
		},
	} {
		for _, sourceKind := range []string{"slice", "broker", "FIFO"} {
			t.Run(name+"/"+sourceKind, func(t *testing.T) {
				is, h := is.New(t), flowtest.NewHarness(t)
				var in intStream
				if sourceKind == "slice" {
					in = h.AddSliceSource(n)
				} else {
					var b *flowtest.Broker
					if b, in = h.AddBroker(n); sourceKind == "FIFO" {
						b.Group = getGroupID
					}
				}
				actual := flowtest.AddRecordingSink(h, graph(in), stream.Workers(2))
				is.NoErr(h.Run())
				is.True(slices.Equal(slices.Sorted(slices.Values(actual.All())), flowtest.Range(n)))
			})
		}
	}
}

func TestPauseSetRateAndSnapshotAreSafeDuringRun(t *testing.T) {
	is, h := is.New(t), flowtest.NewHarness(t)
	_, in := h.AddBroker(3000)
	throttled := stages.Throttle(stages.Merge(in, h.AddSliceSource(3000)), 1e9, time.Second)
	actual := flowtest.AddRecordingSink(h, ordering.GroupBy(throttled, flowtest.ModuloKey(7)))
	h.Start()
	for h.Pipeline.Snapshot().State != stream.Stopped {
		throttled.Pause()
		is.NoErr(stages.SetRate(throttled, 1e9, time.Second))
		throttled.Resume()
		runtime.Gosched()
	}
	is.NoErr(h.Wait())
	is.Equal(len(actual.All()), 6000)
}
