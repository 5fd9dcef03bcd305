package sqs_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestFullBufferAppliesBackpressure(t *testing.T) {
	for size, capacity := range map[int]int64{1: 5, 400: 2, 5000: 1} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendBuffer(5, 1000))
			h.server.SetLatency(5 * time.Second)
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			var err error
			for err == nil {
				err = h.SendAsync(ctx, sqs.Outgoing{Body: strings.Repeat("x", size)}, nil)
			}
			is.Equal(err, context.DeadlineExceeded)
			is.Equal(h.Stats().Buffered, capacity)
			h.mustFlush()
			is.Equal(h.Stats().Sent, capacity) // the end of the context canceled no accepted message
		})
	}
}

func TestSendAllAcceptsMoreThanTheBufferHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendBuffer(3, 1000))
		_, err := h.SendAll(t.Context(), newOutgoingSeries("", 50))
		is.NoErr(err)
		is.Equal(h.queue.Stats().Sent, 50)
	})
}

func TestCanceledSendAllDropsItsUnsentMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendBatch(10, time.Minute))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		results, _ := h.SendAll(ctx, newOutgoingSeries("", 12))
		for i, result := range results {
			is.Equal(errors.Is(result.Err, context.DeadlineExceeded), i >= 10)
		}
		h.mustFlush()
		is.Equal(h.queue.Stats().Sent, 10)
	})
}

func TestFlushDoesNotWaitForLaterMessages(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		h.failNthSend(2, sqstest.Fault{Delay: 5 * time.Second})
		h.sendAsyncAll(sqs.Outgoing{Body: "before"})
		time.AfterFunc(time.Millisecond, func() { h.sendAsyncAll(sqs.Outgoing{Body: "after"}) })
		h.mustFlush()
		is.Equal(h.getStoredBodies(""), []string{"before"})
	})
}

func TestFlushReportsFailuresThatHadNoCallback(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		h.failNthSend(1, sqstest.Fault{Code: "AccessDenied"})
		is.NoErr(h.SendAsync(t.Context(), sqs.Outgoing{Body: "m"}, nil))
		is.True(strings.Contains(h.Flush(t.Context()).Error(), "sqs:SendMessage permission"))
		is.NoErr(h.Flush(t.Context()))
	})
}

func TestCloseFlushesRejectsNewMessagesAndIsIdempotent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendBatch(10, time.Hour))
		h.sendAsyncAll(newOutgoingSeries("", 13)...)
		startedAt := time.Now()
		is.NoErr(h.Close(t.Context()))
		is.Equal(time.Since(startedAt), sendRoundTrip)
		is.Equal(len(h.errorsByBody), 13)
		is.NoErr(h.Close(t.Context()))

		late := sqs.Outgoing{Body: "late"}
		_, err := h.Send(t.Context(), late)
		is.Equal(err, sqs.ErrProducerClosed)
		is.Equal(h.SendAsync(t.Context(), late, nil), sqs.ErrProducerClosed)
		_, err = h.SendAll(t.Context(), []sqs.Outgoing{late})
		is.True(errors.Is(err, sqs.ErrProducerClosed))
		is.Equal(h.queue.Stats().Sent, 13)
	})
}

func TestCloseAtItsDeadlineFailsRemainingMessagesAndUnblocksSenders(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, sqs.SendBuffer(3, 1000))
		h.server.SetFault(func(sqstest.Call) sqstest.Fault { return sqstest.Fault{Hang: true} })
		var sender sync.WaitGroup
		sender.Go(func() { h.sendAsyncAll(newOutgoingSeries("a", 5)...) })
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		startedAt := time.Now()
		err := h.Close(ctx)
		sender.Wait()
		is.Equal(time.Since(startedAt), time.Second)
		is.True(errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "3 messages"))
		is.Equal(len(h.errorsByBody), 5)
		for _, err := range h.errorsByBody {
			is.True(errors.Is(err, sqs.ErrProducerClosed))
		}
	})
}

// The synctest bubble also fails the test if a goroutine leaks.
func TestResultsAreAccurateAndGroupsOrderedUnderFaultsAndAnyClose(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			random := rand.New(rand.NewPCG(seed, 0))
			options := []sqs.ProducerOption{sqs.SendBuffer(1+random.IntN(60), 1<<20), sqs.SendRequests(1 + random.IntN(4))}
			if seed%2 == 0 {
				options = append(options, sqs.PackGroups())
			}
			h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{}, options...)
			h.server.SetFault(sqstest.Flaky(seed, 0.15))
			groups := strings.Split("abcdef", "")
			var senders sync.WaitGroup
			for _, group := range groups {
				senders.Go(func() { h.sendAsyncAll(newOutgoingSeries(group, 10)...) })
			}
			time.Sleep(time.Duration(random.IntN(800)) * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(random.IntN(300))*time.Millisecond)
			defer cancel()
			senders.Go(func() { _ = h.Close(ctx) })
			_ = h.Close(ctx)
			senders.Wait()
			time.Sleep(sendRoundTrip) // an abandoned request may still arrive

			is.Equal(len(h.errorsByBody), 60)
			is.Equal(h.Stats().Buffered, int64(0))
			for _, group := range groups {
				stored := h.getStoredBodies(group)
				is.True(slices.IsSorted(stored))
				is.Equal(len(slices.Compact(slices.Clone(stored))), len(stored))
				for _, body := range getOutgoingBodies(newOutgoingSeries(group, 10)) {
					if err := h.errorsByBody[body]; !errors.Is(err, sqs.ErrProducerClosed) {
						is.Equal(slices.Contains(stored, body), err == nil)
					}
				}
			}
		})
	}
}
