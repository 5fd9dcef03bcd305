package stream_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestItemLeakedByViaIsReleasedAndLogged(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		flowtest.AddRecordingSink(h, stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
			for it := range in {
				if it.Value != 1 {
					out <- it
				}
			}
			return nil
		}, stream.Name("drops-item")))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "drd")
		is.True(h.HasLogLine("leak", "drops-item"))
	})
}

func TestLeakedLocalItemStopsPipeline(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		flowtest.AddRecordingSink(h, stream.Via(h.AddSliceSource(1), func(_ context.Context, in inputChannel, _ outputChannel) error {
			<-in
			return nil
		}))
		is.True(flowtest.ErrorContainsAll(h.Run(), `"Via"`, "leak"))
	})
}

func TestViaThatReturnsEarlyStopsUpstreamSources(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(100)
		b.Unbounded = true
		flowtest.AddRecordingSink(h, stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
			out <- <-in
			return nil
		}))
		is.NoErr(h.Run())
		is.Equal(strings.TrimRight(b.GetOutcomeCodes(), "r-"), "d")
		is.True(!h.HasLogLine("leak"))
	})
}

func TestViaFunctionFailureIsFatalAndReleasesMessages(t *testing.T) {
	for reason, fail := range map[string]func(outputChannel) error{
		"injected failure": func(outputChannel) error { return flowtest.ErrInjected },
		"injected panic":   func(outputChannel) error { panic("injected panic") },
		"Goexit":           func(outputChannel) error { runtime.Goexit(); return nil },
		"close of closed":  func(out outputChannel) error { close(out); close(out); return nil },
		"send on closed":   func(out outputChannel) error { close(out); out <- stream.Item[int]{}; return nil },
	} {
		flowtest.RunSubtest(t, reason, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(5)
			flowtest.AddRecordingSink(h, stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
				<-in
				return fail(out)
			}))
			is.True(flowtest.ErrorContainsAll(h.Run(), `"Via"`, reason))
			is.Equal(b.GetOutcomeCodes(), "rrrrr")
		})
	}
}

func TestCarryMayBeRepeatedInASelectLoop(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(20)
		ticks := 0
		carried := stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
			tick := time.Tick(time.Millisecond)
			for it := range in {
				for sent := false; !sent; {
					select {
					case out <- stream.Carry(it, -it.Value):
						sent = true
					case <-tick:
						ticks++
					}
				}
				it.Done(nil) // a stale handle must not acknowledge the forwarded item
			}
			return nil
		})
		stages.AckSink(carried, func(ctx context.Context, v int) error {
			if v == -19 {
				return flowtest.ErrInjected
			}
			return flowtest.Sleep(ctx, 10*time.Millisecond)
		})
		is.NoErr(h.Run())
		is.True(ticks > 0)
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 19)+"f")
	})
}

func TestJoinedItemOutcomeAppliesToAllMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		sums := stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
			for first := range in {
				second := <-in
				out <- stream.Join([]stream.Item[int]{first, second}, first.Value+second.Value)
			}
			return nil
		})
		stages.AckSink(sums, func(_ context.Context, sum int) error { return map[int]error{2 + 3: flowtest.ErrInjected}[sum] })
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "ddffdd")
	})
}

func TestSendingOneItemTwiceIsFatal(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(1)
		flowtest.AddRecordingSink(h, stream.Via(in, func(_ context.Context, in inputChannel, out outputChannel) error {
			it := <-in
			out <- stream.Carry(it, 1)
			out <- stream.Carry(it, 2)
			return nil
		}))
		is.True(flowtest.ErrorContainsAll(h.Run(), "twice", "FlatMap"))
	})
}

func TestRunWaitsForDoneAndIgnoresSecondCall(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		ch := stream.ToChan(in)
		h.Start()
		it := <-ch
		flowtest.AdvanceTime(time.Hour)
		is.Equal(h.Pipeline.Snapshot().State, stream.Running)
		is.True(h.HasLogLine("waiting for Done"))
		is.Equal(stream.Origins[int](it.Context()), []int{0})
		it.Done(flowtest.ErrInjected)
		it.Done(nil)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "f")
	})
}

func TestUnsettledItemIsReleasedAtDrainTimeout(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		ch := stream.ToChan(in)
		h.Start()
		it := <-ch
		is.True(errors.Is(h.Stop(), stream.ErrDrainTimeout))
		it.Done(nil)
		is.Equal(b.GetOutcomeCodes(), "r")
		is.True(h.HasLogLine("leak", "ToChan"))
	})
}

func TestUnreadOutputChannelDoesNotBlockShutdown(t *testing.T) {
	runOnGraphs(t, func(graph *testGraph) bool { return graph.sink.manualAck }, func(is *is.I, graph *testGraph) {
		graph.sink.build = func(in intStream, _ int, _ callback) { stream.ToChan(in) }
		graph.build()
		graph.Start()
		flowtest.AdvanceTime(time.Second)
		err := graph.Stop()
		graph.assertInvariants(is)
		if graph.broker != nil {
			is.NoErr(err)
			is.Equal(strings.Trim(graph.broker.GetOutcomeCodes(), "r-"), "")
		} else {
			is.True(err != nil)
		}
	})
}

func TestRunReturnsAfterJoinAcrossChannelsIsDone(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		left, leftStream := h.AddBroker(1)
		right, rightStream := h.AddBroker(1)
		a, b := stream.ToChan(leftStream), stream.ToChan(rightStream)
		h.Start()
		pair := stream.Join([]stream.Item[int]{<-a, <-b}, "pair")
		is.Equal(stream.Origins[int](pair.Context()), []int{0, 0})
		flowtest.AdvanceTime(time.Minute)
		pair.Done(nil)
		flowtest.AdvanceTime(0)
		is.Equal(left.GetOutcomeCodes()+right.GetOutcomeCodes(), "dd")
		is.Equal(h.Pipeline.Snapshot().State, stream.Stopped)
	})
}

func TestIsDrainingTellsViaWhyItsInputClosed(t *testing.T) {
	for name, isDrained := range map[string]bool{"drain": true, "end of input": false} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(1)
			b.Unbounded = isDrained
			var results flowtest.SyncList[bool]
			flowtest.AddRecordingSink(h, stream.Via(in, func(ctx context.Context, in inputChannel, out outputChannel) error {
				for item := range in {
					results.Add(stream.IsDraining(ctx))
					out <- item
				}
				time.Sleep(time.Millisecond) // the source has exited by then
				results.Add(stream.IsDraining(ctx))
				return nil
			}))
			h.Start()
			flowtest.AdvanceTime(time.Second)
			is.NoErr(h.Stop())
			is.Equal(results.All(), []bool{false, isDrained})
		})
	}
}

func TestIsDrainingIsFalseOutsidePipeline(t *testing.T) {
	is.New(t).True(!stream.IsDraining(t.Context()))
}
