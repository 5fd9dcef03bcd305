package broker_test

import (
	"context"
	"io"
	"math"
	"strconv"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// addLog adds a source of n messages that it never redelivers, in which even and odd messages have different keys.
func addLog(h *flowtest.Harness, n int) (*flowtest.LeaseBroker, stream.Stream[int]) {
	b, in := h.AddLeaseBroker(n, broker.Config{Redelivery: broker.Never, HasKeys: true, CanHold: true})
	b.Group = func(v int) string { return strconv.Itoa(v % 2) }
	return b, in
}

// newFlakySink returns a sink callback that returns err for the first failureCount passes of message 0, and records each success.
func newFlakySink(failureCount int, err error, saved *flowtest.SyncList[int]) func(context.Context, int) error {
	return func(ctx context.Context, v int) error {
		for message := range broker.ListMessages[int](ctx) {
			if v == 0 && message.CountLocalRetries() < failureCount {
				return err
			}
		}
		saved.Add(v)
		return nil
	}
}

func TestMessageThatIsNeverRedeliveredIsRetriedLocallyAndBlocksOnlyItsKey(t *testing.T) {
	for name, err := range map[string]error{"failed": io.EOF, "permanent": stream.Permanent(io.EOF), "released": stream.ErrReleased} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := addLog(h, 4)
			var saved flowtest.SyncList[int]
			stages.AckSink(in, newFlakySink(5, err, &saved))
			is.NoErr(h.Run())
			is.Equal(saved.All(), []int{1, 3, 0, 2})
			is.Equal(b.GetOutcomeHistory(0), "d")
			is.True(time.Second < h.Elapsed() && h.Elapsed() < 10*time.Second) // five delays that double from about 100 ms
		})
	}
}

func TestLocalRetryWaitsForDelayThatErrorRequests(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		_, in := addLog(h, 1)
		stages.AckSink(in, newFlakySink(1, stream.RetryAfter(io.EOF, time.Hour), new(flowtest.SyncList[int])))
		is.NoErr(h.Run())
		is.Equal(h.Elapsed(), time.Hour)
	})
}

func TestLocalRetriesCountTowardDeadLetterAndKeyContinues(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := addLog(h, 4)
		var saved flowtest.SyncList[int]
		deadLetter := stages.DeadLetter(3, func(context.Context, int, string, error) error { return nil })
		stages.AckSink(in, newFlakySink(math.MaxInt, io.EOF, &saved), stream.Intercept(deadLetter))
		is.NoErr(h.Run())
		is.True(b.GetLastOutcome(0).DeadLettered)
		is.Equal(h.GetStageSnapshot("AckSink").Failed, uint64(3))
		is.Equal(saved.All(), []int{1, 3, 2})
	})
}

func TestDrainOrWithdrawEndsLocalRetriesAndStartsNoSuccessor(t *testing.T) {
	for name, stop := range map[string]func(*flowtest.Harness, *flowtest.LeaseBroker){
		"drain": func(h *flowtest.Harness, _ *flowtest.LeaseBroker) { h.Drain() },
		"Withdraw": func(_ *flowtest.Harness, b *flowtest.LeaseBroker) {
			b.GetMessage(2).Withdraw()
			b.GetMessage(0).Withdraw()
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := addLog(h, 4)
			stages.AckSink(in, newFlakySink(math.MaxInt, io.EOF, new(flowtest.SyncList[int])))
			h.Start()
			flowtest.AdvanceTime(time.Hour)
			is.Equal(b.GetOutcomeCodes(), "?d?d")
			stop(h, b)
			is.NoErr(h.Wait())
			is.Equal(b.GetOutcomeCodes(), "rdrd")
			is.Equal(h.Elapsed(), time.Hour)
		})
	}
}
