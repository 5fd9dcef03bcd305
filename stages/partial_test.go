package stages_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// newPartialSink returns a batch sink that records its calls and fails each member for which getError is non-nil.
func newPartialSink(calls *flowtest.SyncList[[]int], getError func(v int) error) func(context.Context, []int) error {
	return func(_ context.Context, batch []int) error {
		calls.Add(slices.Clone(batch))
		errs := map[int]error{}
		for i, v := range batch {
			errs[i] = getError(v)
		}
		return stream.Partial(errs)
	}
}

func failValues(err error, values ...int) func(int) error {
	return func(v int) error {
		if slices.Contains(values, v) {
			return err
		}
		return nil
	}
}

// newAtomicSink returns a batch sink that records its calls and returns err for a batch with any of invalidValues.
func newAtomicSink(calls *flowtest.SyncList[[]int], err error, invalidValues ...int) func(context.Context, []int) error {
	return func(_ context.Context, batch []int) error {
		calls.Add(slices.Clone(batch))
		if slices.ContainsFunc(batch, func(v int) bool { return slices.Contains(invalidValues, v) }) {
			return err
		}
		return nil
	}
}

// addRunOfFive adds a stream of the single run 1 to 5, which accumulates while the run of 0 is being filtered out.
func addRunOfFive(h *flowtest.Harness) (*flowtest.Broker, stream.Stream[[]int]) {
	b, in := h.AddBroker(1)
	b.Unbounded = true
	time.AfterFunc(ms, func() { b.Send(5) })
	return b, stages.Filter(ordering.GroupRuns(in, constantKey, 10), func(run []int) bool {
		time.Sleep(10 * ms)
		return run[0] != 0
	})
}

func TestPartialErrorFailsOnlyListedMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(100)
		stages.AckSink(stages.Batch(in, 100, time.Hour), func(context.Context, []int) error {
			is.Equal(b.GetOutcomeCodes(), strings.Repeat("?", 100)) // nothing is settled before the handler ends
			return stream.Partial(map[int]error{9: errInjected, 50: stream.RetryAfter(errInjected, time.Minute)})
		})
		is.NoErr(h.Run())
		is.Equal(strings.Count(b.GetOutcomeCodes(), "d"), 98)
		is.Equal(b.GetOutcomeHistory(9)+b.GetOutcomeHistory(50), "ff")
		is.Equal(b.GetLastOutcome(50).Delay, time.Minute)
	})
}

func TestBatchErrorDeterminesMemberOutcomes(t *testing.T) {
	secondMemberError := stream.Partial(map[int]error{1: errInjected})
	withErrorHandler := func(f func(error) error) stream.Option {
		return stream.Intercept(stages.OnError(func(_ context.Context, _ stream.Info, err error) error { return f(err) }))
	}
	for name, c := range map[string]struct {
		err   error
		codes string
		opt   stream.Option
	}{
		"an unclassified error":     {err: errInjected, codes: "fff"},
		"no member named":           {err: stream.Partial(map[int]error{1: nil}), codes: "ddd"},
		"wrapped":                   {err: fmt.Errorf("save: %w", secondMemberError), codes: "dfd"},
		"joined with another error": {err: errors.Join(secondMemberError, io.EOF), codes: "fff"},
		"an index past the end":     {err: stream.Partial(map[int]error{3: errInjected}), codes: "fff"},
		"a negative index":          {err: stream.Partial(map[int]error{-1: stream.Discard(errInjected)}), codes: "fff"},
		"one member discarded":      {err: stream.Partial(map[int]error{0: stream.Discard(errInjected), 2: errInjected}), codes: "ddf"},
		"discarded as a whole":      {err: stream.Discard(secondMemberError), codes: "ddd"},
		"a discard among failures":  {err: errors.Join(stream.Discard(errInjected), io.EOF), codes: "fff"},
		"OnError discards":          {err: secondMemberError, codes: "ddd", opt: withErrorHandler(func(error) error { return nil })},
		"OnError returns Permanent": {err: secondMemberError, codes: "dfd", opt: withErrorHandler(stream.Permanent)},
		"OnError replaces":          {err: secondMemberError, codes: "dfd", opt: withErrorHandler(func(error) error { return io.EOF })},
		"an interceptor's own failure": {err: secondMemberError, codes: "fff", opt: stream.Intercept(
			func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
				_ = next(ctx)
				return io.ErrClosedPipe
			})},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(3)
			stages.AckSink(stages.Batch(in, 3, time.Hour), func(context.Context, []int) error { return c.err }, c.opt)
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), c.codes)
		})
	}
}

func TestPartialErrorAppliesToNestedBatches(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		stages.AckSink(stages.Batch(stages.Batch(in, 2, time.Hour), 3, time.Hour), func(context.Context, [][]int) error {
			return stream.Partial(map[int]error{0: stream.Partial(map[int]error{1: errInjected}), 2: errInjected})
		})
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfddff")
	})
}

func TestPartialErrorAfterMapIsIsolated(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		reversed := stages.Map(stages.Batch(in, 3, time.Hour), func(_ context.Context, batch []int) ([]int, error) {
			slices.Reverse(batch)
			return batch, nil
		})
		stages.AckSink(reversed, newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 0)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "fdd")
	})
}

func TestPartialErrorAppliesToManualAck(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		ch := stream.ToChan(stages.Batch(in, 3, time.Hour))
		h.Start()
		(<-ch).Done(stream.Partial(map[int]error{2: errInjected}))
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "ddf")
	})
}

func TestPartialErrorStopsPipelineWithLocalSource(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		stages.AckSink(stages.Batch(h.AddSliceSource(3), 3, 0), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 1)))
		is.True(errors.Is(h.Run(), errInjected))
	})
}

func TestRetryPassesOnlyFailedMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(5)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(stages.Batch(in, 5, time.Hour), newPartialSink(&calls, func(v int) error {
			if v == 3 || v == 1 && len(calls.All()) == 1 {
				return errInjected
			}
			return nil
		}), stream.Intercept(stages.Retry(3, ms)))
		is.NoErr(h.Run())
		is.Equal(calls.All(), [][]int{{0, 1, 2, 3, 4}, {1, 3}, {3}})
		is.Equal(b.GetOutcomeCodes(), "dddfd")
	})
}

func TestRetrySkipsBatchWithNoRetryableMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		var calls flowtest.SyncList[[]int]
		errs := []error{nil, stream.Permanent(errInjected), stream.Discard(errInjected)}
		stages.AckSink(stages.Batch(in, 3, time.Hour), newPartialSink(&calls, func(v int) error { return errs[v] }), stream.Intercept(stages.Retry(3, ms)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfd")
		is.Equal(len(calls.All()), 1)
	})
}

func TestDrainBetweenAttemptsAcknowledgesSuccessfulMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		stages.AckSink(stages.Batch(in, 3, time.Hour), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 1)),
			stream.Intercept(stages.Retry(2, 0), stages.NewLimiter(1, time.Hour).Intercept))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.NoErr(h.Stop())
		is.Equal(b.GetOutcomeCodes(), "dfd")
	})
}

func TestFailureInOrderedRun(t *testing.T) {
	for name, c := range map[string]struct {
		err   error
		codes string
		calls [][]int
	}{
		"has the rest retried":                   {errInjected, "dddfdd", [][]int{{1, 2, 3, 4, 5}, {4, 5}}},
		"that is discarded has the rest retried": {stream.Discard(errInjected), "dddddd", [][]int{{1, 2, 3, 4, 5}, {4, 5}}},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, runs := addRunOfFive(h)
			var calls flowtest.SyncList[[]int]
			stages.AckSink(runs, newPartialSink(&calls, failValues(c.err, 3)))
			h.Start()
			flowtest.AdvanceTime(time.Second)
			is.Equal(b.GetOutcomeCodes(), c.codes)
			is.Equal(calls.All(), c.calls)
		})
	}
}

func TestBisectIsolatesFailingMemberInLogarithmicCalls(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(64)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(stages.Batch(in, 64, time.Hour), stages.Bisect(newAtomicSink(&calls, errInjected, 37)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 37)+"f"+strings.Repeat("d", 26))
		is.Equal(len(calls.All()), 13)
	})
}

func TestBisectIsolatesPanickingMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		stages.AckSink(stages.Batch(in, 4, time.Hour), stages.Bisect(func(_ context.Context, batch []int) error {
			if slices.Contains(batch, 2) {
				panic(errInjected)
			}
			return nil
		}))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "ddfd")
	})
}

func TestBisectKeepsOrderOfRun(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, runs := addRunOfFive(h)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(runs, stages.Bisect(newAtomicSink(&calls, errInjected, 2, 4)))
		h.Start()
		flowtest.AdvanceTime(time.Second)
		is.Equal(b.GetOutcomeCodes(), "ddfdfd")
		is.Equal(calls.All(), [][]int{{1, 2, 3, 4, 5}, {1, 2}, {1}, {2}, {3, 4, 5}, {3}, {4, 5}, {4}, {5}})
	})
}

func TestBisectDoesNotSplitOnRetryAfter(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(stages.Batch(in, 4, time.Hour), stages.Bisect(newAtomicSink(&calls, stream.RetryAfter(errInjected, time.Minute), 0)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "ffff")
		is.Equal(len(calls.All()), 1)
	})
}

func TestBisectPreservesClassOfWrappedPartialError(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := h.AddBroker(4)
		stages.AckSink(stages.Batch(in, 4, time.Hour), stages.Bisect(func(context.Context, []int) error {
			return stream.Fatal(stream.Partial(map[int]error{1: errInjected}))
		}))
		is.True(errors.Is(h.Run(), errInjected))
	})
}

func TestPartialErrorAppliesAfterGroupByOrTee(t *testing.T) {
	type batches = stream.Stream[[]int]
	for name, addStages := range map[string]func(batches) batches{
		"Tee":     func(in batches) batches { return stages.Merge(stages.Tee(in)) },
		"GroupBy": func(in batches) batches { return ordering.GroupBy(in, func([]int) int { return 0 }) },
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(6)
			stages.AckSink(addStages(stages.Batch(in, 3, time.Hour)), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 1)))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeCodes(), "dfdddd")
		})
	}
}

func TestPartialErrorAfterGroupByAndMapIsIsolated(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		grouped := ordering.GroupBy(stages.Batch(in, 3, time.Hour), func([]int) int { return 0 })
		stages.AckSink(stages.Map(grouped, flowtest.Identity), newPartialSink(new(flowtest.SyncList[[]int]), failValues(errInjected, 1)))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "dfd")
	})
}

func TestRetryExcludesPermanentFailuresAndReportsThem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		var calls flowtest.SyncList[[]int]
		errs := []error{nil, stream.Permanent(errInjected), stream.Discard(errInjected), errInjected}
		stages.AckSink(stages.Batch(in, 4, time.Hour), newPartialSink(&calls, func(v int) error {
			if len(calls.All()) > 1 {
				return nil
			}
			return errs[v]
		}), stream.Intercept(stages.Retry(3, ms)))
		is.NoErr(h.Run())
		is.Equal(calls.All(), [][]int{{0, 1, 2, 3}, {3}})
		is.Equal(b.GetOutcomeCodes(), "dfdd")
	})
}
