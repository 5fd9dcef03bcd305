package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
)

// runOnLocalGraphs runs f on each operator and sink that filter accepts, with one worker, behind an iterator.
func runOnLocalGraphs(t *testing.T, filter func(*testGraph) bool, f func(*is.I, *testGraph)) {
	source := sourceCases[slices.IndexFunc(sourceCases, func(s sourceCase) bool { return s.name == "FromSeq" })]
	for _, operator := range operatorCases {
		for _, sink := range sinkCases {
			if graph := (&testGraph{source: source, operator: operator, sink: sink, workers: 1}); filter(graph) {
				flowtest.RunSubtest(t, operator.name+"/"+sink.name, func(t *testing.T, h *flowtest.Harness) {
					graph.Harness = h
					f(is.New(t), graph)
				})
			}
		}
	}
}

// assertStopAtFailure asserts that exactly the values before failingValue are complete, and that err counts the later ones that were read.
func (graph *testGraph) assertStopAtFailure(is *is.I, err error) {
	is.Helper()
	is.True(flowtest.ErrorContainsAll(err, "stage", "injected failure"))
	is.Equal(slices.DeleteFunc(flowtest.Range(inputCount), func(v int) bool { return !graph.isComplete(v) }), flowtest.Range(failingValue))
	if graph.operator.name == "JoinInMemory" {
		return // its case has a Tee, and the error counts each copy of a value
	}
	_, suffix, _ := strings.Cut(err.Error(), "injected failure")
	is.Equal(suffix, fmt.Sprintf(" (%d items were read but not processed)", graph.getConsumedCount()-failingValue-1))
}

// newDelayedFailure returns a callback that calls fail for failingValue, after the source has had time to read ahead.
func newDelayedFailure(fail func() error) callback {
	return callOnFailingValue(func() error {
		time.Sleep(time.Millisecond)
		return fail()
	})
}

func TestLocalFailureInOperatorFinishesEarlierItemsAndStartsNoLaterOne(t *testing.T) {
	runOnLocalGraphs(t, func(graph *testGraph) bool {
		// FlatMap's case emits before it fails, and MapBatch's processes the later members of the same batch. Both are tested below.
		// Expand starts an item before the children of earlier ones.
		o := graph.operator
		return (o.returnsErrors || o.recoversPanics) && !slices.Contains([]string{"FlatMap", "MapBatch", "Expand"}, o.name)
	}, func(is *is.I, graph *testGraph) {
		graph.operatorCallback = newDelayedFailure(func() error {
			if !graph.operator.returnsErrors {
				panic("injected failure")
			}
			return flowtest.ErrInjected
		})
		graph.sinkCallback = func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, 100*time.Millisecond) }
		graph.build()
		graph.assertStopAtFailure(is, graph.Run())
	})
}

func TestLocalFailureInSinkStartsNoLaterItem(t *testing.T) {
	runOnLocalGraphs(t, func(graph *testGraph) bool {
		// The sink must receive one item for each value, in the source's order.
		o := graph.operator
		return o.outputsPerInput == 0 && !o.sharesOutcome && !slices.Contains([]string{"Route+MergeWeighted", "Route+MergePriority", "GroupBy", "GroupRuns+Unbatch", "LimitBy", "ThrottleBy"}, o.name)
	}, func(is *is.I, graph *testGraph) {
		graph.sinkCallback = newDelayedFailure(func() error { return flowtest.ErrInjected })
		graph.build()
		graph.assertStopAtFailure(is, graph.Run())
	})
}

func TestLocalFailureAfterEarlierItemsWereEmittedFlushesTheirBatch(t *testing.T) {
	fail := newDelayedFailure(func() error { return flowtest.ErrInjected })
	for name, build := range map[string]func(intStream) intStream{
		"Map": func(in intStream) intStream { return stages.Map(in, toMapCallback(fail)) },
		"FlatMap": func(in intStream) intStream {
			return stages.FlatMap(in, func(ctx context.Context, v int, emit func(int) error) error {
				if err := fail(ctx, v); err != nil {
					return err
				}
				return emit(v)
			})
		},
		"MapBatch": func(in intStream) intStream {
			return stages.MapBatch(in, failingValue, 0, func(ctx context.Context, batch []int) ([]int, error) { return batch, fail(ctx, batch[0]) })
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			got := flowtest.AddRecordingSink(h, stages.Batch(build(h.AddSliceSource(inputCount)), inputCount, time.Hour))
			is.True(errors.Is(h.Run(), flowtest.ErrInjected))
			is.Equal(got.All(), [][]int{flowtest.Range(failingValue)})
		})
	}
}
