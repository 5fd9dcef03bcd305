package broker_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

var errLeaseLost = errors.New("lease lost")

// revokeLease revokes message v once the pipeline is blocked, and waits until it is blocked again.
func revokeLease(b *flowtest.LeaseBroker, v int) {
	flowtest.AdvanceTime(time.Millisecond)
	b.GetMessage(v).Revoke(errLeaseLost)
	flowtest.AdvanceTime(0)
}

func sleepOneHour[T any](ctx context.Context, _ T) error { return flowtest.Sleep(ctx, time.Hour) }

func getConstantKey(int) string { return "key" }

// emitMembers makes each member a child of the whole batch.
func emitMembers(_ context.Context, batch []int, emit func(int) error) (err error) {
	for _, v := range batch {
		err = emit(v)
	}
	return err
}

func TestRevokeCancelsCallbackAndPreventsStart(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		var causes flowtest.SyncList[error]
		stages.AckSink(in, func(ctx context.Context, v int) error {
			err := sleepOneHour(ctx, v)
			causes.Add(err)
			return err
		})
		h.Start()
		revokeLease(b, 1)
		revokeLease(b, 0)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "rrd")
		is.Equal(causes.All(), []error{errLeaseLost, nil})
		is.Equal(h.GetStageSnapshot("AckSink").Failed, uint64(0))
	})
}

func TestRevokedMessageLeavesItsOpenBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		b.Unbounded = true
		got := flowtest.AddRecordingSink(h, stages.Batch(in, 10, time.Second))
		h.Start()
		revokeLease(b, 1)
		flowtest.AdvanceTime(time.Second)
		is.Equal(got.All(), [][]int{{0, 2}})
		is.Equal(b.GetOutcomeCodes(), "drd")
	})
}

func TestRevokeOfOneMemberCancelsCallbackOfItsBatch(t *testing.T) {
	// A source that can hold its messages retries the other members locally.
	for expectedCodes, canHold := range map[string]bool{"rrr": false, "ddr": true} {
		flowtest.RunSubtest(t, expectedCodes, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddLeaseBroker(3, broker.Config{CanHold: canHold})
			stages.AckSink(stages.Batch(in, 3, time.Second), sleepOneHour)
			h.Start()
			revokeLease(b, 2)
			is.NoErr(h.Wait())
			is.Equal(b.GetOutcomeCodes(), expectedCodes)
		})
	}
}

func TestHeldItemIsReleasedByRevokeAndFailsAsLeakAfterTimeOut(t *testing.T) {
	for name, test := range map[string]struct {
		endLease     func(*broker.Message[int], error)
		expectedCode string
		isLeak       bool
	}{
		"Revoke":  {(*broker.Message[int]).Revoke, "r", false},
		"TimeOut": {(*broker.Message[int]).TimeOut, "f", true},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddLeaseBroker(1, broker.Config{})
			b.Unbounded = true
			items := stream.ToChan(in)
			h.Start()
			item := <-items
			ctx := item.Context()
			flowtest.AdvanceTime(time.Minute)
			test.endLease(b.GetMessage(0), errLeaseLost)
			flowtest.AdvanceTime(0)
			is.Equal(context.Cause(ctx), errLeaseLost)
			item.Done(nil)
			is.NoErr(h.Stop())
			is.Equal(b.GetOutcomeCodes(), test.expectedCode)
			is.Equal(h.HasLogLine("leak", "ToChan", "m0"), test.isLeak)
		})
	}
}

func TestRevokeReleasesSuccessorsEvenIfCallbackSucceeds(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{Redelivery: broker.Ordered, HasKeys: true})
		b.Group = getConstantKey
		stages.AckSink(in, func(context.Context, int) error {
			time.Sleep(time.Second)
			return nil
		})
		h.Start()
		revokeLease(b, 0)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "drr")
	})
}

func TestMessageThatIsRevokedDuringChannelSendIsNotReceived(t *testing.T) {
	for name, addReader := range map[string]func(stream.Stream[int], func(<-chan stream.Item[int])){
		"ToChan": func(in stream.Stream[int], read func(<-chan stream.Item[int])) { go read(stream.ToChan(in)) },
		"Via": func(in stream.Stream[int], read func(<-chan stream.Item[int])) {
			stages.AckSink(stream.Via(in, func(_ context.Context, items <-chan stream.Item[int], _ chan<- stream.Item[int]) error {
				read(items)
				return nil
			}), flowtest.NoopSink)
		},
	} {
		flowtest.RunSubtest(t, name, func(t *testing.T, h *flowtest.Harness) {
			is := is.New(t)
			b, in := h.AddLeaseBroker(2, broker.Config{})
			var got flowtest.SyncList[int]
			addReader(in, func(items <-chan stream.Item[int]) {
				time.Sleep(time.Second)
				for item := range items {
					got.Add(item.Value)
					item.Done(nil)
				}
			})
			h.Start()
			revokeLease(b, 0)
			is.NoErr(h.Wait())
			is.Equal(b.GetOutcomeCodes(), "rd")
			is.Equal(got.All(), []int{1})
		})
	}
}

func TestRevokeOfOneMemberEndsChildrenOfItsBatch(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		var origins flowtest.SyncList[[]int]
		stages.AckSink(stages.FlatMap(stages.Batch(in, 3, time.Second), emitMembers), func(ctx context.Context, v int) error {
			origins.Add(stream.Origins[int](ctx))
			return sleepOneHour(ctx, v)
		})
		h.Start()
		revokeLease(b, 2)
		is.NoErr(h.Wait())
		is.Equal(origins.All(), [][]int{{0, 1, 2}}) // only the first child has started
		is.Equal(b.GetOutcomeCodes(), "rrr")
	})
}

func TestChildOfBatchThatIsHeldPastLeaseOfOneMemberIsReleased(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		items := stream.ToChan(stages.FlatMap(stages.Batch(in, 3, time.Second), emitMembers))
		h.Start()
		<-items
		revokeLease(b, 2)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "rrr")
	})
}

func TestRevokeAfterMapBatchCancelsOnlyThatMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		stages.AckSink(stages.MapBatch(in, 3, time.Second, flowtest.Identity), sleepOneHour, stream.Workers(3))
		h.Start()
		revokeLease(b, 1)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "drd")
	})
}

func TestNoStageStartsMessageAfterItsDeadlineUnlessItIsExtended(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		b.Prepare = func(message *broker.Message[int]) { message.SetDeadline(time.Now().Add(time.Minute)) }
		var started flowtest.SyncList[int]
		stages.AckSink(in, func(ctx context.Context, v int) error {
			started.Add(v)
			return sleepOneHour(ctx, v)
		})
		h.Start()
		flowtest.AdvanceTime(30 * time.Second)
		b.GetMessage(2).SetDeadline(time.Now().Add(3 * time.Hour))
		is.NoErr(h.Wait())
		is.Equal(started.All(), []int{0, 2})
		is.Equal(b.GetOutcomeCodes(), "drd")
	})
}

func TestTimeOutFailsStartedMessageAndReleasesWaitingMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(2, broker.Config{})
		stages.AckSink(in, sleepOneHour)
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		b.GetMessage(1).TimeOut(errLeaseLost)
		b.GetMessage(0).TimeOut(errLeaseLost)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "fr")
		is.True(errors.Is(b.GetLastOutcome(0).Err, errLeaseLost))
		is.Equal(h.Elapsed(), time.Minute)
	})
}

func TestDeadLetterMovesTimedOutMessageButNoRevokedMessage(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(2, broker.Config{})
		deadLetter := stages.DeadLetter(1, func(context.Context, int, string, error) error { return nil })
		stages.AckSink(in, sleepOneHour, stream.Workers(2), stream.Intercept(deadLetter))
		h.Start()
		revokeLease(b, 0)
		b.GetMessage(1).TimeOut(errLeaseLost)
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "rd")
		is.True(b.GetLastOutcome(1).DeadLettered)
	})
}

func TestWithdrawReleasesWaitingMessageAndLetsStartedMessageFinish(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(3, broker.Config{})
		stages.AckSink(in, sleepOneHour)
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		b.GetMessage(0).Withdraw()
		b.GetMessage(1).Withdraw()
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "drd")
		is.Equal(h.Elapsed(), 2*time.Hour)
	})
}

func TestWithdrawImmediatelyReleasesLaterMessagesOfItsKey(t *testing.T) {
	flowtest.RunTest(t, func(t *testing.T, h *flowtest.Harness) {
		is := is.New(t)
		b, in := h.AddLeaseBroker(4, broker.Config{Redelivery: broker.Ordered, HasKeys: true})
		b.Group = getConstantKey
		stages.AckSink(in, sleepOneHour)
		h.Start()
		flowtest.AdvanceTime(time.Minute)
		b.GetMessage(2).Withdraw()
		flowtest.AdvanceTime(0)
		is.Equal(b.GetOutcomeCodes(), "??rr")
		is.NoErr(h.Wait())
		is.Equal(b.GetOutcomeCodes(), "ddrr")
	})
}
