package sqs_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestSingleSendDoesNotLinger(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		for i, m := range newOutgoingSeries("", 3) {
			startedAt := time.Now()
			receipt, err := h.Send(t.Context(), m)
			is.NoErr(err)
			is.Equal(time.Since(startedAt), sendRoundTrip)
			is.Equal(receipt.MessageID, h.queue.Messages()[i].ID)
		}
	})
}

func TestSendBatchLingersUntilItsWaitOrAFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendBatch(5, time.Minute))
		startedAt := time.Now()
		_, err := h.Send(t.Context(), sqs.Outgoing{Body: "alone"})
		is.NoErr(err)
		h.sendAsyncAll(newOutgoingSeries("", 7)...)
		h.mustFlush()
		is.Equal(time.Since(startedAt), time.Minute+2*sendRoundTrip)
		is.Equal(h.Stats(), sqs.ProducerStats{Sent: 8, Requests: 3})
	})
}

func TestBusyProducerFillsBatchesAndReturnsEachCallersReceipt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		var senders sync.WaitGroup
		var bodiesByID sync.Map
		for series := range slices.Chunk(newOutgoingSeries("", 256*10), 10) {
			senders.Go(func() {
				for _, m := range series {
					receipt, _ := h.Send(t.Context(), m)
					bodiesByID.Store(receipt.MessageID, m.Body)
				}
			})
		}
		senders.Wait()
		is.Equal(h.queue.Stats().Sent, 2560)
		is.True(float64(h.getSendRequestCount()) <= 0.11*2560)
		for _, m := range h.queue.Messages() {
			body, _ := bodiesByID.Load(m.ID)
			is.Equal(body, m.Body)
		}
	})
}

func TestOnlyTransientlyFailedEntriesAreRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{}, sqs.SendRequests(1))
		h.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			return map[int]sqstest.Fault{
				1: {Entries: map[int]sqstest.EntryFault{3: {Code: "InternalError"}, 7: {Code: "InvalidMessageContents"}, 9: {Omit: true}}},
				2: {Code: "InternalError"},
			}[c.Nth]
		})
		messages := newOutgoingSeries("", 25)
		results, err := h.SendAll(t.Context(), messages)
		is.True(errors.Is(err, sqs.ErrInvalidMessage))
		for i, result := range results {
			is.Equal(result.Err != nil, i == 7)
			is.Equal(result.MessageID == "", i == 7)
		}
		expected := slices.Delete(getOutgoingBodies(messages), 7, 8)
		is.Equal(slices.Sorted(slices.Values(h.getStoredBodies(""))), slices.Sorted(slices.Values(expected)))
		is.Equal(h.Stats().Retries, int64(12))
	})
}

func TestHungSendIsRetriedAndDoesNotBlockOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		h.failNthSend(1, sqstest.Fault{Hang: true})
		h.sendAsyncAll(sqs.Outgoing{Body: "hung"})
		time.Sleep(time.Second)
		_, err := h.Send(t.Context(), sqs.Outgoing{Body: "next"})
		is.NoErr(err)
		h.mustFlush()
		is.Equal(h.getStoredBodies(""), []string{"next", "hung"})
	})
}

func TestRetriesSurviveAShortOutageAndEndInALongOne(t *testing.T) {
	for outage, expectSent := range map[time.Duration]bool{20 * time.Second: true, time.Hour: false} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q", sqstest.QueueConfig{})
			startedAt := time.Now()
			h.server.SetFault(func(sqstest.Call) sqstest.Fault {
				if time.Since(startedAt) < outage {
					return sqstest.Fault{Err: sqstest.ErrRefused}
				}
				return sqstest.Fault{}
			})
			_, err := h.Send(t.Context(), sqs.Outgoing{Body: "m"})
			is.Equal(err == nil, expectSent)
			is.True(time.Since(startedAt) < 36*time.Second)
			is.True(h.getSendRequestCount() < 25)
		})
	}
}

func TestSendToAMissingQueueFailsImmediatelyAndCreatesNothing(t *testing.T) {
	is := is.New(t)
	server := sqstest.New()
	p, err := sqs.NewProducer(server.Client(), "odrers")
	is.NoErr(err)
	_, err = p.Send(t.Context(), sqs.Outgoing{Body: "m"})
	_, missing := errors.AsType[*types.QueueDoesNotExist](err)
	is.True(missing && strings.Contains(err.Error(), `"odrers"`))
	is.True(strings.Contains(err.Error(), "sqs:GetQueueUrl")) // SQS reports a denied lookup as a missing queue
	is.Equal(server.Requests().Total, 1)

	server.CreateQueue("odrers", sqstest.QueueConfig{})
	_, err = p.Send(t.Context(), sqs.Outgoing{Body: "m"})
	is.NoErr(err)
	is.NoErr(p.Close(t.Context()))
}

func TestBatchesAreSplitByBytesAndOnlyOversizedMessagesFail(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, limit := range []int{1 << 20, 256 << 10} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q", sqstest.QueueConfig{MaxMessageSize: limit})
			sizes := append(slices.Repeat([]int{300 << 10}, 10), limit, limit+1, 100)
			var messages []sqs.Outgoing
			for _, size := range sizes {
				m := sqs.Outgoing{}.With("kind", sqs.StringAttribute("größe"))
				bodySize := size - m.Size()
				m.Body = strings.Repeat("€", bodySize/3) + strings.Repeat("x", bodySize%3)
				messages = append(messages, m)
			}
			results, _ := h.SendAll(t.Context(), messages)
			sentCount := 0
			for i, result := range results {
				is.Equal(errors.Is(result.Err, sqs.ErrInvalidMessage), sizes[i] > limit)
				if result.Err == nil {
					sentCount++
				}
			}
			is.Equal(sentCount, map[int]int{1 << 20: 12, 256 << 10: 2}[limit])
			is.Equal(h.queue.Stats().Sent, sentCount)
			is.True(h.getSendRequestCount() <= 6) // no request was rejected as a whole
		})
	}
}

func TestProducerAdaptsToAServerWithTheLegacyRequestLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		h.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			if len(c.Entries) > 1 {
				return sqstest.Fault{Code: "BatchRequestTooLong"}
			}
			return sqstest.Fault{}
		})
		messages := slices.Repeat([]sqs.Outgoing{{Body: strings.Repeat("x", 200_000)}}, 4)
		_, err := h.SendAll(t.Context(), messages)
		is.NoErr(err)
		before := h.getSendRequestCount()
		_, err = h.SendAll(t.Context(), messages)
		is.NoErr(err)
		is.Equal(h.getSendRequestCount()-before, 4)
		is.Equal(h.queue.Stats().Sent, 8)
	})
}

func TestInvalidMessagesFailIndividuallyBeforeAnyRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		messages := newOutgoingSeries("", 10)
		for _, name := range "abcdefghij" {
			messages[0] = messages[0].With(string(name), sqs.NumberAttribute(1))
		}
		messages[3].Body = "control\a"
		messages[6] = messages[6].With("note", sqs.StringAttribute(""))
		results, err := h.SendAll(t.Context(), messages)
		is.True(strings.Contains(err.Error(), "2 of 10"))
		is.True(strings.Contains(results[3].Err.Error(), "U+0007"))
		is.True(strings.Contains(results[6].Err.Error(), `"note": the value is empty`))
		is.Equal(len(h.getStoredBodies("")), 8)
		is.Equal(h.getSendRequestCount(), 1)
	})
}

func TestEveryFieldOfAMessageArrives(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		const trace = "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"
		attributes := map[string]sqs.Attribute{"n": sqs.NumberAttribute(7)}
		h.sendAsyncAll(sqs.Outgoing{
			Body: "m", Attributes: attributes, Delay: 1100 * time.Millisecond,
			GroupID: "tenant", DeduplicationID: "for FIFO only", TraceHeader: trace,
		})
		clear(attributes) // the producer has its own copy
		h.mustFlush()
		m := h.queue.Messages()[0]
		is.Equal(*m.Attributes["n"].StringValue, "7")
		is.Equal([]string{m.GroupID, m.DeduplicationID, m.TraceHeader}, []string{"tenant", "", trace})
		time.Sleep(1900 * time.Millisecond)
		is.Equal(h.queue.Stats().Delayed, 1) // the delay was rounded up
	})
}

func TestBeforeSendSeesTheSendersContextAndPrecedesValidation(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		errNoTenant := errors.New("no tenant")
		h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{},
			sqs.BeforeSend(func(ctx context.Context, m sqs.Outgoing) (sqs.Outgoing, error) {
				if m.GroupID, _ = ctx.Value(key{}).(string); m.GroupID == "" {
					return m, errNoTenant
				}
				return m, nil
			}),
			sqs.BeforeSend(func(_ context.Context, m sqs.Outgoing) (sqs.Outgoing, error) {
				m.Body = "pointer for " + m.GroupID
				return m, nil
			}))
		_, err := h.Send(context.WithValue(t.Context(), key{}, "acme"), sqs.Outgoing{Body: strings.Repeat("x", 2<<20)})
		is.NoErr(err)
		_, err = h.Send(t.Context(), sqs.Outgoing{Body: "m"})
		is.Equal(err, errNoTenant)
		is.Equal(h.getStoredBodies("acme"), []string{"pointer for acme"})
	})
}

func TestNewProducerNamesAnInvalidOption(t *testing.T) {
	for expected, option := range map[string]sqs.ProducerOption{
		"SendBatch(11":      sqs.SendBatch(11, 0),
		"SendRequests(0)":   sqs.SendRequests(0),
		"SendBuffer(1, 0)":  sqs.SendBuffer(1, 0),
		"SendRetryFor(-1s)": sqs.SendRetryFor(-time.Second),
		"needs a FIFO":      sqs.PackGroups(),
		"BeforeSend(nil)":   sqs.BeforeSend(nil),
		"option is nil":     nil,
	} {
		if _, err := sqs.NewProducer(sqstest.New().Client(), "q", option); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("got %v, expected %q", err, expected)
		}
	}
}
