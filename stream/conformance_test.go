package stream_test

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stream"
)

const (
	inputCount   = 40
	failingValue = 7
)

// testGraph is one graph of the conformance suite: a source, an operator and a sink.
type testGraph struct {
	*flowtest.Harness
	source   sourceCase
	operator operatorCase
	sink     sinkCase
	workers  int

	// operatorCallback and sinkCallback, if set, are called with each value in the operator and in the sink.
	operatorCallback, sinkCallback func(context.Context, int) error
	broker                         *flowtest.Broker
	successCounts                  [inputCount]atomic.Int32
	runningCount                   atomic.Int32
	getConsumedCount               func() int     // how many values a local source has consumed
	submissions                    sync.WaitGroup // the calls of Submit
}

// Run is [flowtest.Harness.Run] that also waits until every call of Submit has returned.
func (graph *testGraph) Run() error {
	defer graph.submissions.Wait()
	return graph.Harness.Run()
}

// Stop is [flowtest.Harness.Stop] that also waits until every call of Submit has returned.
func (graph *testGraph) Stop() error {
	defer graph.submissions.Wait()
	return graph.Harness.Stop()
}

func (graph *testGraph) build() {
	invokeTracked := func(ctx context.Context, v int, f func(context.Context, int) error) error {
		graph.runningCount.Add(1)
		defer graph.runningCount.Add(-1)
		if f == nil {
			return nil
		}
		return f(ctx, v)
	}
	out := graph.operator.build(graph.source.build(graph), stream.Workers(graph.workers),
		func(ctx context.Context, v int) error { return invokeTracked(ctx, v, graph.operatorCallback) })
	graph.sink.build(out, graph.workers, func(ctx context.Context, v int) error {
		err := invokeTracked(ctx, v, graph.sinkCallback)
		if err == nil {
			graph.successCounts[v].Add(1)
		}
		return err
	})
}

// isComplete reports whether every output derived from v has succeeded in the sink.
func (graph *testGraph) isComplete(v int) bool {
	successCount, expected := int(graph.successCounts[v].Load()), max(graph.operator.outputsPerInput, 1)
	// Isolating a failure repeats the other members of its batch, once for each halving.
	isRepeated := successCount > 0 && successCount%expected == 0 && successCount/expected <= 1+bits.Len(inputCount)
	return successCount == expected || graph.operator.sharesOutcome && graph.broker != nil && isRepeated
}

// assertInvariants asserts that no callback outlives Run, and that no message is done before all of its outputs.
func (graph *testGraph) assertInvariants(is *is.I) {
	is.Helper()
	is.Equal(graph.runningCount.Load(), int32(0)) // no callback outlives Run
	if graph.broker == nil {
		return
	}
	for v, code := range graph.broker.GetOutcomeCodes() {
		is.True(code != 'd' || graph.isComplete(v)) // a done message is complete
	}
}

// assertOnlyOneFailure checks a run in which only the callback for failingValue failed.
func (graph *testGraph) assertOnlyOneFailure(is *is.I, err error, reason string) {
	is.Helper()
	graph.assertInvariants(is)
	is.True(graph.HasLogLine("item failed", reason))
	if graph.broker == nil {
		is.True(flowtest.ErrorContainsAll(err, "stage", reason)) // the failure of a local source's item stops the pipeline
		return
	}
	is.NoErr(err)
	codes := graph.broker.GetOutcomeCodes()
	is.Equal(codes[failingValue], byte('f'))
	is.True(flowtest.ErrorContainsAll(graph.broker.GetLastOutcome(failingValue).Err, reason))
	if !graph.source.fifo && !graph.operator.releasesSuccessors {
		is.Equal(strings.Count(codes, "d"), inputCount-1) // only that item fails
	}
}

// runOnGraphs runs f on every graph that filter accepts, or on all graphs if filter is nil. With -short, each has three workers.
func runOnGraphs(t *testing.T, filter func(*testGraph) bool, f func(*is.I, *testGraph)) {
	for _, s := range sourceCases {
		for _, o := range operatorCases {
			for _, e := range sinkCases {
				for _, workers := range []int{1, 3, 16} {
					graph := &testGraph{source: s, operator: o, sink: e, workers: workers}
					if (s.singleWorkerCount || testing.Short()) && workers != 3 || filter != nil && !filter(graph) {
						continue
					}
					name := fmt.Sprintf("%s/%s/%s/%d", s.name, o.name, e.name, workers)
					flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
						graph.Harness = h
						f(is.New(t), graph)
					})
				}
			}
		}
	}
}

func callOnFailingValue(f func() error) func(context.Context, int) error {
	return func(_ context.Context, v int) error {
		if v == failingValue {
			return f()
		}
		return nil
	}
}

func TestEveryInputIsDoneAfterItsCallbacksSucceed(t *testing.T) {
	runOnGraphs(t, nil, func(is *is.I, graph *testGraph) {
		graph.sinkCallback = func(ctx context.Context, v int) error {
			return flowtest.Sleep(ctx, time.Duration(v%3)*time.Millisecond)
		}
		graph.build()
		is.NoErr(graph.Run())
		graph.assertInvariants(is)
		is.True(!slices.ContainsFunc(flowtest.Range(inputCount), func(v int) bool { return !graph.isComplete(v) }))
		is.True(graph.broker == nil || graph.broker.GetOutcomeCodes() == strings.Repeat("d", inputCount))
	})
}

func TestFailureAffectsOnlyItsItem(t *testing.T) {
	for _, failure := range []struct {
		reason         string
		abortsCallback bool
		fail           func() error
	}{
		{"injected failure", false, func() error { return flowtest.ErrInjected }},
		{"panic: injected panic", true, func() error { panic("injected panic") }},
		{"Goexit", true, func() error { runtime.Goexit(); return nil }},
	} {
		t.Run(failure.reason+" in the sink", func(t *testing.T) {
			runOnGraphs(t, func(graph *testGraph) bool { return !failure.abortsCallback || !graph.sink.manualAck }, func(is *is.I, graph *testGraph) {
				graph.sinkCallback = callOnFailingValue(failure.fail)
				graph.build()
				graph.assertOnlyOneFailure(is, graph.Run(), failure.reason)
			})
		})
		t.Run(failure.reason+" in the operator", func(t *testing.T) {
			runOnGraphs(t, func(graph *testGraph) bool {
				return !graph.sink.manualAck && (failure.abortsCallback && graph.operator.recoversPanics || !failure.abortsCallback && graph.operator.returnsErrors)
			}, func(is *is.I, graph *testGraph) {
				graph.operatorCallback = callOnFailingValue(failure.fail)
				graph.build()
				graph.assertOnlyOneFailure(is, graph.Run(), failure.reason)
				is.True(!failure.abortsCallback || graph.HasLogLine("stack=", "conformance_test.go"))
			})
		})
	}
}

func TestFailedMessageSucceedsOnRedelivery(t *testing.T) {
	runOnGraphs(t, func(graph *testGraph) bool { return graph.source.name == "FromSource" }, func(is *is.I, graph *testGraph) {
		var attempted atomic.Bool
		graph.sinkCallback = callOnFailingValue(func() error {
			if attempted.Swap(true) {
				return nil
			}
			return flowtest.ErrInjected
		})
		graph.build()
		graph.broker.Redeliver = true
		graph.Start()
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(graph.Stop())
		is.Equal(graph.broker.GetOutcomeCodes(), strings.Repeat("d", inputCount))
		history := graph.broker.GetOutcomeHistory(failingValue)
		is.True(history == "fd" || graph.operator.sharesOutcome && history == "d") // a shared failure is retried locally
	})
}

func TestDrainCompletesStartedItemsWithoutFailures(t *testing.T) {
	runOnGraphs(t, nil, func(is *is.I, graph *testGraph) {
		var canceled atomic.Bool
		graph.sinkCallback = func(ctx context.Context, _ int) error {
			err := flowtest.Sleep(ctx, 100*time.Millisecond)
			canceled.CompareAndSwap(false, err != nil)
			return err
		}
		graph.build()
		graph.Start()
		flowtest.AdvanceTime(150 * time.Millisecond)
		err := graph.Stop()
		graph.assertInvariants(is)
		is.True(!canceled.Load())
		if graph.broker != nil {
			is.NoErr(err)
			is.True(strings.Contains(graph.broker.GetOutcomeCodes(), "d") || graph.operator.sharesOutcome || graph.operator.outputsPerInput > 1)
			is.True(!strings.Contains(graph.broker.GetOutcomeCodes(), "f"))
			return
		}
		is.True(err == nil || errors.Is(err, context.Canceled))
		for v := range inputCount {
			is.True(err != nil || graph.isComplete(v))                                                     // a nil error means that every input is complete
			is.True(graph.getConsumedCount == nil || v >= graph.getConsumedCount() || graph.isComplete(v)) // every consumed input is complete
		}
	})
}

func TestDrainTimeoutReleasesUnfinishedMessages(t *testing.T) {
	runOnGraphs(t, nil, func(is *is.I, graph *testGraph) {
		graph.sinkCallback = func(ctx context.Context, v int) error {
			if v < failingValue {
				return nil
			}
			return flowtest.Sleep(ctx, time.Hour)
		}
		graph.build()
		graph.Start()
		flowtest.AdvanceTime(time.Second)
		is.True(errors.Is(graph.Stop(), stream.ErrDrainTimeout))
		is.True(graph.Elapsed() <= 27*time.Second)
		flowtest.AdvanceTime(0)
		graph.assertInvariants(is)
		is.True(graph.broker == nil || !strings.Contains(graph.broker.GetOutcomeCodes(), "f"))
	})
}

func TestFatalErrorStopsPipelineImmediately(t *testing.T) {
	runOnGraphs(t, nil, func(is *is.I, graph *testGraph) {
		graph.sinkCallback = func(ctx context.Context, v int) error {
			if v == failingValue {
				return stream.Fatal(flowtest.ErrInjected)
			}
			return flowtest.Sleep(ctx, time.Millisecond)
		}
		graph.build()
		is.True(errors.Is(graph.Run(), flowtest.ErrInjected))
		is.True(graph.Elapsed() < time.Second)
		if graph.sink.manualAck {
			flowtest.AdvanceTime(0) // Run does not wait for the goroutines that read the channel
		}
		graph.assertInvariants(is)
		if graph.broker != nil {
			receives := graph.broker.GetReceiveCount()
			flowtest.AdvanceTime(time.Minute)
			is.Equal(graph.broker.GetReceiveCount(), receives)
			is.Equal(graph.broker.GetOutcomeCodes()[failingValue], byte('f'))
		}
	})
}

func getGroupID(v int) string { return strconv.Itoa(v % 4) }
