package sqs_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestSentGroupsKeepTheirOrderThroughDelayAndRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{})
		var failed atomic.Bool
		h.server.SetFault(func(c sqstest.Call) (f sqstest.Fault) {
			for i, e := range c.Entries {
				if e.Body == "a0" {
					f.Delay = time.Second
				} else if e.Body == "b17" && !failed.Swap(true) {
					f.Entries = map[int]sqstest.EntryFault{i: {Code: "InternalError"}}
				}
			}
			return f
		})
		_, err := h.SendAll(t.Context(), slices.Concat(newOutgoingSeries("a", 35), newOutgoingSeries("b", 35), newOutgoingSeries("c", 35)))
		is.NoErr(err)
		is.Equal(h.Stats().Retries, int64(1))
		for _, group := range []string{"a", "b", "c"} {
			is.Equal(h.getStoredBodies(group), getOutgoingBodies(newOutgoingSeries(group, 35)))
		}
	})
}

func TestManyGroupsShareFullBatchesEvenWhileClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.SendBatch(10, time.Hour))
		for g := range 50 {
			h.sendAsyncAll(newOutgoingSeries(fmt.Sprint(g, "-"), 4)...)
		}
		h.sendAsyncAll(newOutgoingSeries("long", 6)...)
		startedAt := time.Now()
		is.NoErr(h.Close(t.Context()))
		is.True(time.Since(startedAt) < time.Second)
		is.Equal(h.queue.Stats().Sent, 206)
		is.True(h.getSendRequestCount() <= 26)
	})
}

func TestFailedSendStopsItsSuccessorsAndNoOtherGroup(t *testing.T) {
	for _, buffer := range []int{100, 2} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.SendBuffer(buffer, 1<<20))
			h.failFirstAttempts(map[string]sqstest.EntryFault{"a1": {Code: "InvalidMessageContents"}})
			a := newOutgoingSeries("a", 4)
			h.sendAsyncAll(a...) // with the small buffer, a3 is waiting for buffer space when a1 fails
			h.sendAsyncAll(newOutgoingSeries("b", 2)...)
			h.mustFlush()
			is.True(errors.Is(h.errorsByBody["a1"], sqs.ErrInvalidMessage))
			for _, successor := range []string{"a2", "a3"} {
				is.True(errors.Is(h.errorsByBody[successor], sqs.ErrGroupBroken))
				is.True(!errors.Is(h.errorsByBody[successor], sqs.ErrInvalidMessage))
			}
			is.Equal(h.getStoredBodies("a"), []string{"a0"})
			is.Equal(h.getStoredBodies("b"), []string{"b0", "b1"})

			_, err := h.SendAll(t.Context(), a[1:])
			is.NoErr(err) // the failure does not affect later sends
			is.Equal(h.getStoredBodies("a"), getOutgoingBodies(a))
		})
	}
}

func TestSendAllStopsAGroupAtAnyFailure(t *testing.T) {
	for _, body := range []string{"", "rejected"} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.SendBuffer(2, 1<<20))
			h.failFirstAttempts(map[string]sqstest.EntryFault{"rejected": {Code: "InvalidMessageContents"}})
			messages := slices.Concat(newOutgoingSeries("a", 20), newOutgoingSeries("b", 1))
			messages[1].Body = body
			results, err := h.SendAll(t.Context(), messages)
			is.True(errors.Is(err, sqs.ErrInvalidMessage))
			for _, successor := range results[2:20] {
				is.True(errors.Is(successor.Err, sqs.ErrGroupBroken))
			}
			is.Equal(h.getStoredBodies("a"), []string{"a0"})
			is.True(results[20].SequenceNumber != "")
		})
	}
}

func TestPackedGroupsFillRequestsAndRetryInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.PackGroups())
		h.failFirstAttempts(map[string]sqstest.EntryFault{"a8": {Code: "InternalError"}, "a9": {Omit: true}})
		_, err := h.SendAll(t.Context(), newOutgoingSeries("a", 35))
		is.NoErr(err)
		is.Equal(h.getStoredBodies("a"), getOutgoingBodies(newOutgoingSeries("a", 35)))
		is.Equal(h.getSendRequestCount(), 5)
	})
}

func TestOvertakeInAPackedRequestIsReported(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.PackGroups(), sqs.SendBatch(4, 0))
		h.failFirstAttempts(map[string]sqstest.EntryFault{"a1": {Code: "InternalError"}, "a3": {Code: "InternalError"}})
		results, _ := h.SendAll(t.Context(), newOutgoingSeries("a", 5))
		for i, expected := range []error{nil, sqs.ErrOvertaken, nil, sqs.ErrGroupBroken, sqs.ErrGroupBroken} {
			is.True(errors.Is(results[i].Err, expected))
		}
		is.Equal(h.getStoredBodies("a"), []string{"a0", "a2"})
	})
}

func TestFIFOMessageRequiresAGroupAndNoDelay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{})
		for expected, m := range map[string]sqs.Outgoing{
			"needs a GroupID": {Body: "m"},
			"no Delay":        {Body: "m", GroupID: "a", Delay: time.Second},
		} {
			_, err := h.Send(t.Context(), m)
			is.True(errors.Is(err, sqs.ErrInvalidMessage) && strings.Contains(err.Error(), expected))
		}
		is.Equal(h.server.Requests().Total, 0)
	})
}

func TestQueueDeduplicationSettingIsRespected(t *testing.T) {
	for _, contentBased := range []bool{true, false} {
		for _, lookupErrorCode := range []string{"", "InternalError", "AccessDenied"} {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{ContentDeduplication: contentBased})
				h.server.SetFault(func(c sqstest.Call) sqstest.Fault {
					if c.Action == "GetQueueAttributes" && c.Nth == 1 {
						return sqstest.Fault{Code: lookupErrorCode}
					}
					return sqstest.Fault{}
				})
				_, err := h.SendAll(t.Context(), slices.Repeat([]sqs.Outgoing{{Body: "same", GroupID: "a"}}, 3))
				is.NoErr(err)
				is.Equal(h.queue.Stats().Sent, map[bool]int{true: 1, false: 3}[contentBased])
				is.True(h.server.Requests().Total <= 5) // the setting is read once
			})
		}
	}
}

func TestRetryAfterALostResponseIsDeduplicated(t *testing.T) {
	for _, fault := range []sqstest.Fault{{DropResponse: true}, {HalfBody: true}} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{})
			h.failNthSend(1, fault)
			_, err := h.Send(t.Context(), sqs.Outgoing{Body: "m", GroupID: "a"})
			is.NoErr(err)
			is.Equal(h.queue.Stats().Sent, 1)
			is.Equal(h.queue.Stats().Deduplicated, 1)
		})
	}
}

func TestMessageForwardedToItsOwnQueueIsNotDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{ContentDeduplication: true})
		h.queue.Put(sqstest.Message{Body: "m", GroupID: "a"})
		received := sqs.Message{Body: "m", GroupID: "a", DeduplicationID: h.queue.Messages()[0].DeduplicationID}
		_, err := h.Send(t.Context(), received.Forward())
		is.NoErr(err)
		is.Equal(h.getStoredBodies("a"), []string{"m", "m"})
	})
}

func TestForwardedMessagesWithEqualBodiesAreAllStored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{ContentDeduplication: true})
		h.failNthSend(1, sqstest.Fault{DropResponse: true})
		for i := range 10 {
			forwarded := sqs.Message{ID: fmt.Sprint(i), Queue: "standard", Body: "same"}.Forward()
			forwarded.GroupID = "a"
			_, err := h.Send(t.Context(), forwarded)
			is.NoErr(err)
		}
		is.Equal(len(h.getStoredBodies("a")), 10)
	})
}

func TestSendAllStopsTheGroupThatBeforeSendAssigns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.BeforeSend(func(_ context.Context, m sqs.Outgoing) (sqs.Outgoing, error) {
			m.GroupID = m.Body[:1]
			return m, nil
		}))
		results, _ := h.SendAll(t.Context(), []sqs.Outgoing{{Body: "a0\x00"}, {Body: "a1"}, {Body: "b0"}})
		for i, expected := range []error{sqs.ErrInvalidMessage, sqs.ErrGroupBroken, nil} {
			is.True(errors.Is(results[i].Err, expected))
		}
	})
}
