package stages_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// newTreeExpander returns a function for a complete tree whose nodes are numbered level by level, from 0 to nodeCount-1.
func newTreeExpander(degree, nodeCount int, delay time.Duration) func(context.Context, int) (int, []int, error) {
	return func(ctx context.Context, index int) (_ int, children []int, _ error) {
		for child := index*degree + 1; child <= (index+1)*degree && child < nodeCount; child++ {
			children = append(children, child)
		}
		if delay > 0 {
			return index, children, flowtest.Sleep(ctx, delay)
		}
		return index, children, nil
	}
}

func TestExpandVisitsEachNodeOnceAndAfterItsParent(t *testing.T) {
	const nodeCount = 10_000
	for _, degree := range []int{1, 3, nodeCount} {
		for _, workerCount := range []int{1, 8} {
			flowtest.RunSubtest(t, fmt.Sprint(degree, "/", workerCount), func(t *testing.T, h *flowtest.Harness) {
				is := is.New(t)
				broker, roots := h.AddBroker(1)
				results := flowtest.AddRecordingSink(h, stages.Expand(roots, newTreeExpander(degree, nodeCount, 0), stream.Workers(workerCount)))
				is.NoErr(h.Run())
				is.Equal(broker.GetOutcomeCodes(), "d")
				is.Equal(slices.Sorted(slices.Values(results.All())), flowtest.Range(nodeCount))
				isVisited := make([]bool, nodeCount)
				for _, index := range results.All() {
					is.True(index == 0 || isVisited[(index-1)/degree])
					isVisited[index] = true
				}
			})
		}
	}
}

func TestExpandSharesOneTreeAmongItsWorkers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		results := stages.Expand(h.AddSliceSource(1), newTreeExpander(64, 65, time.Second), stream.Workers(16))
		batches := flowtest.AddRecordingSink(h, stages.Batch(results, 1000, 0)) // it is emitted only when Expand has ended
		is.New(t).NoErr(h.Run())
		is.New(t).Equal(len(batches.All()[0]), 65)
		is.New(t).Equal(h.Elapsed().Round(time.Second), 5*time.Second)
	})
}

func TestExpandStopsInAnUnboundedTree(t *testing.T) {
	expandNode := newTreeExpander(2, math.MaxInt>>3, time.Second)
	flowtest.RunSubtest(t, "drain", func(t *testing.T, h *flowtest.Harness) {
		flowtest.AddRecordingSink(h, stages.Expand(h.AddSliceSource(1), expandNode, stream.Workers(4)))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.New(t).True(errors.Is(h.Stop(), context.Canceled))
		is.New(t).True(h.Elapsed() <= time.Minute+time.Second)
	})
	flowtest.RunSubtest(t, "Take", func(t *testing.T, h *flowtest.Harness) {
		results := flowtest.AddRecordingSink(h, stages.Take(stages.Expand(h.AddSliceSource(1), expandNode, stream.Workers(4)), 50))
		is.New(t).NoErr(h.Run())
		is.New(t).Equal(len(results.All()), 50)
	})
}

func TestExpandAcknowledgesOnlyCompleteTreesUnderRandomFailuresAndStops(t *testing.T) {
	const rootCount, nodeCount = 10, 13
	type treeNode struct{ root, index int }
	for seed := range uint64(30) {
		flowtest.RunSubtest(t, fmt.Sprint(seed), func(t *testing.T, h *flowtest.Harness) {
			random := rand.New(rand.NewPCG(seed, 0))
			failurePeriod, expandIndex := int32(20+random.IntN(100)), newTreeExpander(3, nodeCount, 10*time.Millisecond)
			var callCount atomic.Int32
			broker, values := h.AddBroker(rootCount)
			broker.Redeliver = true
			roots := stages.Map(values, func(_ context.Context, root int) (treeNode, error) { return treeNode{root, 0}, nil })
			results := flowtest.AddRecordingSink(h, stages.Expand(roots, func(ctx context.Context, n treeNode) (_ treeNode, children []treeNode, _ error) {
				if callCount.Add(1)%failurePeriod == 0 {
					return n, nil, flowtest.ErrInjected
				}
				_, indexes, err := expandIndex(ctx, n.index)
				for _, index := range indexes {
					children = append(children, treeNode{n.root, index})
				}
				return n, children, err
			}, stream.Workers(1+random.IntN(8))))
			h.Start()
			isStoppedEarly := seed%2 == 0
			if flowtest.AdvanceTime(time.Duration(random.IntN(500)) * time.Millisecond); !isStoppedEarly {
				flowtest.AdvanceTime(time.Hour)
			}
			is.New(t).NoErr(h.Stop())
			for root, code := range broker.GetOutcomeCodes() {
				is.New(t).True(code == 'd' || isStoppedEarly)
				for index := range nodeCount {
					is.New(t).True(code != 'd' || slices.Contains(results.All(), treeNode{root, index}))
				}
			}
		})
	}
}

func TestFilterMapAcknowledgesWhatItDrops(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		broker, values := h.AddBroker(4)
		results := flowtest.AddRecordingSink(h, stages.FilterMap(values, func(_ context.Context, v int) (int, bool, error) {
			if v == 3 {
				return 0, false, flowtest.ErrInjected
			}
			return 10 * v, v != 1, nil
		}))
		is.NoErr(h.Run())
		is.Equal(results.All(), []int{0, 20})
		is.Equal(broker.GetOutcomeCodes(), "dddf")
	})
}
