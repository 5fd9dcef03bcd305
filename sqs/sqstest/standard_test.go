package sqstest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestHistoryRecordsEveryEvent(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{Delay: 2 * time.Second}, func(f *fixture) {
		start := time.Now()
		getTimeAt := func(s time.Duration) time.Time { return start.Add(s * time.Second) }
		f.queue.Send("a")
		f.Equal(f.queue.Stats().Delayed, 1)
		f.NoErr(f.changeVisibility(f.pollMessages(1, 20)[0], 5))
		time.Sleep(time.Minute)
		redelivered := f.receiveMessages(1)[0]
		f.Equal(redelivered.Attributes["ApproximateReceiveCount"], "2")
		f.NoErr(f.deleteMessage(redelivered))

		f.Equal(f.queue.History()[0].Events, []sqstest.Event{
			{Kind: sqstest.Sent, At: getTimeAt(0)},
			{Kind: sqstest.Received, At: getTimeAt(2), Visibility: 30 * time.Second},
			{Kind: sqstest.VisibilityChanged, At: getTimeAt(2), Visibility: 5 * time.Second},
			{Kind: sqstest.Lapsed, At: getTimeAt(7)},
			{Kind: sqstest.Received, At: getTimeAt(62), Visibility: 30 * time.Second},
			{Kind: sqstest.Deleted, At: getTimeAt(62)},
		})
		f.Equal(f.queue.Stats(), sqstest.Stats{Sent: 1, Received: 2, Lapsed: 1, Deleted: 1})

		f.server.SetHistory(false)
		f.queue.Send("b")
		f.Equal(len(f.queue.History()), 1)
		f.Equal(f.queue.Messages()[0].Body, "b")
	})
}

func TestLongPollEndsAtTheFirstMessageOrItsWait(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{Wait: 7 * time.Second}, func(f *fixture) {
		start := time.Now()
		f.Equal(len(f.receiveMessages(10)), 0)
		f.Equal(time.Since(start), 7*time.Second) // the queue's wait time
		time.AfterFunc(3*time.Second, func() { f.queue.Send("a") })
		f.Equal(joinBodies(f.pollMessages(10, 20)), "a")
		f.Equal(time.Since(start), 10*time.Second)
		f.Equal(f.server.Requests(), sqstest.Requests{Total: 2, EmptyReceives: 1, ByAction: map[string]int{"ReceiveMessage": 2}})
	})
}

func TestCanceledPollReceivesMessagesUntilItsWaitEnds(t *testing.T) {
	for _, c := range []struct {
		delay    time.Duration
		inFlight int
	}{{0, 1}, {18 * time.Second, 1}, {20 * time.Second, 0}} {
		runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
			ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
			defer cancel()
			_, err := f.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{QueueUrl: f.url, WaitTimeSeconds: 20})
			f.True(errors.Is(err, context.DeadlineExceeded))
			f.queue.Put(sqstest.Message{Body: "a", Delay: c.delay})
			time.Sleep(25 * time.Second)
			f.Equal(f.queue.Stats().InFlight, c.inFlight)
		})
	}
}

func TestStandardHandleStaysValidUntilItsMessageIsDeleted(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.queue.Send("a")
		superseded := f.receiveMessages(1)[0]
		time.Sleep(time.Minute)
		f.NoErr(f.changeVisibility(superseded, 10)) // expired, but not received again
		f.Equal(f.queue.Stats().InFlight, 1)

		newest := f.pollMessages(1, 20)[0]
		f.NoErr(f.changeVisibility(superseded, 10))
		f.NoErr(f.deleteMessage(superseded))
		f.Equal(f.queue.Stats().Deleted, 1)

		time.Sleep(time.Minute)
		f.NoErr(f.deleteMessage(newest))
		f.NoErr(f.deleteMessage(newest))
		f.Equal(f.queue.Stats().Deleted, 1)
		f.Equal(getErrorCode(f.changeVisibility(newest, 10)), "InvalidParameterValue")

		f.True(hasErrorType[*types.ReceiptHandleIsInvalid](f.deleteMessage(types.Message{ReceiptHandle: new("junk")})))
		f.True(hasErrorType[*types.ReceiptHandleIsInvalid](f.withQueue(f.server.CreateQueue("other", queueConfig{})).deleteMessage(newest)))
	})
}

func TestVisibilityEndsTwelveHoursAfterTheFirstReceive(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.queue.Send("a")
		m := f.receiveMessages(1)[0]
		time.Sleep(time.Second)
		f.Equal(getErrorCode(f.changeVisibility(m, 43200)), "InvalidParameterValue")
		f.NoErr(f.changeVisibility(m, 43199))
		time.Sleep(13 * time.Hour)
		m = f.receiveMessages(1)[0]
		f.Equal(getErrorCode(f.changeVisibility(m, 1)), "InvalidParameterValue")
		f.NoErr(f.changeVisibility(m, 0))
	})
}

func TestDuplicateIsDeliveredWhileTheFirstIsInFlight(t *testing.T) {
	for _, beforeReceive := range []bool{true, false} {
		runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
			id := f.queue.Put(sqstest.Message{ID: `not "a" uuid`, Body: "a"})
			f.True(!beforeReceive || f.queue.Duplicate(id))
			first := f.receiveMessages(10)
			f.True(beforeReceive || f.queue.Duplicate(id))
			f.NoErr(f.changeVisibility(first[0], 60))
			second := f.receiveMessages(10)
			f.Equal(*second[0].MessageId, id)
			f.True(*first[0].ReceiptHandle != *second[0].ReceiptHandle)
			f.Equal(len(f.receiveMessages(10)), 0)
			f.Equal(len(f.deleteBatch(first[0], second[0]).Successful), 2)
			f.True(!f.queue.Duplicate(id))
		})
	}
}

func TestRedriveMovesAMessageAfterItsLastDelivery(t *testing.T) {
	runInVirtualTime(t, "dead", queueConfig{}, func(deadLetters *fixture) {
		f := deadLetters.withQueue(deadLetters.server.CreateQueue("q", queueConfig{DeadLetterQueue: deadLetters.queue, MaxReceives: 2}))
		id := f.queue.Put(sqstest.Message{Body: "a", TraceHeader: "Root=1", Attributes: attributes{"k": buildAttribute("String", "x")}})
		f.NoErr(f.changeVisibility(f.receiveMessages(1)[0], 0))
		f.NoErr(f.changeVisibility(f.receiveMessages(1)[0], 0))
		time.AfterFunc(time.Second, func() { f.Equal(len(f.receiveMessages(1)), 0) })

		m := deadLetters.pollMessages(1, 20)[0]
		f.Equal(*m.MessageId, id)
		f.Equal(m.Attributes["ApproximateReceiveCount"], "3")
		f.Equal(m.Attributes["DeadLetterQueueSourceArn"], f.queue.ARN())
		f.Equal(m.Attributes["AWSTraceHeader"], "Root=1")
		f.Equal(*m.MessageAttributes["k"].StringValue, "x")
		f.Equal(f.queue.Stats(), sqstest.Stats{Sent: 1, Received: 2, DeadLettered: 1})
		synctest.Wait()
	})
}

func TestRetentionRemovesEvenMessagesInFlight(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{Retention: time.Minute, Visibility: time.Hour}, func(f *fixture) {
		f.queue.Send("a")
		m := f.receiveMessages(1)[0]
		time.Sleep(30 * time.Second)
		f.queue.Send("b")
		time.Sleep(30 * time.Second)
		f.Equal(f.queue.Stats(), sqstest.Stats{Visible: 1, Sent: 2, Received: 1, Expired: 1})
		f.NoErr(f.deleteMessage(m))
		f.True(f.queue.WaitEmpty(f.t.Context()) != nil) // expiry is not success
	})
}

func TestInFlightLimitFailsShortPollsAndEmptiesLongPolls(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{MaxInFlight: 2}, func(f *fixture) {
		f.queue.Send("a", "b", "c")
		inFlight := f.receiveMessages(10)
		f.Equal(joinBodies(inFlight), "a b")
		_, err := f.tryReceive(awssqs.ReceiveMessageInput{})
		f.True(hasErrorType[*types.OverLimit](err))
		f.Equal(len(f.pollMessages(10, 1)), 0)
		f.NoErr(f.deleteMessage(inFlight[0]))
		f.Equal(joinBodies(f.receiveMessages(10)), "c")
	})
}

func TestWaitEmptyReturnsOnceDeletesAreObserved(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.NoErr(f.queue.WaitEmpty(f.t.Context()))
		f.queue.Send("a", "b")
		inFlight := f.receiveMessages(10)
		ctx, cancel := context.WithTimeout(f.t.Context(), time.Second)
		defer cancel()
		f.True(errors.Is(f.queue.WaitEmpty(ctx), context.DeadlineExceeded))

		var observedBodies string
		f.queue.OnDelete(func(m sqstest.Record) {
			time.Sleep(time.Second)
			f.Equal(f.queue.Stats().Deleted, 2)
			observedBodies += m.Body
		})
		go f.deleteBatch(inFlight...)
		f.NoErr(f.queue.WaitEmpty(f.t.Context()))
		f.Equal(observedBodies, "ab")
		synctest.Wait()
	})
}

func TestReceiveRejectsParametersOutOfRange(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	for _, input := range []awssqs.ReceiveMessageInput{
		{MaxNumberOfMessages: 11}, {MaxNumberOfMessages: -1}, {WaitTimeSeconds: 21}, {VisibilityTimeout: 43201},
	} {
		_, err := f.tryReceive(input)
		f.Equal(getErrorCode(err), "InvalidParameterValue")
	}
}

func TestAttributesAreReturnedOnlyWhenRequested(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	sent := attributes{
		"k":     buildAttribute("String", "x"),
		"a.big": buildAttribute("Number.int", "12345678901234567890123456789012345678"),
		"a.raw": {DataType: new("Binary.Protobuf"), BinaryValue: []byte{0, 255}},
	}
	sendAndReceive := func(filters ...string) types.Message {
		f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("a"), MessageAttributes: sent}))
		actual, err := f.tryReceive(awssqs.ReceiveMessageInput{MessageAttributeNames: filters})
		f.NoErr(err)
		f.Equal(len(actual[0].Attributes), 0)
		return actual[0]
	}
	f.Equal(len(sendAndReceive().MessageAttributes), 0)
	for _, all := range []string{"All", "*", ".*"} {
		f.Equal(sendAndReceive(all).MessageAttributes, sent)
	}
	f.Equal(len(sendAndReceive("a.*").MessageAttributes), 2)
	f.Equal(*sendAndReceive("k").MD5OfMessageAttributes, "a45daa70926828a2f0a1db3418e6feb4") // as SQS computes it
	f.Equal(f.queue.Messages()[0].Attributes, sent)

	for number, expected := range map[string]string{"007.50": "7.5", "-100": "-100", "0.0": "0", "10.0e10": "10e10"} {
		sent = attributes{"n": buildAttribute("Number", number)}
		f.Equal(*sendAndReceive("n").MessageAttributes["n"].StringValue, expected)
	}
}
