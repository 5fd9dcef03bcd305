package stages_test

import (
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// deadLetter is the arguments of one call of a DeadLetter's store function.
type deadLetter struct {
	value     int
	stageName string
	cause     string
}

// newDeadLetter returns a DeadLetter interceptor that records the messages that it stores.
func newDeadLetter(attempts int) (stream.Interceptor, *flowtest.SyncList[deadLetter]) {
	stored := new(flowtest.SyncList[deadLetter])
	return stages.DeadLetter(attempts, func(_ context.Context, v int, stageName string, cause error) error {
		stored.Add(deadLetter{v, stageName, cause.Error()})
		return nil
	}), stored
}

// addRedeliveringBroker adds a source of n messages, each of which is delivered up to five times.
func addRedeliveringBroker(h *flowtest.Harness, n int) (*flowtest.Broker, intStream) {
	b, in := h.AddBroker(n)
	b.Redeliver, b.MaxAttempts = true, 5
	return b, in
}

func failPermanently(context.Context, int) error { return stream.Permanent(errInjected) }

func TestDeadLetterMovesMessageOnGivenAttempt(t *testing.T) {
	interceptor, stored := newDeadLetter(3)
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := addRedeliveringBroker(h, 3)
		stages.AckSink(in, newFailingSink(1), stream.Name("save"))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeHistory(1), "ffd")
		is.Equal(stored.All(), []deadLetter{{1, "save", "injected failure"}})
		is.True(b.GetLastOutcome(1).DeadLettered && errors.Is(b.GetLastOutcome(1).Reason, errInjected))
		is.True(!b.GetLastOutcome(0).DeadLettered)
		is.True(h.HasLogLine("dead-lettered", "save", "m1", "injected failure"))
		snapshot := h.GetStageSnapshot("save")
		is.Equal(snapshot.DeadLettered, uint64(1))
		is.Equal(snapshot.Discarded, uint64(0))
	}, stream.Intercept(interceptor))
}

func TestDeadLetterMovesPermanentFailureAtOnceAndAcknowledgesAfterStore(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := addRedeliveringBroker(h, 1)
		stages.AckSink(in, failPermanently, stream.Intercept(stages.DeadLetter(3, func(ctx context.Context, _ int, _ string, _ error) error {
			return flowtest.Sleep(ctx, time.Second)
		})))
		h.Start()
		flowtest.AdvanceTime(999 * ms)
		is.Equal(b.GetOutcomeHistory(0), "?")
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeHistory(0), "d")
	})
}

func TestMessageIsRetriedIfDeadLetterStoreFails(t *testing.T) {
	for reason, fail := range map[string]func() error{
		"EOF":                   func() error { return io.EOF },
		"unexpected EOF":        func() error { return stream.Discard(io.ErrUnexpectedEOF) },
		"panic: injected panic": func() error { panic("injected panic") },
		"Goexit":                func() error { runtime.Goexit(); return nil },
	} {
		flowtest.RunSubtest(t, reason, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := addRedeliveringBroker(h, 1)
			var callCount atomic.Int32
			stages.AckSink(in, failPermanently, stream.Intercept(stages.DeadLetter(3, func(context.Context, int, string, error) error {
				if callCount.Add(1) == 1 {
					return fail()
				}
				return nil
			})))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeHistory(0), "fd")
			is.Equal(h.GetStageSnapshot("AckSink").DeadLettered, uint64(1))
			is.True(h.HasLogLine("could not be dead-lettered", reason, "m0"))
		})
	}
}

func TestDeadLetterMovesOnlyPoisonMemberOfBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		interceptor, stored := newDeadLetter(1)
		b, in := addRedeliveringBroker(h, 8)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(stages.Batch(in, 8, time.Second), newAtomicSink(&calls, stream.Permanent(errInjected), 6), stream.Intercept(interceptor))
		is.NoErr(h.Run())
		is.Equal(stored.All(), []deadLetter{{6, "AckSink", "injected failure"}})
		is.Equal(b.GetOutcomeCodes(), "dddddddd")
	})
}

func TestDeadLetterMovesMessageOnceIfSeveralOfItsPartsFail(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		interceptor, stored := newDeadLetter(1)
		b, in := addRedeliveringBroker(h, 1)
		stages.AckSink(stages.FlatMap(in, emitThreeChildren), failPermanently, stream.Intercept(interceptor))
		is.NoErr(h.Run())
		is.Equal(len(stored.All()), 1)
		is.Equal(b.GetOutcomeHistory(0), "d")
	})
}

func TestOuterOnErrorDecidesBeforeMessageIsDeadLettered(t *testing.T) {
	for name, test := range map[string]struct {
		result          error
		expectedHistory string
		isDeadLettered  bool
	}{
		"discard":   {nil, "d", false},
		"unchanged": {errInjected, "ffd", true},
		"permanent": {stream.Permanent(errInjected), "d", true},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			interceptor, stored := newDeadLetter(3)
			onError := stages.OnError(func(context.Context, stream.Info, error) error { return test.result })
			b, in := addRedeliveringBroker(h, 1)
			stages.AckSink(in, newFailingSink(0), stream.Intercept(onError, interceptor))
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeHistory(0), test.expectedHistory)
			is.Equal(b.GetLastOutcome(0).DeadLettered, test.isDeadLettered)
			is.Equal(len(stored.All()) == 1, test.isDeadLettered)
		})
	}
}

func TestMessageThatOuterRetrySavesIsNotDeadLettered(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		interceptor, stored := newDeadLetter(1)
		b, in := addRedeliveringBroker(h, 1)
		callCount := 0
		stages.AckSink(in, func(ctx context.Context, _ int) error {
			callCount++
			return newFailingSink(1)(ctx, callCount)
		}, stream.Intercept(stages.Retry(2, ms), interceptor))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeHistory(0), "d")
		is.Equal(len(stored.All()), 0)
	})
}

func TestDeadLetterOfOneStageIgnoresFailuresOfOtherStages(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		interceptor, stored := newDeadLetter(1)
		b, in := h.AddBroker(3)
		parsed := stages.Map(in, func(ctx context.Context, v int) (int, error) { return v, newFailingSink(0)(ctx, v) },
			stream.Name("parse"), stream.Intercept(interceptor))
		stages.AckSink(parsed, newFailingSink(1))
		is.NoErr(h.Run())
		is.Equal(stored.All(), []deadLetter{{0, "parse", "injected failure"}})
		is.Equal(b.GetOutcomeCodes(), "dfd")
	})
}

func TestPipelineDeadLetterCoversFailuresOutsideCallbacks(t *testing.T) {
	panicOnOne := func(v int) bool {
		if v == 1 {
			panic("injected failure")
		}
		return true
	}
	settleAll := func(items <-chan stream.Item[int]) {
		for item := range items {
			item.Done(newFailingSink(1)(item.Context(), item.Value))
		}
	}
	for stageName, build := range map[string]func(intStream){
		"Filter":  func(in intStream) { stages.AckSink(stages.Filter(in, panicOnOne), flowtest.NoopSink) },
		"GroupBy": func(in intStream) { stages.AckSink(ordering.GroupBy(in, panicOnOne), flowtest.NoopSink) },
		"BatchBy": func(in intStream) { stages.AckSink(stages.BatchBy(in, panicOnOne, 2, ms), flowtest.NoopSink) },
		"ToChan":  func(in intStream) { go settleAll(stream.ToChan(in)) },
		"Via": func(in intStream) {
			stages.AckSink(stream.Via(in, func(_ context.Context, items <-chan stream.Item[int], _ chan<- stream.Item[int]) error {
				settleAll(items)
				return nil
			}), flowtest.NoopSink)
		},
	} {
		interceptor, stored := newDeadLetter(2)
		flowtest.RunSubtest(t, stageName, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := addRedeliveringBroker(h, 3)
			build(in)
			is.NoErr(h.Run())
			is.Equal(b.GetOutcomeHistory(1), "fd")
			is.Equal(len(stored.All()), 1)
			is.Equal(stored.All()[0].stageName, stageName)
			is.True(strings.Contains(stored.All()[0].cause, "injected failure"))
		}, stream.Intercept(interceptor))
	}
}

func TestDeadLetterOfTypeThatNoSourceEmitsIsRejected(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, failPermanently, stream.Intercept(stages.DeadLetter(1, func(context.Context, string, string, error) error { return nil })))
		is.True(flowtest.ErrorContainsAll(h.Run(), "AckSink", "DeadLetter", "type string"))
		is.Equal(b.GetOutcomeCodes(), "-")
	})
}

func TestDeadLetterIgnoresMessagesOfOtherTypes(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		texts, submitter := stream.FromSubmitter[string](h.Pipeline)
		submitter.Close()
		stages.AckSink(texts, func(context.Context, string) error { return nil })
		stages.AckSink(in, failPermanently, stream.Intercept(stages.DeadLetter(1, func(context.Context, string, string, error) error { return nil })))
		is.NoErr(h.Run())
		is.Equal(b.GetOutcomeCodes(), "f")
	})
}

func TestDeadLetterDoesNotHideFailureOfLocalItem(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		interceptor, stored := newDeadLetter(1)
		stages.AckSink(h.AddSliceSource(1), failPermanently, stream.Intercept(interceptor))
		is.True(errors.Is(h.Run(), errInjected))
		is.Equal(len(stored.All()), 0)
	})
}

func TestDeadLetterRejectsInvalidArgumentsBeforeFirstReceive(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, flowtest.NoopSink, stream.Intercept(stages.DeadLetter[int](0, nil)))
		is.True(flowtest.ErrorContainsAll(h.Run(), "DeadLetter's attempts", "DeadLetter's function"))
		is.Equal(b.GetReceiveCount(), 0)
	})
}
