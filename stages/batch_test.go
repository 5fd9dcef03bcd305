package stages_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestBatchFlushesWhenFullOrAfterMaxWait(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Batch(addTimedSource(h, 0, 10, 20, 50, 140, 400), 3, 100*ms))
		is.NoErr(h.Run())
		is.Equal(actual.All(), [][]int{{0, 1, 2}, {3, 4}, {5}})
		is.Equal(actual.Times.All(), toDurations(20, 150, 500))
	})
}

func TestBatchWithoutTimerWaitsForEndOfLocalSource(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Batch(addTimedSource(h, 0, 10), 3, 0))
		is.NoErr(h.Run())
		is.Equal(actual.Times.All(), []time.Duration{time.Hour + 10*ms})
	})
}

func TestBatchThatBlocksNoItemWaitsForTimer(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		b.Unbounded = true
		actual := flowtest.AddRecordingSink(h, stages.Batch(ordering.GroupBy(in, flowtest.IdentityKey), 10, time.Minute))
		h.Start()
		flowtest.AdvanceTime(time.Hour)
		is.Equal(actual.Times.All(), []time.Duration{time.Minute})
	})
}

func TestBatchWithoutTimerFlushesWhenBrokerIsIdle(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		b.Unbounded = true
		actual := flowtest.AddRecordingSink(h, stages.Batch(in, 10, 0))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(slices.Concat(actual.All()...), flowtest.Range(3))
	})
}

func TestBatchFillsAcrossResponsesWhileBrokerHasBacklog(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(2000)
		actual := flowtest.AddRecordingSink(h, stages.Batch(in, 100, 0))
		is.NoErr(h.Run())
		is.Equal(len(actual.All()), 20) // 200 if each response were flushed separately
	})
}

func TestBatchFillsUnderBackpressure(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(640)
		var sizes []int
		stages.AckSink(stages.Map(stages.Batch(in, 64, 0), flowtest.Identity), func(_ context.Context, batch []int) error {
			sizes = append(sizes, len(batch))
			time.Sleep(time.Second)
			return nil
		})
		is.NoErr(h.Run())
		is.Equal(sizes, slices.Repeat([]int{64}, 10))
	})
}

func TestExpiredBatchFillsUntilDownstreamIsReady(t *testing.T) {
	for _, workers := range []int{1, 2} {
		flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			ch, sizes := make(chan int), make(chan int, 10)
			stages.AckSink(stages.Batch(stream.FromChan(h.Pipeline, ch), 100, time.Second), func(_ context.Context, batch []int) error {
				sizes <- len(batch)
				time.Sleep(time.Minute)
				return nil
			}, stream.Workers(workers))
			h.Start()
			for v := range workers + 5 {
				ch <- v
				time.Sleep(2 * time.Second)
			}
			for range workers {
				is.Equal(<-sizes, 1)
			}
			is.Equal(<-sizes, 5)
			is.Equal(h.Elapsed(), time.Second+time.Minute) // when the first worker became idle
			close(ch)
			is.NoErr(h.Wait())
		})
	}
}

func TestHotKeyDoesNotDelayExpiredBatchOfAnotherKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var saveTime time.Duration
		batches := stages.BatchBy(h.AddSliceSource(1000), func(v int) bool { return v == 0 }, 10, time.Second)
		stages.AckSink(batches, func(_ context.Context, batch []int) error {
			if batch[0] == 0 {
				saveTime = h.Elapsed()
			}
			time.Sleep(time.Second)
			return nil
		})
		is.NoErr(h.Run())
		is.True(saveTime >= time.Second && saveTime < 50*time.Second) // the busy key's batches take 100 s
	})
}

func TestBatchFlushesEarlyWhenItBlocksKey(t *testing.T) {
	groupByKey := func(in intStream) intStream { return ordering.GroupBy(in, flowtest.ModuloKey(3), stream.Parking(5)) }
	graphs := map[string]func(intStream) intStream{
		"GroupBy":        groupByKey,
		"LimitBy":        func(in intStream) intStream { return stages.LimitBy(in, flowtest.ModuloKey(3), 2) },
		"nested GroupBy": func(in intStream) intStream { return ordering.GroupBy(groupByKey(in), flowtest.ModuloKey(2)) },
		"parallel Map":   func(in intStream) intStream { return stages.Map(groupByKey(in), flowtest.Identity, stream.Workers(4)) },
		"ordered Map": func(in intStream) intStream {
			return ordering.Map(groupByKey(in), flowtest.Identity, stream.Workers(4))
		},
		"diamond": func(in intStream) intStream { return stages.Merge(stages.Tee(groupByKey(in))) },
		"GroupBy in a diamond": func(in intStream) intStream {
			a, b := stages.Tee(in)
			return stages.Merge(groupByKey(a), b)
		},
		"Via": func(in intStream) intStream {
			return stream.Via(groupByKey(in), func(_ context.Context, in <-chan stream.Item[int], out chan<- stream.Item[int]) error {
				for it := range in {
					out <- it
				}
				return nil
			})
		},
		"another batch": func(in intStream) intStream {
			return stages.Map(stages.Batch(groupByKey(in), 100, time.Hour), func(_ context.Context, b []int) (int, error) { return b[0], nil })
		},
	}
	for name, graph := range graphs {
		for _, wait := range []time.Duration{0, time.Hour} {
			flowtest.RunSubtest(t, fmt.Sprint(name, "/local/", wait), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				flowtest.AddRecordingSink(h, stages.Batch(graph(h.AddSliceSource(60)), 1000, wait))
				is.NoErr(h.Run())
				is.Equal(h.Elapsed(), time.Duration(0))
			})
			flowtest.RunSubtest(t, fmt.Sprint(name, "/broker/", wait), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				b, in := h.AddBroker(60)
				flowtest.AddRecordingSink(h, stages.Batch(graph(in), 1000, wait))
				is.NoErr(h.Run())
				is.Equal(h.Elapsed(), time.Duration(0))
				is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 60))
			})
		}
	}
}

func TestBatchAfterGroupByWaitsForUpstreamCallbacks(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		keyed := ordering.GroupBy(h.AddSliceSource(12), flowtest.ModuloKey(4))
		processed := stages.Map(keyed, func(ctx context.Context, v int) (int, error) {
			return v, flowtest.Sleep(ctx, time.Duration(1+v%4)*ms)
		}, stream.Workers(4))
		actual := flowtest.AddRecordingSink(h, stages.Batch(processed, 100, time.Hour))
		is.NoErr(h.Run())
		is.Equal(actual.All(), [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}, {8, 9, 10, 11}})
	})
}

func TestBatchFlushesEarlyWhenItBlocksFIFOGroup(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(20)
		b.Group, b.Unbounded = func(v int) string { return strconv.Itoa(v % 2) }, true
		flowtest.AddRecordingSink(h, stages.Batch(in, 100, time.Hour))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 18)+"??") // the last two block no successor
	})
}

func TestBatchFlushesEarlyAtSourceInFlightLimit(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(12_000)
		b.MaxResponseSize = 1000
		actual := flowtest.AddRecordingSink(h, stages.Batch(in, 1_000_000, time.Hour))
		is.NoErr(h.Run())
		is.Equal(len(actual.All()[0]), 10_000)
		is.Equal(h.Elapsed(), time.Duration(0))
	})
}

func TestDrainFlushesPartialBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		b.Unbounded = true
		flowtest.AddRecordingSink(h, stages.Batch(in, 10, time.Hour))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "ddd")
		is.Equal(h.Elapsed(), time.Second)
	})
}

func TestBatchBySeparatesKeysAndFlushesRemainders(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.BatchBy(h.AddSliceSource(51), flowtest.ModuloKey(3), 5, 100*ms))
		is.NoErr(h.Run())
		sizes := map[int][]int{}
		for _, batch := range actual.All() {
			is.True(!slices.ContainsFunc(batch, func(v int) bool { return v%3 != batch[0]%3 }))
			sizes[batch[0]%3] = append(sizes[batch[0]%3], len(batch))
		}
		is.Equal(sizes, map[int][]int{0: {5, 5, 5, 2}, 1: {5, 5, 5, 2}, 2: {5, 5, 5, 2}})
	})
}

func TestBatchByStartsTimerAtFirstItemOfEachKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.BatchBy(addTimedSource(h, 0, 30, 60), flowtest.ModuloKey(2), 5, 100*ms))
		is.NoErr(h.Run())
		is.Equal(actual.All(), [][]int{{0, 2}, {1}})
		is.Equal(actual.Times.All(), toDurations(100, 130))
	})
}

func TestWeightedBatchExceedsLimitOnlyForSingleItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.BatchWeighted(stream.FromSlice(h.Pipeline, []int{4, 5, 2, 99, 9, 0, -3, math.MaxInt}), flowtest.IdentityKey, 10, 0))
		is.NoErr(h.Run())
		is.Equal(actual.All(), [][]int{{4, 5}, {2}, {99}, {9, 0}, {-3}, {math.MaxInt}})
	})
}

func TestAlignedBatchesFlushAtIntervalBoundaries(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Batch(addTimedSource(h, 70, 99, 100, 350), 10, 100*ms, stages.Aligned()))
		is.NoErr(h.Run())
		is.Equal(actual.All(), [][]int{{0, 1}, {2}, {3}})
		is.Equal(actual.Times.All(), toDurations(100, 200, 400))
	})
}

func TestAlignedBatchesAreNotMergedDuringDrain(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		slow := stages.Throttle(addTimedSource(h, 980, 980), 1, 40*ms)
		actual := flowtest.AddRecordingSink(h, stages.Batch(slow, 10, time.Second, stages.Aligned()))
		h.Start()
		flowtest.AdvanceTime(990 * ms)
		is.True(errors.Is(h.Stop(), context.Canceled))
		is.Equal(actual.All(), [][]int{{0}, {1}})
		flowtest.AdvanceTime(2 * time.Hour)
	})
}
