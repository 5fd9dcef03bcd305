package stages_test

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	"github.com/sluice/sluice/stream"
)

// newLookup returns a MapBatch function that multiplies each value by 10, and otherwise behaves as sink does.
func newLookup(sink func(context.Context, []int) error) func(context.Context, []int) ([]int, error) {
	return func(ctx context.Context, batch []int) ([]int, error) {
		results := make([]int, len(batch))
		for i, v := range batch {
			results[i] = 10 * v
		}
		return results, sink(ctx, batch)
	}
}

func TestMapBatchEmitsOneResultForEachInputInOrder(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(7)
		var calls flowtest.SyncList[[]int]
		got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 3, time.Second, newLookup(newAtomicSink(&calls, nil))))
		is.NoErr(h.Run())
		is.Equal(calls.All(), [][]int{{0, 1, 2}, {3, 4, 5}, {6}})
		is.Equal(got.All(), []int{0, 10, 20, 30, 40, 50, 60})
		is.Equal(b.GetOutcomeCodes(), "ddddddd")
	})
}

func TestMapBatchCallsFunctionAfterMaxWait(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		got := flowtest.AddRecordingSink(h, stages.MapBatch(addTimedSource(h, 0, 30, 200), 10, 100*ms, newLookup(flowtest.NoopSink)))
		is.NoErr(h.Run())
		is.Equal(got.Times.All(), toDurations(100, 100, 300))
	})
}

func TestMapBatchEmitsOnlyResultsThatPartialDoesNotName(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		errs := map[int]error{1: errInjected, 2: stream.Discard(io.EOF), 3: stream.RetryAfter(io.EOF, time.Minute), 4: stream.ErrReleased}
		got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 6, time.Second, newLookup(func(context.Context, []int) error {
			return stream.Partial(errs)
		})))
		is.NoErr(h.Run())
		is.Equal(got.All(), []int{0, 50})
		is.Equal(b.GetOutcomeCodes(), "dfdfrd")
		is.True(errors.Is(b.GetLastOutcome(1).Err, errInjected))
		is.True(errors.Is(b.GetLastOutcome(2).Reason, io.EOF))
		is.Equal(b.GetLastOutcome(3).Delay, time.Minute)
	})
}

func TestMapBatchNeedsNoResultsIfPartialNamesEveryMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(2)
		flowtest.AddRecordingSink(h, stages.MapBatch(in, 2, time.Second, func(context.Context, []int) ([]int, error) {
			return nil, stream.Partial(map[int]error{0: errInjected, 1: stream.Discard(io.EOF)})
		}))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "fd")
	})
}

func TestRetryOfMapBatchPassesOnlyFailedMembersAndKeepsOrder(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(6)
		var calls flowtest.SyncList[[]int]
		failureCounts := map[int]int{1: 1, 3: 9, 4: 2}
		got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 6, time.Second, func(_ context.Context, batch []int) ([]string, error) {
			calls.Add(slices.Clone(batch))
			attempt, results, errs := len(calls.All()), make([]string, len(batch)), map[int]error{}
			for i, v := range batch {
				if results[i] = fmt.Sprintf("%d on attempt %d", v, attempt); attempt <= failureCounts[v] {
					errs[i] = errInjected
				}
			}
			return results, stream.Partial(errs)
		}, stream.Intercept(stages.Retry(3, ms))))
		is.NoErr(h.Run())
		is.Equal(calls.All(), [][]int{{0, 1, 2, 3, 4, 5}, {1, 3, 4}, {3, 4}})
		is.Equal(got.All(), []string{"0 on attempt 1", "1 on attempt 2", "2 on attempt 1", "4 on attempt 3", "5 on attempt 1"})
		is.Equal(b.GetOutcomeCodes(), "dddfdd")
	})
}

func TestGoexitInALaterAttemptFailsOnlyTheMembersOfThatAttempt(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 4, time.Second, func(_ context.Context, batch []int) ([]int, error) {
			if len(batch) < 4 {
				runtime.Goexit()
			}
			return batch, stream.Partial(map[int]error{2: errInjected})
		}, stream.Intercept(stages.Retry(3, ms))))
		is.NoErr(h.Run())
		is.Equal(got.All(), []int{0, 1, 3})
		is.Equal(b.GetOutcomeCodes(), "ddfd")
	})
}

func TestMapBatchResultOfWrongLengthFailsBatch(t *testing.T) {
	for name, test := range map[string]struct {
		resultCount int
		err         error
	}{
		"too few":                 {resultCount: 2},
		"too many":                {resultCount: 4},
		"none":                    {},
		"only those that succeed": {2, stream.Partial(map[int]error{0: errInjected})},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			got := flowtest.AddRecordingSink(h, stages.MapBatch(h.AddSliceSource(3), 3, 0, func(context.Context, []int) ([]int, error) {
				return make([]int, test.resultCount), test.err
			}, stream.Name("lookup")))
			is.True(flowtest.ErrorContainsAll(h.Run(), "lookup", fmt.Sprintf("%d results for 3 inputs", test.resultCount)))
			is.Equal(len(got.All()), 0)
		})
	}
}

func TestMapBatchIsolatesMemberThatFailsWholeBatch(t *testing.T) {
	for reason, fail := range map[string]func([]int) ([]int, error){
		"injected failure":       func([]int) ([]int, error) { return nil, stream.Permanent(errInjected) },
		"panic: injected panic":  func([]int) ([]int, error) { panic("injected panic") },
		"Goexit":                 func([]int) ([]int, error) { runtime.Goexit(); return nil, nil },
		"0 results for 1 inputs": func(batch []int) ([]int, error) { return batch[1:], nil },
	} {
		flowtest.RunSubtest(t, reason, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(8)
			got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 8, time.Second, func(_ context.Context, batch []int) ([]int, error) {
				if slices.Contains(batch, 5) {
					return fail(batch)
				}
				return batch, nil
			}))
			is.NoErr(h.Run())
			is.Equal(slices.Sorted(slices.Values(got.All())), []int{0, 1, 2, 3, 4, 6, 7})
			is.Equal(b.GetOutcomeCodes(), "dddddfdd")
			is.True(flowtest.ErrorContainsAll(b.GetLastOutcome(5).Err, reason))
		})
	}
}

func TestEachResultOfMapBatchHasContextAndOutcomeOfItsOwnMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(4)
		var origins flowtest.SyncList[[]int]
		results := stages.MapBatch(in, 4, time.Second, newLookup(func(ctx context.Context, _ []int) error {
			origins.Add(stream.Origins[int](ctx))
			return nil
		}))
		stages.AckSink(results, func(ctx context.Context, v int) error {
			origins.Add(stream.Origins[int](ctx))
			time.Sleep(time.Second)
			return newFailingSink(10)(ctx, v)
		})
		h.Start()
		flowtest.AdvanceTime(2 * time.Second)
		is.Equal(b.GetOutcomeCodes(), "df??") // no message waits for the rest of its batch
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "dfdd")
		is.Equal(origins.All(), [][]int{{0, 1, 2, 3}, {0}, {1}, {2}, {3}})
	})
}

func TestMapBatchKeepsOrderOfFIFOGroupsThroughFailure(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(12)
		b.Group, b.Unbounded, b.MaxResponseSize = func(v int) string { return strconv.Itoa(v % 3) }, true, 12
		var (
			calls     flowtest.SyncList[[]int]
			hasFailed atomic.Bool
		)
		got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 10, time.Second, newLookup(newPartialSink(&calls, func(v int) error {
			if v == 4 && !hasFailed.Swap(true) {
				return errInjected
			}
			return nil
		})), stream.Workers(4)), stream.Workers(4))
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		is.NoErr(h.Stop())
		is.Equal(calls.All()[0], []int{0, 1, 2}) // a batch has one message of each group
		for group := range 3 {
			results := slices.DeleteFunc(got.All(), func(result int) bool { return result/10%3 != group })
			is.Equal(results, []int{10 * group, 10*group + 30, 10*group + 60, 10*group + 90})
		}
		is.Equal(b.GetOutcomeCodes(), strings.Repeat("d", 12))
	})
}

func TestFailedLocalMemberOfMapBatchEndsRunAfterEarlierMembers(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var calls flowtest.SyncList[[]int]
		results := stages.MapBatch(h.AddSliceSource(100), 4, 0, newLookup(newPartialSink(&calls, failValues(errInjected, 6))))
		got := flowtest.AddRecordingSink(h, results)
		is.True(errors.Is(h.Run(), errInjected))
		is.Equal(calls.All(), [][]int{{0, 1, 2, 3}, {4, 5, 6, 7}})
		is.Equal(got.All()[:6], []int{0, 10, 20, 30, 40, 50})
		is.True(!slices.Contains(got.All(), 60))
	})
}

func TestOnErrorDiscardsLocalMemberOfMapBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		var calls flowtest.SyncList[[]int]
		lookup := newLookup(newPartialSink(&calls, failValues(io.EOF, 1, 4)))
		got := flowtest.AddRecordingSink(h, stages.MapBatch(h.AddSliceSource(6), 3, 0, lookup, stream.Intercept(discardEOF)))
		is.NoErr(h.Run())
		is.Equal(got.All(), []int{0, 20, 30, 50})
	})
}

func TestMapBatchEmitsNoResultOfDiscardedBatch(t *testing.T) {
	for name, interceptor := range map[string]stream.Interceptor{
		"next is not called": func(context.Context, stream.Info, func(context.Context) error) error { return nil },
		"next fails": func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
			_ = next(ctx)
			return nil
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddBroker(3)
			lookup := newLookup(func(context.Context, []int) error { return errInjected })
			got := flowtest.AddRecordingSink(h, stages.MapBatch(in, 3, time.Second, lookup, stream.Intercept(interceptor)))
			is.NoErr(h.Run())
			is.Equal(len(got.All()), 0)
			is.Equal(b.GetOutcomeCodes(), "ddd")
		})
	}
}

func TestMapBatchRunsOneBatchOnEachWorker(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		lookup := newLookup(func(ctx context.Context, _ []int) error { return flowtest.Sleep(ctx, time.Second) })
		got := flowtest.AddRecordingSink(h, stages.MapBatch(h.AddSliceSource(40), 5, 0, lookup, stream.Workers(4)))
		is.NoErr(h.Run())
		is.Equal(len(got.All()), 40)
		is.Equal(h.Elapsed(), 2*time.Second)
	})
}

func TestMapBatchRejectsInvalidArguments(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		in := stages.MapBatch(h.AddSliceSource(1), 0, -time.Second, newLookup(flowtest.NoopSink))
		flowtest.AddRecordingSink(h, stages.MapBatch[int, int](in, 1, 0, nil, stream.Parking(1)))
		is.True(flowtest.ErrorContainsAll(h.Run(), "MapBatch", "size", "wait", "-1s", "function", "Parking"))
	})
}
