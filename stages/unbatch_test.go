package stages_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestUnbatchGivesEachMemberItsOwnContextAndOutcome(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		var origins flowtest.SyncList[[]int]
		stages.AckSink(stages.Unbatch(stages.Batch(in, 4, time.Second)), func(ctx context.Context, v int) error {
			origins.Add(stream.Origins[int](ctx))
			return newFailingSink(2)(ctx, v)
		})
		is.NoErr(h.Run())
		is.Equal(origins.All(), [][]int{{0}, {1}, {2}, {3}})
		is.Equal(b.GetOutcomeCodes(), "ddfd")
	})
}

func TestMembersOfBatchRunInParallelAfterUnbatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(4)
		stages.AckSink(stages.Unbatch(stages.Batch(in, 4, time.Second)), newSlowSink(time.Second), stream.Workers(4))
		is.NoErr(h.Run())
		is.Equal(h.Elapsed(), time.Second)
	})
}

func TestUnbatchRestoresMembersOfNestedBatches(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		nested := stages.Batch(stages.Batch(in, 2, time.Second), 3, time.Second)
		var origins flowtest.SyncList[[]int]
		stages.AckSink(stages.Unbatch(stages.Unbatch(nested)), func(ctx context.Context, v int) error {
			origins.Add(stream.Origins[int](ctx))
			return newFailingSink(3)(ctx, v)
		})
		is.NoErr(h.Run())
		is.Equal(origins.All(), [][]int{{0}, {1}, {2}, {3}, {4}, {5}})
		is.Equal(b.GetOutcomeCodes(), "dddfdd")
	})
}

func TestUnbatchEmitsMembersOfRunOneAtATime(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		var startTimes flowtest.SyncList[time.Duration]
		got := flowtest.AddRecordingSink(h, stages.Map(stages.Unbatch(runs), func(ctx context.Context, v int) (int, error) {
			startTimes.Add(h.Elapsed())
			return v, flowtest.Sleep(ctx, time.Duration(6-v)*100*ms)
		}, stream.Workers(5)))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(h.Stop())
		is.Equal(got.All(), []int{1, 2, 3, 4, 5})
		is.Equal(startTimes.All(), toDurations(20, 520, 920, 1220, 1420))
		is.Equal(b.GetOutcomeCodes(), "dddddd")
	})
}

func TestUnbatchedRunContinuesInOrderPastFailedMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		var started flowtest.SyncList[int]
		stages.AckSink(stages.Unbatch(runs), func(ctx context.Context, v int) error {
			started.Add(v)
			return newFailingSink(3)(ctx, v)
		}, stream.Workers(5))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(h.Stop())
		is.Equal(started.All(), []int{1, 2, 3, 4, 5})
		is.Equal(b.GetOutcomeCodes(), "dddfdd")
	})
}

func TestDiscardedMemberOfUnbatchedRunDoesNotStopLaterMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		stages.AckSink(stages.Unbatch(runs), func(ctx context.Context, v int) error { return stream.Discard(newFailingSink(3)(ctx, v)) })
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "dddddd")
	})
}

func TestHardStopReleasesRestOfUnbatchedRun(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		stages.AckSink(stages.Unbatch(runs), func(ctx context.Context, v int) error { return stream.Fatal(newFailingSink(2)(ctx, v)) })
		is.True(errors.Is(h.Run(), errInjected))
		is.Equal(b.GetOutcomeCodes(), "ddfrrr")
		is.Equal(h.Elapsed(), 20*ms)
	})
}

func TestElementsOfMappedSliceShareOutcomeOfItsMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		pairs := stages.Map(in, func(_ context.Context, v int) ([]int, error) { return []int{10 * v, 10*v + 1}, nil })
		var started flowtest.SyncList[int]
		stages.AckSink(stages.Unbatch(pairs), func(ctx context.Context, v int) error {
			started.Add(v)
			return newFailingSink(11)(ctx, v)
		})
		is.NoErr(h.Run())
		is.Equal(started.All(), []int{0, 1, 10, 11, 20, 21})
		is.Equal(b.GetOutcomeCodes(), "dfd")
	})
}

func TestUnbatchDoesNotAttributeFailureByIndexAfterMapHasReorderedBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		reversed := stages.Map(stages.Batch(in, 4, time.Second), func(_ context.Context, batch []int) ([]int, error) {
			slices.Reverse(batch)
			return batch, nil
		})
		stages.AckSink(stages.Unbatch(reversed), newFailingSink(0))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "fddd")
	})
}

func TestEmptySliceIsDoneAndEmitsNothing(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		ranges := stages.Map(in, func(_ context.Context, v int) ([]int, error) { return flowtest.Range(v), nil })
		got := flowtest.AddRecordingSink(h, stages.Unbatch(ranges))
		is.NoErr(h.Run())
		is.Equal(got.All(), []int{0, 0, 1})
		is.Equal(b.GetOutcomeCodes(), "ddd")
	})
}

func TestUnbatchAfterGroupByKeepsOrderOfEachKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(30)
		members := stages.Unbatch(stages.Batch(ordering.GroupBy(in, flowtest.ModuloKey(3)), 10, time.Hour))
		got := flowtest.AddRecordingSink(h, stages.Map(members, func(ctx context.Context, v int) (int, error) {
			return v, flowtest.Sleep(ctx, time.Duration(30-v)*ms)
		}, stream.Workers(8)))
		is.NoErr(h.Run())
		for key := range 3 {
			is.True(slices.IsSorted(slices.DeleteFunc(got.All(), func(v int) bool { return v%3 != key })))
		}
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 30))
		is.True(h.Elapsed() < time.Second) // no batch waits for its timer while it blocks a key
	})
}

func TestBatchAfterUnbatchedRunDoesNotWaitForLaterMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		got := flowtest.AddRecordingSink(h, stages.Batch(stages.Unbatch(runs), 10, time.Hour))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.Equal(b.GetOutcomeCodes(), "ddddd?") // only the last member blocks nothing
		is.NoErr(h.Stop())
		is.Equal(got.All(), [][]int{{1}, {2}, {3}, {4}, {5}})
	})
}
