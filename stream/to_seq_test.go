package stream_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestToSeqYieldsValuesInOrderAndRunsOnlyWhenIterated(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		values := stream.ToSeq(t.Context(), stages.Map(h.AddSliceSource(1000), flowtest.Identity))
		flowtest.AdvanceTime(time.Second)
		is.Equal(h.Pipeline.Snapshot().State, stream.Built)
		var got []int
		for v, err := range values {
			is.NoErr(err)
			got = append(got, v)
		}
		is.Equal(got, flowtest.Range(1000))
		is.Equal(h.Pipeline.Snapshot().State, stream.Stopped)
	})
}

// addBlockingStage returns an infinite stream whose first value is emitted after a second. The callbacks for the others
// block until they are canceled, and runningCount counts them.
func addBlockingStage(h *flowtest.Harness, runningCount *atomic.Int32) intStream {
	numbers := stream.FromSeq(h.Pipeline, func(yield func(int) bool) {
		for v := 0; yield(v); v++ {
		}
	})
	return stages.Map(numbers, func(ctx context.Context, v int) (int, error) {
		runningCount.Add(1)
		defer runningCount.Add(-1)
		return v, flowtest.Sleep(ctx, time.Second+time.Duration(v)*time.Hour)
	}, stream.Workers(4))
}

func TestBreakingOutOfToSeqStopsPipelineImmediately(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var runningCount atomic.Int32
		for _, err := range stream.ToSeq(t.Context(), addBlockingStage(h, &runningCount)) {
			is.NoErr(err)
			is.True(runningCount.Load() >= 3)
			break
		}
		is.Equal(h.Elapsed(), time.Second)
		is.Equal(runningCount.Load(), int32(0))
		is.Equal(h.Pipeline.Snapshot().State, stream.Stopped)
		is.True(!h.HasLogLine()) // the canceled callbacks are not failures
	})
}

func TestPanicInLoopBodyOfToSeqStopsPipelineAndPropagates(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var runningCount atomic.Int32
		defer func() {
			is.Equal(recover(), "injected panic")
			is.Equal(h.Elapsed(), time.Second)
			is.Equal(runningCount.Load(), int32(0))
			is.Equal(h.Pipeline.Snapshot().State, stream.Stopped)
		}()
		for _, err := range stream.ToSeq(t.Context(), addBlockingStage(h, &runningCount)) {
			is.NoErr(err)
			panic("injected panic")
		}
	})
}

// collectPairs returns the values that ToSeq yields before an error, and that error. It asserts that the error is in the last pair.
func collectPairs(ctx context.Context, is *is.I, in intStream) (values []int, lastErr error) {
	for v, err := range stream.ToSeq(ctx, in) {
		is.NoErr(lastErr)
		if lastErr = err; err == nil {
			values = append(values, v)
		} else {
			is.Equal(v, 0)
		}
	}
	return values, lastErr
}

func TestToSeqYieldsErrorAfterValuesBeforeFailure(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in := stages.Map(h.AddSliceSource(100), toMapCallback(callOnFailingValue(func() error { return flowtest.ErrInjected })))
		values, err := collectPairs(t.Context(), is, in)
		is.Equal(values, flowtest.Range(failingValue))
		is.True(errors.Is(err, flowtest.ErrInjected))
	})
}

func TestToSeqYieldsErrorOfContextThatEndsEarly(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		ctx, cancel := context.WithTimeout(t.Context(), 2500*time.Millisecond)
		defer cancel()
		values, err := collectPairs(ctx, is, stages.Map(h.AddSliceSource(100), func(ctx context.Context, v int) (int, error) {
			return v, flowtest.Sleep(ctx, time.Second)
		}))
		is.Equal(values, []int{0, 1})
		is.True(errors.Is(err, context.DeadlineExceeded))
	})
}

func TestToSeqYieldsOnlyErrorOfInvalidGraph(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		values, err := collectPairs(t.Context(), is, stages.Map(h.AddSliceSource(3), flowtest.Identity, stream.Workers(0)))
		is.Equal(len(values), 0)
		is.True(flowtest.ErrorContainsAll(err, "Map", "Workers"))
	})
}

func TestToSeqRejectsBrokerStream(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		_, err := collectPairs(t.Context(), is, in)
		is.True(flowtest.ErrorContainsAll(err, "ToSeq", "AckSink"))
		is.Equal(b.GetReceiveCount(), 0)
	})
}

func TestSecondIterationOfToSeqYieldsError(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		values := stream.ToSeq(t.Context(), h.AddSliceSource(1))
		var errs []error
		for range 2 {
			for _, err := range values {
				errs = append(errs, err)
			}
		}
		is.Equal(len(errs), 2)
		is.True(errs[0] == nil && errs[1] != nil)
	})
}

func TestSlowLoopBodyOfToSeqReceivesEveryValueThatWasReadBeforeDrain(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		ch := make(chan int, 3)
		for v := range cap(ch) {
			ch <- v
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		var values []int
		for v, err := range stream.ToSeq(ctx, stream.FromChan(h.Pipeline, ch)) {
			if time.Sleep(time.Second); err == nil {
				values = append(values, v)
			}
		}
		is.Equal(values, []int{0, 1, 2})
	})
}

func sleepForHour(ctx context.Context, v int) (int, error) { return v, flowtest.Sleep(ctx, time.Hour) }

func TestCollectReturnsAtItsDeadlineWithTheCause(t *testing.T) {
	for name, test := range map[string]struct {
		options         []stream.Option
		expectedElapsed time.Duration
	}{
		"default":          {nil, time.Second},
		"no drain":         {[]stream.Option{stream.DrainTimeout(0)}, time.Second},
		"explicit timeout": {[]stream.Option{stream.DrainTimeout(5 * time.Second)}, 6 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is, start := is.New(t), time.Now()
				ctx, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				p := stream.New(test.options...)
				_, err := stream.Collect(ctx, stages.Map(stream.FromSlice(p, flowtest.Range(100)), sleepForHour, stream.Workers(4)))
				is.True(errors.Is(err, context.DeadlineExceeded))
				is.Equal(time.Since(start), test.expectedElapsed)
				is.Equal(p.Snapshot().Stages[1].Failed, uint64(0)) // a canceled callback is not a failure
			})
		})
	}
}

func TestCollectReturnsAtTheFirstErrorWithTheValuesBeforeIt(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		values, err := stream.Collect(t.Context(), ordering.Map(h.AddSliceSource(100), func(ctx context.Context, v int) (int, error) {
			switch v {
			case 2:
				return sleepForHour(ctx, v)
			case 4:
				time.Sleep(time.Second)
				return 0, flowtest.ErrInjected
			}
			return v, nil
		}, stream.Workers(4)))
		is.True(errors.Is(err, flowtest.ErrInjected))
		is.Equal(values, []int{0, 1}) // 3 has succeeded, but follows the canceled 2
		is.Equal(h.Elapsed(), time.Second)
	})
}

func TestZeroDrainTimeoutReleasesMessagesImmediately(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is, start, server := is.New(t), time.Now(), sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{})
		queue.Send("a", "b", "c")
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		p := stream.New(stream.DrainTimeout(0))
		stages.AckSink(sqs.Source(p, server.Client(), "orders"), func(ctx context.Context, _ sqs.Message) error {
			return flowtest.Sleep(ctx, time.Hour)
		})
		is.NoErr(p.Run(ctx))
		is.True(time.Since(start) < 1100*time.Millisecond)
		is.Equal(queue.Stats().Visible, 3)
	})
}
