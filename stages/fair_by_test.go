package stages_test

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func getHundred(v int) int { return v / 100 }

// listStartOrder runs the values below 200, which belong to two tenants, and returns the tenants in the order of their starts.
func listStartOrder(is *is.I, h *flowtest.Harness, opts ...stream.Option) []int {
	var started flowtest.SyncList[int]
	opts = append(opts, stages.TenantLimit(func(int) int { return 100 }))
	stages.AckSink(stages.FairBy(h.AddSliceSource(200), getHundred, opts...), func(_ context.Context, v int) error {
		started.Add(getHundred(v))
		time.Sleep(time.Second)
		return nil
	})
	is.NoErr(h.Run())
	return started.All()
}

func TestFairByGivesTenantsTurns(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		order := listStartOrder(is, h)
		first := slices.Index(order, 1)
		is.True(first < 10)
		is.Equal(order[first:first+100], slices.Repeat([]int{1, 0}, 50))
	})
}

func TestTenantWeightSetsStartsInTurn(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		order := listStartOrder(is, h, stages.TenantWeight(func(tenant int) int { return 3 * tenant }))
		first := slices.Index(order, 1)
		is.Equal(order[first:first+100], slices.Repeat([]int{1, 1, 1, 0}, 25))
	})
}

func TestFairByLimitsWorkersOfOneTenant(t *testing.T) {
	for expected, opts := range map[int32][]stream.Option{7: nil, 2: {stages.TenantLimit(func(int) int { return 2 })}} {
		flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
			var busyCount atomic.Int32
			stages.AckSink(stages.FairBy(h.AddSliceSource(100), getHundred, opts...), func(context.Context, int) error {
				busyCount.Add(1)
				defer busyCount.Add(-1)
				time.Sleep(time.Second)
				return nil
			}, stream.Workers(8))
			h.Start()
			flowtest.AdvanceTime(5500 * time.Millisecond)
			is.New(t).Equal(busyCount.Load(), expected)
		})
	}
}

func TestFairByFillsBatchesOfOneTenant(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		batches, err := stream.Collect(t.Context(), stages.Batch(stages.FairBy(h.AddSliceSource(100), getHundred), 50, time.Hour))
		is.NoErr(err)
		is.Equal(batches, [][]int{flowtest.Range(50), flowtest.Range(100)[50:]})
	})
}

func TestTenantOptionOfOtherKeyTypeIsRejected(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		stages.AckSink(stages.FairBy(h.AddSliceSource(1), getHundred, stages.TenantLimit(func(string) int { return 1 })), flowtest.NoopSink)
		is.New(t).True(flowtest.ErrorContainsAll(h.Run(), "TenantLimit", "func(string) int", "func(int) int"))
	})
}

func TestFairByForgetsIdleTenants(t *testing.T) {
	const tenantCount = 100_000
	readHeap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is, tenants, before := is.New(t), make(chan int), readHeap()
		stages.AckSink(stages.FairBy(stream.FromChan(h.Pipeline, tenants), func(v int) int { return v }), flowtest.NoopSink, stream.Workers(4))
		h.Start()
		for tenant := range tenantCount {
			tenants <- tenant
		}
		flowtest.AdvanceTime(time.Second)
		is.True(readHeap()-before < 2<<20)
	})
}
