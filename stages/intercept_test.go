package stages_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestPipelineInterceptorsWrapStageInterceptors(t *testing.T) {
	var order []string
	newRecorder := func(name string) stream.Interceptor {
		return func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
			order = append(order, name+" "+info.Pipeline+"/"+info.Stage)
			return next(ctx)
		}
	}
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		flowtest.AddRecordingSink(h, h.AddSliceSource(1), stream.Name("s"), stream.Intercept(newRecorder("b"), newRecorder("c")))
		is.NoErr(h.Run())
		is.Equal(order, []string{"a p/s", "b p/s", "c p/s"})
	}, stream.Name("p"), stream.Intercept(newRecorder("a")))
}

func TestDiscardedFailureEmitsNoZeroValue(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		ignoreErrors := stages.OnError(func(context.Context, stream.Info, error) error { return nil })
		actual := flowtest.AddRecordingSink(h, stages.Map(in, func(ctx context.Context, v int) (int, error) {
			return v, newFailingSink(1)(ctx, v)
		}, stream.Intercept(ignoreErrors)))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{0, 2})
		is.Equal(b.GetOutcomeCodes(), "ddd")
		is.Equal(h.GetStageSnapshot("Map").Discarded, uint64(1))
	})
}

func TestPanicInErrorHandlerFailsOnlyItsItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		stages.AckSink(in, newFailingSink(1), stream.Intercept(stages.OnError(func(context.Context, stream.Info, error) error { panic("injected panic") })))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfd")
		is.True(h.HasLogLine("panic: injected panic", "intercept_test.go"))
	})
}

func TestPanicInBatchCallbackIsLoggedAndNeverDiscards(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(2)
		b.Unbounded = true
		stages.AckSink(stages.Batch(in, 2, time.Hour), func(context.Context, []int) error { panic(stream.Discard(errInjected)) })
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(b.GetOutcomeCodes(), "ff")
		is.True(h.HasLogLine("panic: injected failure", "intercept_test.go", "m0 m1"))
	})
}

func TestOnErrorIsNotCalledForForcedStop(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, newSlowSink(time.Hour), stream.Intercept(stages.OnError(func(context.Context, stream.Info, error) error { return nil })))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.True(errors.Is(h.Stop(), stream.ErrDrainTimeout))
		is.Equal(b.GetOutcomeCodes(), "r")
	})
}

func TestRetryDoublesBackoffUpToOneMinute(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		var attempts []time.Duration
		stages.AckSink(in, func(context.Context, int) error {
			attempts = append(attempts, h.Elapsed())
			return errInjected
		}, stream.Intercept(stages.Retry(10, time.Second)))
		is.NoErr(h.Run())
		is.Equal(len(attempts), 10)
		for i := range 9 {
			wait, maxWait := attempts[i+1]-attempts[i], min(time.Second<<i, time.Minute)
			is.True(maxWait/2 <= wait && wait <= maxWait)
		}
		is.Equal(b.GetOutcomeHistory(0), "f")
	})
}

func TestRetrySkipsClassifiedErrors(t *testing.T) {
	for _, err := range []error{stream.Permanent(errInjected), stream.Discard(errInjected), stream.Fatal(errInjected), stream.RetryAfter(errInjected, ms)} {
		flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
			_, in := h.AddBroker(1)
			attempts := 0
			stages.AckSink(in, func(context.Context, int) error { attempts++; return err }, stream.Intercept(stages.Retry(3, ms)))
			_ = h.Run()
			is.New(t).Equal(attempts, 1)
		})
	}
}

func TestRetryStopsAfterCallbackHasEmitted(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		attempts := 0
		actual := flowtest.AddRecordingSink(h, stages.FlatMap(in, func(_ context.Context, _ int, emit func(int) error) error {
			if attempts++; attempts > 1 {
				_ = emit(attempts)
			}
			return errInjected
		}, stream.Intercept(stages.Retry(5, ms))))
		is.NoErr(h.Run())
		is.Equal(actual.All(), []int{2})
		is.Equal(b.GetOutcomeCodes(), "f")
	})
}

func TestDrainStopsRetries(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, newFailingSink(0), stream.Intercept(stages.Retry(5, time.Minute)))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "f")
		is.Equal(h.Elapsed(), time.Second)
	})
}

func TestTimeoutFailsOnlyCallbackThatReturnsError(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(2)
		stages.AckSink(in, func(ctx context.Context, v int) error {
			if v == 0 {
				return flowtest.Sleep(ctx, time.Hour)
			}
			time.Sleep(time.Minute)
			return nil
		}, stream.Intercept(stages.Timeout(time.Second)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "fd")
		is.True(flowtest.ErrorContainsAll(b.GetLastOutcome(0).Err, "timed out after 1s"))
		is.Equal(h.Elapsed(), 61*time.Second)
	})
}

func TestBreakerPausesSourceDuringOutage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1000)
		stages.AckSink(in, func(context.Context, int) error {
			if h.Elapsed() < 150*time.Second {
				return errInjected
			}
			return nil
		}, stream.Intercept(stages.Breaker(3, time.Minute)))
		h.Start()
		flowtest.AdvanceTime(130 * time.Second)
		is.Equal(strings.TrimRight(b.GetOutcomeCodes(), "-"), "fffff?????") // three failures open the breaker, then one probe per minute
		is.True(h.GetStageSnapshot("FromSource").Paused)
		is.NoErr(h.Wait())
		is.Equal(strings.Count(b.GetOutcomeCodes(), "d"), 995)
		is.Equal(h.Elapsed(), 3*time.Minute)
	})
}

func TestBreakerProbesWithOneCallbackAtATime(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		b.Unbounded = true
		var starts flowtest.SyncList[time.Duration]
		stages.AckSink(in, func(ctx context.Context, v int) error {
			starts.Add(h.Elapsed())
			return errors.Join(flowtest.Sleep(ctx, 10*ms), newFailingSink(0)(ctx, v))
		}, stream.Workers(4), stream.Intercept(stages.Breaker(1, time.Second)))
		h.Start()
		flowtest.AdvanceTime(20 * ms)
		b.Send(3)
		flowtest.AdvanceTime(time.Minute)
		is.Equal(starts.All(), toDurations(0, 1010, 1020, 1020))
	})
}

func TestProbeBlockedOnDownstreamDoesNotKeepBreakerOpen(t *testing.T) {
	const children = 100_000 // exceeds the edge capacity, so the probe returns only if the breaker admits the sink
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(2)
		flowtest.AddRecordingSink(h, stages.FlatMap(in, func(ctx context.Context, v int, emit func(int) error) error {
			err := newFailingSink(0)(ctx, v)
			for i := 0; i < children && err == nil; i++ {
				err = emit(i)
			}
			return err
		}))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "fd")
	}, stream.Intercept(stages.Breaker(1, time.Second)))
}

func TestBreakerIgnoresPermanentErrors(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(10)
		stages.AckSink(in, func(context.Context, int) error { return stream.Permanent(errInjected) }, stream.Intercept(stages.Breaker(2, time.Hour)))
		is.NoErr(h.Run())
		is.Equal(h.Elapsed(), time.Duration(0))
	})
}

func TestBreakerCountsPartlySuccessfulBatchAsSuccess(t *testing.T) {
	for name, listInterceptors := range map[string]func(breaker stream.Interceptor) []stream.Interceptor{
		"alone":         func(b stream.Interceptor) []stream.Interceptor { return []stream.Interceptor{b} },
		"inside Retry":  func(b stream.Interceptor) []stream.Interceptor { return []stream.Interceptor{stages.Retry(3, 0), b} },
		"outside Retry": func(b stream.Interceptor) []stream.Interceptor { return []stream.Interceptor{b, stages.Retry(3, 0)} },
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(8)
			stages.AckSink(stages.Batch(in, 2, time.Second), func(_ context.Context, batch []int) error {
				return stream.Partial(map[int]error{len(batch) - 1: errInjected})
			}, stream.Intercept(listInterceptors(stages.Breaker(2, time.Hour))...))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), "dfdfdfdf")
			is.True(!h.HasLogLine("the circuit breaker has opened"))
		})
	}
}

func TestBreakerClosesAfterPartlySuccessfulProbe(t *testing.T) {
	for name, memberErr := range map[string]error{"transient": errInjected, "permanent": stream.Permanent(errInjected)} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			stages.AckSink(stages.Batch(h.AddSliceSource(6, stream.BestEffort()), 2, time.Second), func(_ context.Context, batch []int) error {
				if batch[0] == 0 {
					return errInjected
				}
				return stream.Partial(map[int]error{1: memberErr})
			}, stream.Intercept(stages.Breaker(1, time.Minute)))
			is.NoErr(h.Run())
			is.True(h.HasLogLine("the circuit breaker has closed"))
		})
	}
}

func TestBreakerCountsPartialErrorWithoutSuccessAsFailure(t *testing.T) {
	failCommit := func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		_ = next(ctx)
		return errors.New("commit failed")
	}
	for name, c := range map[string]struct {
		errs  map[int]error
		inner []stream.Interceptor
	}{
		"every member fails":                      {errs: map[int]error{0: errInjected, 1: errInjected}},
		"an inner interceptor replaces the error": {errs: map[int]error{1: errInjected}, inner: []stream.Interceptor{failCommit}},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			stages.AckSink(stages.Batch(h.AddSliceSource(2), 2, time.Second), func(context.Context, []int) error { return stream.Partial(c.errs) },
				stream.Intercept(append([]stream.Interceptor{stages.Breaker(1, time.Minute)}, c.inner...)...))
			is.True(h.Run() != nil)
			is.True(h.HasLogLine("the circuit breaker has opened"))
		})
	}
}

func TestBreakerStaysOpenIfOnlyAnEarlierAttemptOfItsProbeHadSuccess(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		breaker := stages.Breaker(1, time.Minute)
		_, batched := h.AddBroker(2)
		stages.AckSink(stages.Batch(batched, 2, time.Second), func(ctx context.Context, batch []int) error {
			return stream.Partial(map[int]error{len(batch) - 1: errors.Join(flowtest.Sleep(ctx, 2*time.Second), errInjected)})
		}, stream.Intercept(stages.Retry(3, 0), breaker))
		_, single := h.AddBroker(1)
		stages.AckSink(single, func(ctx context.Context, _ int) error {
			return errors.Join(flowtest.Sleep(ctx, time.Second), errInjected)
		}, stream.Intercept(breaker))
		is.NoErr(h.Run())
		is.True(!h.HasLogLine("the circuit breaker has closed"))
		is.True(h.Elapsed() > 2*time.Minute) // each of the two probes waits for a cooldown
	})
}

func TestDrainReleasesMessagesBlockedByBreaker(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		stages.AckSink(in, newFailingSink(0), stream.Intercept(stages.Breaker(1, time.Hour)))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "frrr")
	})
}

func TestStagesShareALimiter(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		limit := stream.Intercept(stages.NewLimiter(10, time.Second).Intercept)
		flowtest.AddRecordingSink(h, stages.Map(h.AddSliceSource(10), flowtest.Identity, limit, stream.Workers(4)), limit)
		is.NoErr(h.Run())
		is.Equal(h.Elapsed().Round(ms), 1900*ms) // 20 calls at 10 per second
	})
}

func TestInvalidInterceptorArgumentIsReportedBeforeFirstReceive(t *testing.T) {
	for name, interceptor := range map[string]stream.Interceptor{
		"Retry": stages.Retry(0, 0), "Timeout": stages.Timeout(0), "Breaker": stages.Breaker(0, 0), "NewLimiter": stages.NewLimiter(0, 0).Intercept,
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(2)
			flowtest.AddRecordingSink(h, in, stream.Intercept(interceptor))
			is.True(flowtest.ErrorContainsAll(h.Run(), "AckSink", name))
			is.Equal(b.GetOutcomeCodes(), "--") // nothing was received
		})
	}
}
