package stream_test

import (
	"context"
	"errors"
	"io"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestCollectReturnsValuesBeforeFailure(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual, err := stream.Collect(t.Context(), stages.Map(h.AddSliceSource(9), func(_ context.Context, v int) (int, error) {
			if time.Sleep(time.Second); v == 3 {
				return 0, flowtest.ErrInjected
			}
			return v, nil
		}))
		is.True(errors.Is(err, flowtest.ErrInjected))
		is.Equal(actual, []int{0, 1, 2})
	})
}

func TestCollectReturnsAllReceivedValuesWithinDrainTimeout(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, _ *flowtest.Harness) {
		is := is.New(t)
		ch := make(chan int, 3)
		ch <- 1
		ch <- 2
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p := stream.New(stream.DrainTimeout(time.Minute))
		actual, err := stream.Collect(ctx, stages.Throttle(stream.FromChan(p, ch), 1, 5*time.Second))
		is.True(errors.Is(err, context.DeadlineExceeded))
		is.Equal(actual, []int{1, 2})
	})
}

func TestCanceledContextStartsNoSource(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(5)
		actual := flowtest.AddRecordingSink(h, stages.Merge(in, h.AddSliceSource(5)))
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		is.True(errors.Is(h.Pipeline.Run(ctx), context.Canceled))
		is.Equal(len(actual.All()), 0)
		is.Equal(b.GetReceiveCount(), 0)
	})
}

func TestSourceErrorDrainsEmittedItems(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		actual, err := stream.Collect(t.Context(), stages.Map(stream.FromFunc(h.Pipeline, func(_ context.Context, emit func(int) error) error {
			return errors.Join(emit(1), emit(2), io.ErrUnexpectedEOF)
		}), flowtest.Identity))
		is.True(errors.Is(err, io.ErrUnexpectedEOF))
		is.Equal(actual, []int{1, 2})
	})
}

type receiveFunc func(context.Context) ([]stream.Delivery[int], error)

func (f receiveFunc) Receive(ctx context.Context) ([]stream.Delivery[int], error) { return f(ctx) }

func TestBrokerErrorStopsPipelineAndSettlesMessages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		settled := 0
		flowtest.AddRecordingSink(h, stream.FromSource(h.Pipeline, receiveFunc(func(context.Context) ([]stream.Delivery[int], error) {
			return []stream.Delivery[int]{{Settle: func(stream.Outcome) { settled++ }}}, flowtest.ErrInjected
		})))
		is.True(errors.Is(h.Run(), flowtest.ErrInjected))
		is.Equal(settled, 1)
	})
}

func TestSourcePanicStopsPipeline(t *testing.T) {
	for name, newSource := range map[string]func(*stream.Pipeline) intStream{
		"FromSeq": func(p *stream.Pipeline) intStream {
			return stream.FromSeq(p, func(func(int) bool) { panic("injected panic") })
		},
		"FromFunc": func(p *stream.Pipeline) intStream {
			return stream.FromFunc(p, func(context.Context, func(int) error) error { panic("injected panic") })
		},
		"FromSource": func(p *stream.Pipeline) intStream {
			return stream.FromSource(p, receiveFunc(func(context.Context) ([]stream.Delivery[int], error) { panic("injected panic") }))
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			flowtest.AddRecordingSink(h, newSource(h.Pipeline))
			is.New(t).True(flowtest.ErrorContainsAll(h.Run(), name, "injected panic"))
		})
	}
}

func TestBestEffortSourceLogsFailuresAndStopsWithOtherSources(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		ticks := stream.FromChan(h.Pipeline, time.Tick(time.Second), stream.BestEffort())
		stages.AckSink(ticks, func(context.Context, time.Time) error { return flowtest.ErrInjected }, stream.Name("tick"))
		flowtest.AddRecordingSink(h, stream.FromSeq(h.Pipeline, func(func(int) bool) { time.Sleep(3500 * time.Millisecond) }))
		is.NoErr(h.Run())
		is.Equal(h.GetStageSnapshot("tick").Failed, uint64(3))
		is.True(h.HasLogLine("item failed", "stage=tick"))
	})
}

func TestFIFOFailureReleasesOnlySuccessorsInItsGroup(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(8)
		b.Group = func(v int) string { return strconv.Itoa(v % 2) }
		stages.AckSink(in, func(ctx context.Context, v int) error {
			if v == 2 {
				return flowtest.ErrInjected
			}
			return flowtest.Sleep(ctx, time.Second)
		}, stream.Workers(8))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "ddfdrdrd")
		is.Equal(h.Elapsed(), 4*time.Second)
	})
}

func TestPauseStopsOnlyUpstreamSources(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		b.Unbounded = true
		paused := stages.Map(stages.Merge(in, h.AddSliceSource(2)), flowtest.Identity)
		pausedSink, otherSink := flowtest.AddRecordingSink(h, paused), flowtest.AddRecordingSink(h, h.AddSliceSource(2))
		paused.Pause()
		h.Start()
		flowtest.AdvanceTime(time.Hour)
		is.Equal([]int{len(pausedSink.All()), len(otherSink.All()), b.GetReceiveCount()}, []int{0, 2, 0})

		paused.Resume()
		flowtest.AdvanceTime(time.Hour)
		is.Equal(len(pausedSink.All()), 5)

		paused.Pause()
		b.Send(1) // delivered to the Receive call that is already blocked
		flowtest.AdvanceTime(time.Hour)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "dddr")
	})
}

func TestDrainStartsNoCallbackThatWouldExceedTimeout(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(5)
		stages.AckSink(stages.Map(in, flowtest.Identity), func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, 10*time.Second) })
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "ddrrr")
	})
}

func TestRunErrorNamesStageThatIgnoresCancellation(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(h.AddSliceSource(1), func(context.Context, int) error {
			time.Sleep(time.Hour)
			return nil
		}, stream.Name("ignores-cancellation"))
		h.Start()
		flowtest.AdvanceTime(0)
		err := h.Stop()
		is.True(errors.Is(err, stream.ErrDrainTimeout) && flowtest.ErrorContainsAll(err, "ignores-cancellation"))
		is.Equal(h.Elapsed(), 26*time.Second)
		flowtest.AdvanceTime(time.Hour)
	})
}

func TestOriginsReturnsSourceValuesAcrossStages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(3)
		text := stages.Map(stages.Merge(stages.Tee(in)), func(context.Context, int) (string, error) { return "", nil })
		var origins []int
		stages.AckSink(stages.Batch(text, 6, time.Hour), func(ctx context.Context, _ []string) error {
			origins = stream.Origins[int](ctx)
			return nil
		})
		is.NoErr(h.Run())
		is.Equal(origins, []int{0, 1, 2})
	})
}

func TestSnapshotCountsItemsAndNamesBottleneck(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(1000)
		checked := stages.Map(in, func(_ context.Context, v int) (int, error) {
			return v, map[int]error{0: flowtest.ErrInjected, 1: stream.Discard(flowtest.ErrInjected)}[v]
		})
		stages.AckSink(checked, func(ctx context.Context, _ int) error { return flowtest.Sleep(ctx, 100*time.Millisecond) }, stream.Workers(2))
		is.Equal(h.Pipeline.Snapshot().State, stream.Built)
		h.Start()
		flowtest.AdvanceTime(10 * time.Second)

		s := h.Pipeline.Snapshot()
		is.Equal(s.State, stream.Running)
		is.Equal(s.Bottleneck, "AckSink")
		mapped, sink := s.Stages[1], s.Stages[2]
		is.Equal([]uint64{mapped.Failed, mapped.Discarded, sink.In}, []uint64{1, 1, 202})
		is.Equal(int(mapped.Out-sink.In), sink.Waiting)
		is.Equal(sink.Inputs, []string{"Map"})
		is.Equal(sink.Busy, 2)
		is.Equal(sink.Latency.Round(10*time.Millisecond), 100*time.Millisecond)

		h.Drain()
		flowtest.AdvanceTime(0)
		is.Equal(h.Pipeline.Snapshot().State, stream.Stopping)
		is.NoErr(h.Wait())
		is.Equal(h.Pipeline.Snapshot().State, stream.Stopped)
	})
}

func TestShortDrainTimeoutWaitsForCanceledCallbacks(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, func(ctx context.Context, _ int) error {
			<-ctx.Done()
			time.Sleep(5 * time.Millisecond)
			return ctx.Err()
		})
		h.Start()
		flowtest.AdvanceTime(0)
		err := h.Stop()
		codes := b.GetOutcomeCodes()
		flowtest.AdvanceTime(time.Second)
		is.True(errors.Is(err, stream.ErrDrainTimeout) && !flowtest.ErrorContainsAll(err, "abandoned"))
		is.Equal(codes, "r")
	}, stream.DrainTimeout(time.Millisecond))
}

func TestEmptyResponsesDoNotDelayBatchFlush(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		pending := []stream.Delivery[int]{{Value: 7, Settle: func(stream.Outcome) {}}}
		in := stream.FromSource(h.Pipeline, receiveFunc(func(context.Context) (response []stream.Delivery[int], _ error) {
			time.Sleep(10 * time.Millisecond)
			response, pending = pending, nil
			return response, nil
		}))
		actual := flowtest.AddRecordingSink(h, stages.Batch(in, 10, 0))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(actual.All(), [][]int{{7}})
	})
}
