package stream_test

import (
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// submitAsync calls Submit on a new goroutine, waits until all goroutines are blocked, and returns a channel for the result.
func submitAsync(ctx context.Context, submitter *stream.Submitter[int], value int) <-chan error {
	result := make(chan error, 1)
	go func() { result <- submitter.Submit(ctx, value) }()
	synctest.Wait()
	return result
}

// addSlowSubmitter adds a submitter whose sink takes a second for each value, and records the values that it completes.
func addSlowSubmitter(h *flowtest.Harness) (*stream.Submitter[int], *flowtest.SyncList[int]) {
	in, submitter := stream.FromSubmitter[int](h.Pipeline)
	completed := new(flowtest.SyncList[int])
	stages.AckSink(in, func(ctx context.Context, v int) error {
		err := flowtest.Sleep(ctx, time.Second)
		if err == nil {
			completed.Add(v)
		}
		return err
	})
	return submitter, completed
}

func TestSubmitReturnsWhenItsValueIsProcessed(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		submitter, completed := addSlowSubmitter(h)
		h.Start()
		is.NoErr(submitter.Submit(t.Context(), 7))
		is.Equal(completed.All(), []int{7})
		is.Equal(h.Elapsed(), time.Second)
	})
}

func TestSubmitReturnsOutcomeOfCallbackAndRunContinues(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[error](h.Pipeline)
		stages.AckSink(in, func(_ context.Context, err error) error { return err })
		h.Start()

		err := submitter.Submit(t.Context(), io.EOF)
		is.True(errors.Is(err, io.EOF) && !stream.IsDiscard(err) && !stream.IsPermanent(err))
		err = submitter.Submit(t.Context(), stream.Permanent(io.EOF))
		is.True(errors.Is(err, io.EOF) && stream.IsPermanent(err))
		err = submitter.Submit(t.Context(), stream.Discard(io.EOF))
		is.True(errors.Is(err, io.EOF) && stream.IsDiscard(err))
		err = submitter.Submit(t.Context(), stream.RetryAfter(io.EOF, time.Hour))
		is.True(errors.Is(err, io.EOF))
		err = submitter.Submit(t.Context(), stream.ErrReleased)
		is.True(errors.Is(err, stream.ErrReleased) && !errors.Is(err, stream.ErrStopped))
		is.NoErr(submitter.Submit(t.Context(), nil))
		is.NoErr(h.Stop())
		is.Equal(h.Elapsed(), time.Duration(0))
	})
}

func TestSubmitReturnsNilForFilteredValue(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		got := flowtest.AddRecordingSink(h, stages.Filter(in, func(int) bool { return false }))
		h.Start()
		is.NoErr(submitter.Submit(t.Context(), 1))
		is.Equal(len(got.All()), 0)
	})
}

func TestSubmitReportsPartThatOnErrorHasDiscarded(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[[]int](h.Pipeline)
		discard := stages.OnError(func(context.Context, stream.Info, error) error { return nil })
		stages.AckSink(stages.Unbatch(in), callOnFailingValue(func() error { return io.EOF }), stream.Intercept(discard))
		h.Start()
		err := submitter.Submit(t.Context(), []int{0, failingValue, 1})
		is.True(stream.IsDiscard(err) && errors.Is(err, io.EOF))
	})
}

func TestSubmitReturnsErrorOfDeadLetteredValue(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		var stored flowtest.SyncList[int]
		stages.AckSink(in, callOnFailingValue(func() error { return io.EOF }), stream.Intercept(stages.DeadLetter(1, func(_ context.Context, v int, _ string, _ error) error {
			stored.Add(v)
			return nil
		})))
		h.Start()
		err := submitter.Submit(t.Context(), failingValue)
		is.True(errors.Is(err, io.EOF) && !stream.IsDiscard(err))
		is.Equal(stored.All(), []int{failingValue})
	})
}

func TestConcurrentSubmitsShareBatchAndReceiveOnlyTheirOwnErrors(t *testing.T) {
	for name, stop := range map[string]func(*flowtest.Harness, *stream.Submitter[int]){
		"open":   func(*flowtest.Harness, *stream.Submitter[int]) {},
		"closed": func(_ *flowtest.Harness, submitter *stream.Submitter[int]) { submitter.Close() },
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			in, submitter := stream.FromSubmitter[int](h.Pipeline)
			var calls flowtest.SyncList[[]int]
			stages.AckSink(stages.Batch(in, 100, time.Second), func(_ context.Context, batch []int) error {
				if calls.Add(slices.Clone(batch)); slices.Contains(batch, failingValue) {
					return flowtest.ErrInjected
				}
				return nil
			})
			h.Start()
			var results []<-chan error
			for v := range 10 {
				results = append(results, submitAsync(t.Context(), submitter, v))
			}
			stop(h, submitter)
			for v, result := range results {
				err := <-result
				is.True(v != failingValue && err == nil || v == failingValue && errors.Is(err, flowtest.ErrInjected))
			}
			is.Equal(calls.All()[0], flowtest.Range(10))
		})
	}
}

func TestDrainFinishesStartedSubmissionsAndRejectsOthers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		submitter, completed := addSlowSubmitter(h)
		h.Start()
		started, waiting := submitAsync(t.Context(), submitter, 0), submitAsync(t.Context(), submitter, 1)
		h.Drain()
		synctest.Wait()
		is.True(errors.Is(submitter.Submit(t.Context(), 2), stream.ErrStopped))
		is.True(errors.Is(<-waiting, stream.ErrStopped))
		is.NoErr(<-started)
		is.NoErr(h.Wait())
		is.Equal(completed.All(), []int{0})
		is.True(errors.Is(submitter.Submit(t.Context(), 3), stream.ErrStopped))
	})
}

func TestSubmitReturnsWhenRunAbandonsItsCallback(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		unblock := make(chan struct{})
		defer close(unblock)
		stages.AckSink(in, func(context.Context, int) error { <-unblock; return nil })
		h.Start()
		result := submitAsync(t.Context(), submitter, 0)
		is.True(errors.Is(h.Stop(), stream.ErrDrainTimeout))
		is.True(errors.Is(<-result, stream.ErrStopped))
	}, stream.DrainTimeout(time.Second))
}

func TestCloseFinishesSubmittedValuesAndEndsRun(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		submitter, completed := addSlowSubmitter(h)
		h.Start()
		first, second := submitAsync(t.Context(), submitter, 0), submitAsync(t.Context(), submitter, 1)
		submitter.Close()
		submitter.Close()
		is.True(errors.Is(submitter.Submit(t.Context(), 2), stream.ErrStopped))
		is.NoErr(h.Wait())
		is.NoErr(errors.Join(<-first, <-second))
		is.Equal(completed.All(), []int{0, 1})
	})
}

func TestSubmitThatRacesWithCloseIsProcessedOrReturnsErrStopped(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		got := flowtest.AddRecordingSink(h, in)
		h.Start()
		var (
			errs        [200]error
			submissions sync.WaitGroup
		)
		for v := range errs {
			submissions.Go(func() {
				if errs[v] = submitter.Submit(t.Context(), v); v%50 == 49 {
					submitter.Close()
				}
			})
		}
		submissions.Wait()
		is.NoErr(h.Wait())
		for v, err := range errs {
			is.Equal(err == nil, slices.Contains(got.All(), v))
			is.True(err == nil || errors.Is(err, stream.ErrStopped))
		}
	})
}

func TestSubmitBeforeRunWaitsForRun(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		submitter, completed := addSlowSubmitter(h)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		expired, waiting := submitAsync(ctx, submitter, 0), submitAsync(t.Context(), submitter, 1)
		flowtest.AdvanceTime(time.Minute)
		is.True(errors.Is(<-expired, context.DeadlineExceeded))
		is.Equal(len(waiting), 0)
		h.Start()
		is.NoErr(<-waiting)
		is.Equal(completed.All(), []int{1})
	})
}

func TestSubmitReturnsErrStoppedIfPipelineNeverStarts(t *testing.T) {
	for name, run := range map[string]func(*flowtest.Harness) error{
		"invalid graph": func(h *flowtest.Harness) error {
			h.AddSliceSource(1) // no stage reads it
			return h.Run()
		},
		"canceled context": func(h *flowtest.Harness) error {
			ctx, cancel := context.WithCancel(context.Background())
			cancel()
			return h.Pipeline.Run(ctx)
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			submitter, _ := addSlowSubmitter(h)
			result := submitAsync(t.Context(), submitter, 0)
			_ = run(h)
			is.New(t).True(errors.Is(<-result, stream.ErrStopped))
		})
	}
}

func TestCanceledSubmitDropsItsValueOnlyIfNoCallbackHasStarted(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		submitter, completed := addSlowSubmitter(h)
		h.Start()
		ctx, cancel := context.WithCancelCause(t.Context())
		started, waiting := submitAsync(ctx, submitter, 0), submitAsync(ctx, submitter, 1)
		cancel(io.EOF)
		is.Equal(<-started, io.EOF)
		is.Equal(<-waiting, io.EOF)
		is.Equal(submitter.Submit(ctx, 2), io.EOF)
		is.Equal(h.Elapsed(), time.Duration(0))
		is.NoErr(submitter.Submit(t.Context(), 3))
		is.Equal(completed.All(), []int{0, 3})
	})
}

func TestCanceledSubmitFinishesValueThatIsBetweenTwoCallbacks(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		got := flowtest.AddRecordingSink(h, stages.Batch(stages.Map(in, flowtest.Identity), 10, time.Second))
		h.Start()
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		is.True(errors.Is(submitter.Submit(ctx, 7), context.DeadlineExceeded))
		flowtest.AdvanceTime(time.Second)
		is.Equal(got.All(), [][]int{{7}})
	})
}

func TestSubmitterHoldsAtMostTenThousandValues(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		const limit = 10_000
		in, submitter := stream.FromSubmitter[int](h.Pipeline)
		unblock := make(chan struct{})
		stages.AckSink(in, func(context.Context, int) error { <-unblock; return nil })
		h.Start()
		results := make(chan error)
		for v := range limit + 5 {
			go func() { results <- submitter.Submit(t.Context(), v) }()
		}
		synctest.Wait()
		holding := h.GetStageSnapshot("FromSubmitter").Holding
		close(unblock)
		for range limit + 5 {
			is.NoErr(<-results)
		}
		is.Equal(holding, limit)
	})
}
