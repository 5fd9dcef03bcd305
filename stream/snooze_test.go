package stream_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// newReminder returns a sink that snoozes the value 0 until dueTime, and records when each value is done.
func newReminder(h *flowtest.Harness, dueTime time.Duration, doneTimes *flowtest.SyncList[time.Duration]) func(context.Context, int) error {
	return func(_ context.Context, v int) error {
		if v == 0 && h.Elapsed() < dueTime {
			return fmt.Errorf("not due: %w", stream.Snooze(dueTime-h.Elapsed()))
		}
		doneTimes.Add(h.Elapsed())
		return nil
	}
}

func TestSnoozeIsNoFailureAndBlocksNoOtherItem(t *testing.T) {
	for name, addSource := range map[string]func(*flowtest.Harness) stream.Stream[int]{
		"local":  func(h *flowtest.Harness) stream.Stream[int] { return h.AddSliceSource(3) },
		"broker": func(h *flowtest.Harness) stream.Stream[int] { _, in := h.AddBroker(3); return in },
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			var doneTimes flowtest.SyncList[time.Duration]
			mapped := stages.Map(addSource(h), func(_ context.Context, v int) (int, error) { return v, nil })
			stages.AckSink(mapped, newReminder(h, time.Hour, &doneTimes), stream.Intercept(stages.Retry(3, 0)))
			h.Start()
			flowtest.AdvanceTime(time.Minute)
			is.Equal(h.GetStageSnapshot("AckSink").SuspendReasons, map[string]int{"snooze": 1})
			is.NoErr(h.Wait())
			is.Equal(doneTimes.All(), []time.Duration{0, 0, time.Hour})
			is.Equal(h.GetStageSnapshot("Map").In, uint64(3))
			is.Equal(h.GetStageSnapshot("AckSink").Failed, uint64(0))
			is.True(!h.HasLogLine("not due"))
		})
	}
}

func TestSnoozeOfOneMemberRepeatsOnlyThatMember(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(3)
		var calls flowtest.SyncList[[]int]
		stages.AckSink(stages.Batch(in, 3, time.Hour), func(_ context.Context, batch []int) error {
			if calls.Add(slices.Clone(batch)); len(batch) == 3 {
				return stream.Partial(map[int]error{1: stream.Snooze(time.Minute)})
			}
			return nil
		})
		is.NoErr(h.Run())
		is.Equal(calls.All(), [][]int{{0, 1, 2}, {1}})
		is.Equal(b.GetOutcomeCodes(), "ddd")
	})
}

func TestSnoozeThatOutlastsLeaseFailsWithReason(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(1, broker.Config{CanHold: true})
		b.Unbounded = true
		b.Prepare = func(m *broker.Message[int]) { m.HoldUntil = time.Now().Add(time.Hour) }
		stages.AckSink(in, newReminder(h, 72*time.Hour, new(flowtest.SyncList[time.Duration])))
		h.Start()
		flowtest.AdvanceTime(59 * time.Minute)
		is.Equal(b.GetOutcomeCodes(), "?")
		flowtest.AdvanceTime(2 * time.Minute)
		is.Equal(b.GetOutcomeCodes(), "f")
		is.True(flowtest.ErrorContainsAll(b.GetLastOutcome(0).Err, "after its lease ends", "cannot defer"))
	})
}

func TestDrainReleasesSnoozedMessageWithItsRemainingDelay(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddBroker(1)
		stages.AckSink(in, newReminder(h, time.Hour, new(flowtest.SyncList[time.Duration])))
		h.Start()
		flowtest.AdvanceTime(10 * time.Minute)
		is.NoErr(h.Stop())
		is.Equal(b.GetLastOutcome(0), stream.Outcome{Status: stream.Released, Delay: 50 * time.Minute, Delayed: true})
	})
}

func TestErrorShowsItsRequestedDelay(t *testing.T) {
	is := is.New(t)
	for err, expected := range map[error]time.Duration{
		stream.Snooze(time.Hour): time.Hour,
		fmt.Errorf("wrapped: %w", stream.RetryAfter(flowtest.ErrInjected, time.Second)): time.Second,
	} {
		delay, ok := stream.GetDelay(err)
		is.True(ok)
		is.Equal(delay, expected)
	}
	_, ok := stream.GetDelay(flowtest.ErrInjected)
	is.True(!ok)
	is.True(!stream.IsSnooze(errors.Join(stream.Snooze(time.Hour), flowtest.ErrInjected)))

	tooLong := stream.Snooze(15 * 24 * time.Hour)
	is.True(!stream.IsSnooze(tooLong) && strings.Contains(tooLong.Error(), "at most 336h"))
}

func TestRedeliverSetsDelayOnAnyBroker(t *testing.T) {
	backoff := stream.Redeliver(stream.Linear(time.Minute, time.Minute))
	for name, c := range map[string]struct {
		redelivery broker.Redelivery
		history    string
	}{"redelivered": {broker.Unordered, "ffd"}, "retried in the process": {broker.Never, "d"}} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddLeaseBroker(1, broker.Config{Redelivery: c.redelivery, CanHold: true})
			b.Redeliver = true
			var callTimes flowtest.SyncList[time.Duration]
			stages.AckSink(in, func(context.Context, int) error {
				if callTimes.Add(h.Elapsed()); len(callTimes.All()) < 3 {
					return flowtest.ErrInjected
				}
				return nil
			})
			is.NoErr(h.Run())
			is.Equal(callTimes.All(), []time.Duration{0, time.Minute, 3 * time.Minute})
			is.Equal(b.GetOutcomeHistory(0), c.history)
		}, backoff)
	}
}
