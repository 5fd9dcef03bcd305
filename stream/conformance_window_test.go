package stream_test

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

func init() {
	operatorCases = append(operatorCases,
		operatorCase{name: "SlidingWindowInMemory", recoversPanics: true, outputsPerInput: 2, build: func(in intStream, _ stream.Option, f callback) intStream {
			return unwrapResults(window.Aggregate(in, window.Sliding(2*time.Second, time.Second), toKeyFunc(f, func(v int) int { return v }), getFixedTime,
				func(_, v int) int { return v }, nil, window.InMemory()))
		}},
		operatorCase{name: "JoinInMemory", recoversPanics: true, build: func(in intStream, _ stream.Option, f callback) intStream {
			left, right := stages.Tee(in)
			getKey := func(v int) int { return v }
			pairs := window.Join(window.On(left, toKeyFunc(f, getKey), getFixedTime),
				window.On(stages.Filter(right, func(int) bool { return false }), getKey, getFixedTime), 0, window.InMemory())
			return stages.Map(pairs, func(_ context.Context, r window.Result[int, window.Pair[int, int]]) (int, error) {
				return *r.Value.Left, nil
			})
		}},
	)
}

// A window in a store takes over its inputs, which are done before their results. So its invariant differs: whatever happens to
// a run, every input that was done has a result that succeeds, in that run or in the next.
func TestAWindowInAStoreLosesNoInputThatWasDone(t *testing.T) {
	var hasFailed atomic.Bool
	failOnce := func(fail func() error) callback {
		return callOnFailingValue(func() error {
			if hasFailed.Swap(true) {
				return nil
			}
			return fail()
		})
	}
	runToEnd := func(graph *testGraph) error { return graph.Run() }
	stopEarly := func(graph *testGraph) error {
		graph.Start()
		flowtest.AdvanceTime(3 * time.Second)
		return graph.Stop()
	}
	raisePanic := func() error { panic("injected panic") }
	for name, scenario := range map[string]struct {
		inOperator, inSink callback
		run                func(*testGraph) error
		abortsCallback     bool
		expectedErr        error
	}{
		"success":            {run: runToEnd},
		"error in the sink":  {run: runToEnd, inSink: failOnce(func() error { return flowtest.ErrInjected })},
		"panic in the sink":  {run: runToEnd, inSink: failOnce(raisePanic), abortsCallback: true},
		"Goexit in the sink": {run: runToEnd, inSink: failOnce(func() error { runtime.Goexit(); return nil }), abortsCallback: true},
		"panic in the key":   {run: runToEnd, inOperator: callOnFailingValue(raisePanic)},
		"drain":              {run: stopEarly, inSink: func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, time.Second) }},
		"drain timeout":      {run: stopEarly, inSink: func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, time.Hour) }, expectedErr: stream.ErrDrainTimeout},
		"fatal error":        {run: runToEnd, inSink: callOnFailingValue(func() error { return stream.Fatal(flowtest.ErrInjected) }), expectedErr: flowtest.ErrInjected},
	} {
		t.Run(name, func(t *testing.T) {
			runOnGraphs(t, func(graph *testGraph) bool {
				return graph.operator.name == "none" && (!scenario.abortsCallback || !graph.sink.manualAck)
			}, func(is *is.I, graph *testGraph) {
				hasFailed.Store(false)
				store := memstore.New()
				graph.operator.build = func(in intStream, _ stream.Option, f callback) intStream {
					return unwrapResults(window.Debounce(in, time.Second, toKeyFunc(f, func(v int) int { return v }), getFixedTime,
						window.InStore(store), stream.Name("window"), window.IdentifyBy(strconv.Itoa)))
				}
				graph.operatorCallback, graph.sinkCallback = scenario.inOperator, scenario.inSink
				graph.build()
				err := scenario.run(graph)
				flowtest.AdvanceTime(time.Minute) // leases end
				is.Equal(graph.runningCount.Load(), int32(0))

				doneCodes := strings.Repeat("d", inputCount)
				if graph.broker != nil {
					doneCodes = graph.broker.GetOutcomeCodes()
					is.Equal(strings.Contains(doneCodes, "f"), scenario.inOperator != nil)
				} else if scenario.inOperator != nil {
					is.True(flowtest.ErrorContainsAll(err, "injected panic"))
					err, doneCodes = nil, strings.Repeat("d", failingValue)
				}
				if !errors.Is(err, cmp.Or(scenario.expectedErr, context.Canceled)) {
					is.Equal(err, scenario.expectedErr)
				}

				next := stream.New()
				var remaining []int
				stages.AckSink(graph.operator.build(stream.FromSlice(next, []int{}), stream.Workers(1), nil), func(_ context.Context, v int) error {
					remaining = append(remaining, v)
					return nil
				})
				is.NoErr(next.Run(context.Background()))
				for v, code := range doneCodes {
					is.True(code != 'd' || graph.isComplete(v) || slices.Contains(remaining, v))
				}
			})
		})
	}
}
