package stages_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestFilteredItemIsDone(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		stages.AckSink(stages.Filter(in, func(v int) bool { return v%2 == 1 }), newFailingSink(0, 1, 2, 3))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfdf")
	})
}

func TestSlowItemDelaysNoOtherWorker(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Map(h.AddSliceSource(100), func(ctx context.Context, v int) (int, error) {
			if v == 0 {
				return v, flowtest.Sleep(ctx, time.Hour)
			}
			return v, nil
		}, stream.Workers(2)))
		is.NoErr(h.Run())
		is.Equal(actual.All(), append(flowtest.Range(100)[1:], 0))
	})
}

func TestStageConcurrencyEqualsWorkerCount(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(h.AddSliceSource(600), newSlowSink(time.Second), stream.Workers(200))
		is.NoErr(h.Run())
		is.Equal(h.Elapsed(), 3*time.Second)
	})
}

func emitThreeChildren(_ context.Context, _ int, emit func(int) error) error {
	return errors.Join(emit(1), emit(2), emit(3))
}

func TestFlatMapInputIsSettledAfterLastChild(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(stages.FlatMap(in, emitThreeChildren), newSlowSink(time.Second))
		h.Start()
		flowtest.AdvanceTime(2999 * ms)
		is.Equal(b.GetOutcomeCodes(), "?")
		flowtest.AdvanceTime(ms)
		is.Equal(b.GetOutcomeCodes(), "d")
	})
}

func TestOneFailedChildFailsItsParent(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(stages.FlatMap(in, emitThreeChildren), newFailingSink(2))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "f")
	})
}

func TestEmitIsConcurrencySafeAndFailsAfterCallbackReturns(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		var retainedEmit func(int) error
		actual := flowtest.AddRecordingSink(h, stages.FlatMap(in, func(_ context.Context, _ int, emit func(int) error) error {
			var wg sync.WaitGroup
			for v := range 50 {
				wg.Go(func() { _ = emit(v) })
			}
			wg.Wait()
			retainedEmit = emit
			return nil
		}))
		is.NoErr(h.Run())
		is.Equal(slices.Sorted(slices.Values(actual.All())), flowtest.Range(50))
		is.Equal(b.GetOutcomeCodes(), "d")
		is.True(flowtest.ErrorContainsAll(retainedEmit(0), "after its callback"))
	})
}

func TestTeeIsDoneOnlyIfBothBranchesAre(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		left, right := stages.Tee(in)
		stages.AckSink(left, newFailingSink(1, 3))
		stages.AckSink(right, newFailingSink(2, 3))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfff")
	})
}

func TestRouteSendsEachItemToBranchOfItsKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		branches, rest := stages.Route(h.AddSliceSource(8), flowtest.ModuloKey(4), []int{0, 1})
		zero, one, others := flowtest.AddRecordingSink(h, branches[0]), flowtest.AddRecordingSink(h, branches[1]), flowtest.AddRecordingSink(h, rest)
		is.NoErr(h.Run())
		is.Equal([][]int{zero.All(), one.All(), others.All()}, [][]int{{0, 4}, {1, 5}, {2, 3, 6, 7}})
	})
}

func TestMergeWeightedDividesThroughputByWeight(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		addRepeatSource := func(v, n int) intStream { return stream.FromSlice(h.Pipeline, slices.Repeat([]int{v}, n)) }
		idle := make(chan int)
		var actual []int
		merged := stages.MergeWeighted([]intStream{addRepeatSource(0, 600), addRepeatSource(1, 600), stream.FromChan(h.Pipeline, idle, stream.BestEffort())}, []int{3, 1, 50})
		stages.AckSink(merged, func(ctx context.Context, v int) error {
			actual = append(actual, v)
			return flowtest.Sleep(ctx, 10*ms)
		})
		is.NoErr(h.Run())
		lowWeightCount := 0
		for _, v := range actual[100:500] {
			lowWeightCount += v
		}
		is.Equal(lowWeightCount, 100)
		is.Equal(len(actual), 1200)
	})
}

func TestTakeReleasesMessagesBeyondItsCount(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1000)
		b.Unbounded = true
		flowtest.AddRecordingSink(h, stages.Take(stages.Map(in, flowtest.Identity), 3))
		is.NoErr(h.Run())
		is.Equal(strings.TrimRight(b.GetOutcomeCodes(), "r-"), "ddd")
	})
}

func TestTakeStopsInfiniteSourceThroughAnyStage(t *testing.T) {
	for name, addStages := range map[string]func(intStream) intStream{
		"nothing":     func(in intStream) intStream { return in },
		"GroupBy":     func(in intStream) intStream { return ordering.GroupBy(in, constantKey) },
		"ordered Map": func(in intStream) intStream { return ordering.Map(in, flowtest.Identity, stream.Workers(4)) },
		"Throttle":    func(in intStream) intStream { return stages.Throttle(in, 1, time.Second) },
		"diamond":     func(in intStream) intStream { return stages.Merge(stages.Tee(in)) },
		"an infinite FlatMap": func(in intStream) intStream {
			return stages.FlatMap(in, func(_ context.Context, v int, emit func(int) error) (err error) {
				for err == nil {
					err = emit(v)
				}
				return err
			})
		},
		"a Via that creates items": func(in intStream) intStream {
			return stream.Via(in, func(ctx context.Context, _ <-chan stream.Item[int], out chan<- stream.Item[int]) error {
				for ctx.Err() == nil {
					out <- stream.Item[int]{}
				}
				return ctx.Err()
			})
		},
	} {
		for _, n := range []int{0, 5} {
			flowtest.RunSubtest(t, fmt.Sprint(name, "/", n), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				infinite := stream.FromSeq(h.Pipeline, func(yield func(int) bool) {
					for v := 0; yield(v); {
						v++
					}
				})
				actual := flowtest.AddRecordingSink(h, stages.Take(addStages(infinite), n))
				is.NoErr(h.Run())
				is.Equal(len(actual.All()), n)
			})
		}
	}
}

func TestTakeOnOneBranchOfRouteAcknowledgesNoSkippedMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(100)
		b.Unbounded = true
		branches, rest := stages.Route(in, flowtest.IdentityKey, []int{0})
		flowtest.AddRecordingSink(h, branches[0])
		flowtest.AddRecordingSink(h, stages.Take(rest, 2))
		is.NoErr(h.Run())
		is.Equal(strings.TrimRight(b.GetOutcomeCodes(), "r-"), "ddd")
	})
}

func TestTakeAfterMergeOfBothBranchesAcknowledgesNoPartlyProcessedMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(100)
		flowtest.AddRecordingSink(h, stages.Take(stages.Merge(stages.Tee(in)), 1))
		is.NoErr(h.Run())
		is.Equal(strings.Trim(b.GetOutcomeCodes(), "r-"), "")
	})
}

func TestTakeOnOneBranchOfTeeLeavesOutcomeToOtherBranch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(100)
		left, right := stages.Tee(in)
		sample := flowtest.AddRecordingSink(h, stages.Take(left, 2))
		stages.AckSink(right, func(_ context.Context, v int) error { return map[int]error{50: errInjected}[v] })
		is.NoErr(h.Run())
		is.Equal(sample.All(), []int{0, 1})
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 50)+"f"+strings.Repeat("d", 49))
	})
}

func TestDuplicateWaitsForOutcomeOfOriginal(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		var processed flowtest.SyncList[int]
		stages.AckSink(stages.Dedup(in, constantKey, 10, time.Hour), func(ctx context.Context, v int) error {
			processed.Add(v)
			return errors.Join(flowtest.Sleep(ctx, time.Second), newFailingSink(0)(ctx, v))
		}, stream.Workers(3))
		h.Start()
		flowtest.AdvanceTime(1500 * ms)
		is.Equal(b.GetOutcomeCodes(), "f??")
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "fdd")
		is.Equal(processed.All(), []int{0, 1}) // the first duplicate is processed because the original failed
	})
}

func TestDedupExpiresKeysByAge(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual := flowtest.AddRecordingSink(h, stages.Dedup(addTimedSource(h, 0, 999, 1000, 1500), constantKey, 10, time.Second))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{0, 2})
	})
}

func TestDedupEvictsOldestKeyAtCapacity(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		keys := []string{"a", "b", "a", "c", "b", "a"}
		actual := flowtest.AddRecordingSink(h, stages.Dedup(addTimedSource(h, 0, 1, 2, 3, 4, 5), func(v int) string { return keys[v] }, 2, time.Hour))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{0, 1, 3, 5})
	})
}

func TestUnhashableOrNaNKeyFailsItsItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		keys := []any{math.NaN(), []int{}, "valid"}
		flowtest.AddRecordingSink(h, stages.LimitBy(in, func(v int) any { return keys[v] }, 1))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "ffd")
	})
}
