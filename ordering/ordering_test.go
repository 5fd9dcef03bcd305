package ordering_test

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const ms = time.Millisecond

// sleepWithJitter sleeps for 0 to 12 ms, depending on v, and returns v.
func sleepWithJitter(ctx context.Context, v int) (int, error) {
	return v, flowtest.Sleep(ctx, time.Duration(v*7919%13)*ms)
}

// isSortedPerKey reports whether the values of each key are strictly increasing.
func isSortedPerKey(values []int, key func(int) int) bool {
	last := map[int]int{}
	for _, v := range values {
		if before, seen := last[key(v)]; seen && before >= v {
			return false
		}
		last[key(v)] = v
	}
	return true
}

func TestMapPreservesOrderWithConcurrentCallbacks(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, ordering.Map(h.AddSliceSource(1000), sleepWithJitter, stream.Workers(20)))
		is.NoErr(h.Run())
		is.Equal(actual.All(), flowtest.Range(1000))
		is.True(h.Elapsed() < 400*ms) // sequential processing takes 6 s
	})
}

func TestMapSkipsItemsThatFailOrPanic(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		actual := flowtest.AddRecordingSink(h, ordering.Map(in, func(ctx context.Context, v int) (int, error) {
			switch v {
			case 0:
				return 0, flowtest.ErrInjected
			case 2:
				panic("injected panic")
			case 4:
				runtime.Goexit()
			}
			return sleepWithJitter(ctx, v)
		}, stream.Workers(3)))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{1, 3, 5})
		is.Equal(b.GetOutcomeCodes(), "fdfdfd")
	})
}

func TestMapBoundsItemsStartedAfterSlowItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(1000)
		var started atomic.Int32
		actual := flowtest.AddRecordingSink(h, ordering.Map(in, func(ctx context.Context, v int) (int, error) {
			if started.Add(1); v == 0 {
				return v, flowtest.Sleep(ctx, time.Hour)
			}
			return v, nil
		}, stream.Workers(4)))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.Equal(started.Load(), int32(16+3)) // the reorder buffer's capacity, plus one item for each other worker
		is.NoErr(h.Wait())
		is.Equal(actual.All(), flowtest.Range(1000))
	})
}

func TestGroupByPreservesKeyOrderThroughParallelStages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		keyed := ordering.GroupBy(h.AddSliceSource(1000), flowtest.ModuloKey(10))
		actual := flowtest.AddRecordingSink(h, stages.Map(stages.Map(keyed, sleepWithJitter, stream.Workers(16)), sleepWithJitter, stream.Workers(16)), stream.Workers(4))
		is.NoErr(h.Run())
		is.Equal(len(actual.All()), 1000)
		is.True(isSortedPerKey(actual.All(), flowtest.ModuloKey(10)))
		is.True(h.Elapsed() < 2*time.Second) // sequential processing takes 12 s
	})
}

func TestNestedGroupByPreservesKeyOrder(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		keyed := ordering.GroupBy(ordering.GroupBy(h.AddSliceSource(300), flowtest.ModuloKey(7)), flowtest.ModuloKey(3))
		actual := flowtest.AddRecordingSink(h, stages.Map(keyed, sleepWithJitter, stream.Workers(8)))
		is.NoErr(h.Run())
		is.Equal(len(actual.All()), 300)
		is.True(isSortedPerKey(actual.All(), flowtest.ModuloKey(7)))
	})
}

func TestGroupByDoesNotDeadlockOnFlatMapSiblings(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		children := stages.FlatMap(in, func(_ context.Context, _ int, emit func(int) error) error {
			return errors.Join(emit(0), emit(1), emit(2))
		})
		actual := flowtest.AddRecordingSink(h, ordering.GroupBy(children, flowtest.ModuloKey(1)))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{0, 1, 2})
		is.Equal(b.GetOutcomeCodes(), "d")
	})
}

func failValueOne(_ context.Context, v int) error {
	if v == 1 {
		return flowtest.ErrInjected
	}
	return nil
}

func TestKeyContinuesAfterFailureOfRedeliverableMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		stages.AckSink(ordering.GroupBy(in, flowtest.ModuloKey(1)), failValueOne)
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfdd")
	})
}

func TestFatalFailureStartsNoSuccessor(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var processed flowtest.SyncList[int]
		stages.AckSink(ordering.GroupBy(h.AddSliceSource(50), flowtest.ModuloKey(1)), func(ctx context.Context, v int) error {
			processed.Add(v)
			return failValueOne(ctx, v)
		}, stream.Workers(4))
		is.True(errors.Is(h.Run(), flowtest.ErrInjected))
		is.Equal(processed.All(), []int{0, 1})
	})
}

func TestDrainReleasesQueuedMessages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		stages.AckSink(ordering.GroupBy(in, flowtest.ModuloKey(2)), func(ctx context.Context, _ int) error {
			return flowtest.Sleep(ctx, time.Second)
		}, stream.Workers(4))
		h.Start()
		flowtest.AdvanceTime(ms)
		h.Drain()
		flowtest.AdvanceTime(ms)
		is.Equal(b.GetOutcomeCodes(), "??rrrr")
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "ddrrrr")
	})
}

func TestBlockedKeyDelaysNoOtherKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		const n, blocked = 100_000, 5
		key := func(v int) int {
			if v < blocked || v >= n {
				return -1 // this key recurs at the end, after its state was removed
			}
			return v
		}
		var otherKeyCount atomic.Int32
		var order flowtest.SyncList[int]
		in := stream.FromSeq(h.Pipeline, func(yield func(int) bool) {
			for v := 0; v < n+blocked && yield(v); v++ {
				if v == n-1 {
					time.Sleep(2 * time.Hour)
				}
			}
		})
		before := runtime.NumGoroutine()
		stages.AckSink(ordering.GroupBy(in, key), func(_ context.Context, v int) error {
			if v == 0 {
				time.Sleep(time.Hour)
			}
			if key(v) < 0 {
				order.Add(v)
			} else {
				otherKeyCount.Add(1)
			}
			return nil
		}, stream.Workers(8))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.Equal(otherKeyCount.Load(), int32(n-blocked))
		is.True(runtime.NumGoroutine()-before < 20)
		is.NoErr(h.Wait())
		is.Equal(order.All(), []int{0, 1, 2, 3, 4, n, n + 1, n + 2, n + 3, n + 4})
	})
}

func TestRunContainsItemsOfOneKeyInOrder(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var runs flowtest.SyncList[[]int]
		stages.AckSink(ordering.GroupRuns(h.AddSliceSource(51), flowtest.ModuloKey(3), 5), func(ctx context.Context, run []int) error {
			runs.Add(run)
			return flowtest.Sleep(ctx, ms)
		}, stream.Workers(4))
		is.NoErr(h.Run())
		for _, run := range runs.All() {
			is.True(len(run) <= 5 && !slices.ContainsFunc(run, func(v int) bool { return v%3 != run[0]%3 }))
		}
		all := slices.Concat(runs.All()...)
		is.Equal(len(all), 51)
		is.True(isSortedPerKey(all, flowtest.ModuloKey(3)))
		is.True(len(runs.All()) <= 15) // runs form while a key is busy
	})
}

func TestGroupByAfterReorderingStageIsRejected(t *testing.T) {
	type intStream = stream.Stream[int]
	addParallelMap := func(in intStream) intStream {
		return stages.Map(in, flowtest.Identity, stream.Workers(2), stream.Name("parallel-map"))
	}
	addGroupBy := func(in intStream, opts ...stream.Option) intStream {
		return ordering.GroupBy(in, flowtest.IdentityKey, opts...)
	}
	for name, c := range map[string]struct {
		rejected bool
		build    func(*flowtest.Harness) intStream
	}{
		"after a parallel stage": {true, func(h *flowtest.Harness) intStream { return addGroupBy(addParallelMap(h.AddSliceSource(3))) }},
		"indirectly after a parallel stage": {true, func(h *flowtest.Harness) intStream {
			return addGroupBy(ordering.Map(addParallelMap(h.AddSliceSource(3)), flowtest.Identity))
		}},
		"after a merge with a parallel stage": {true, func(h *flowtest.Harness) intStream {
			return addGroupBy(stages.Merge(addParallelMap(h.AddSliceSource(3)), h.AddSliceSource(3)))
		}},
		"with AnyOrder": {false, func(h *flowtest.Harness) intStream {
			return addGroupBy(addParallelMap(h.AddSliceSource(3)), ordering.AnyOrder())
		}},
		"with an earlier GroupBy": {false, func(h *flowtest.Harness) intStream {
			return addGroupBy(addParallelMap(addGroupBy(h.AddSliceSource(3))))
		}},
		"after an ordered Map": {false, func(h *flowtest.Harness) intStream {
			return addGroupBy(ordering.Map(h.AddSliceSource(3), flowtest.Identity, stream.Workers(2)))
		}},
		"with a Source": {true, func(h *flowtest.Harness) intStream {
			_, in := h.AddBroker(3)
			return addGroupBy(addParallelMap(in))
		}},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			flowtest.AddRecordingSink(h, c.build(h))
			err := h.Run()
			is.Equal(err != nil, c.rejected)
			is.Equal(flowtest.ErrorContainsAll(err, "GroupBy", "parallel-map", "AnyOrder"), c.rejected)
		})
	}
}
