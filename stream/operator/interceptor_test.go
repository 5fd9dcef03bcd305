package operator_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
	"github.com/sluice/sluice/stream/streamtest"
)

// wrapInterceptor returns a user's interceptor that calls inner.
func wrapInterceptor(inner stream.Interceptor) stream.Interceptor {
	return func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
		return inner(ctx, info, next)
	}
}

// newCountingInterceptor returns an interceptor that counts its attachments, and records the stage of each call.
func newCountingInterceptor(attachCount *atomic.Int32, stageNames *flowtest.SyncList[string], handlesAllFailures bool) stream.Interceptor {
	return operator.NewInterceptor(operator.Policy{HandlesAllFailures: handlesAllFailures, Attach: func(stage *operator.Stage) (stream.Interceptor, error) {
		attachCount.Add(1)
		info, _ := stage.GetInfo()
		return func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
			stageNames.Add(info.Stage)
			return next(ctx)
		}, nil
	}})
}

var invalidInterceptor = operator.NewInterceptor(operator.Policy{
	Attach: func(*operator.Stage) (stream.Interceptor, error) { return nil, flowtest.ErrInjected },
})

func TestPolicyIsAttachedOnceToEachStageWithCallback(t *testing.T) {
	for name, isWrapped := range map[string]bool{"direct": false, "wrapped": true} {
		var (
			attachCount atomic.Int32
			stageNames  flowtest.SyncList[string]
		)
		interceptor := newCountingInterceptor(&attachCount, &stageNames, false)
		if isWrapped {
			interceptor = wrapInterceptor(interceptor)
		}
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			mapped := stages.Map(stages.Take(h.AddSliceSource(2), 2), flowtest.Identity, stream.Workers(2))
			stages.AckSink(mapped, flowtest.NoopSink)
			is.Equal(attachCount.Load() == 0, isWrapped) // a wrapped policy is attached at the first item
			is.NoErr(h.Run())
			is.Equal(attachCount.Load(), int32(2))
			is.Equal(slices.Sorted(slices.Values(stageNames.All())), []string{"AckSink", "AckSink", "Map", "Map"})
		}, stream.Intercept(interceptor))
	}
}

func TestOnlyPolicyThatHandlesAllFailuresIsCalledForPanicInFilter(t *testing.T) {
	for _, handlesAllFailures := range []bool{false, true} {
		var stageNames flowtest.SyncList[string]
		flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(1)
			stages.AckSink(stages.Filter(in, func(int) bool { panic("injected panic") }), flowtest.NoopSink)
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), "f")
			is.Equal(slices.Contains(stageNames.All(), "Filter"), handlesAllFailures)
		}, stream.Intercept(newCountingInterceptor(new(atomic.Int32), &stageNames, handlesAllFailures)))
	}
}

func TestErrorOfAttachIsReturnedBeforeFirstReceive(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, flowtest.NoopSink, stream.Intercept(invalidInterceptor))
		is.True(errors.Is(h.Run(), flowtest.ErrInjected))
		is.Equal(b.GetReceiveCount(), 0)
	})
}

func TestErrorOfWrappedAttachStopsPipelineAndReleasesMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		got := flowtest.AddRecordingSink(h, in, stream.Intercept(wrapInterceptor(invalidInterceptor)))
		is.True(errors.Is(h.Run(), flowtest.ErrInjected))
		is.Equal(b.GetOutcomeCodes(), "rrr")
		is.Equal(len(got.All()), 0)
	})
}

func TestWrappedDeadLetterAndRetryApplyToTheirStage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		callCount := 0
		deadLetter := stages.DeadLetter(1, func(context.Context, int, string, error) error { return nil })
		stages.AckSink(in, func(context.Context, int) error {
			callCount++
			return flowtest.ErrInjected
		}, stream.Intercept(wrapInterceptor(deadLetter), wrapInterceptor(stages.Retry(3, time.Second))))
		is.NoErr(h.Run())
		is.Equal(callCount, 3)
		is.True(b.GetLastOutcome(0).DeadLettered)
	})
}

func TestWrappedBreakerPausesSourceOfItsStage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(10)
		stages.AckSink(in, func(context.Context, int) error { return flowtest.ErrInjected },
			stream.Intercept(wrapInterceptor(stages.Breaker(2, time.Hour))))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.True(h.GetStageSnapshot("FromSource").Paused)
		is.Equal(h.GetStageSnapshot("AckSink").Failed, uint64(2))
		is.True(strings.Contains(h.GetStageSnapshot("AckSink").Trouble, "circuit breaker"))
	})
}

func TestInterceptorsWorkOutsidePipeline(t *testing.T) {
	discard := func(context.Context, stream.Info, error) error { return nil }
	store := func(context.Context, int, string, error) error { return nil }
	for name, test := range map[string]struct {
		interceptor       stream.Interceptor
		expectedErr       error
		expectedCallCount int
	}{
		"Retry":      {stages.Retry(3, time.Second), io.EOF, 3},
		"Timeout":    {stages.Timeout(time.Millisecond), context.DeadlineExceeded, 1},
		"OnError":    {stages.OnError(discard), nil, 1},
		"DeadLetter": {stages.DeadLetter(1, store), io.EOF, 1},
		"invalid":    {invalidInterceptor, flowtest.ErrInjected, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				for _, ctx := range []context.Context{t.Context(), streamtest.Context(t.Context(), 7)} {
					callCount := 0
					err := test.interceptor(ctx, stream.Info{}, func(ctx context.Context) error {
						callCount++
						return errors.Join(flowtest.Sleep(ctx, time.Second), io.EOF)
					})
					is.True(errors.Is(err, test.expectedErr))
					is.Equal(callCount, test.expectedCallCount)
				}
			})
		})
	}
}

func TestBreakerWaitsForCooldownOutsidePipeline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		breaker, startTime := stages.Breaker(2, time.Minute), time.Now()
		for range 3 {
			is.Equal(breaker(t.Context(), stream.Info{}, func(context.Context) error { return io.EOF }), io.EOF)
		}
		is.Equal(time.Since(startTime), time.Minute)
	})
}
