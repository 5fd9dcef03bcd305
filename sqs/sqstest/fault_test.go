package sqstest_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestLatencyIsSplitAroundTheAction(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		start := time.Now()
		f.server.SetLatency(20 * time.Millisecond)
		f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("a")}))
		f.Equal(f.queue.History()[0].Events[0].At.Sub(start), 10*time.Millisecond)
		f.Equal(time.Since(start), 20*time.Millisecond)
	})
}

func TestFaultsFailACallBeforeOrAfterItTakesEffect(t *testing.T) {
	matchError := func(expected error) func(error) bool { return func(err error) bool { return errors.Is(err, expected) } }
	matchStatus := func(expected int) func(error) bool {
		return func(err error) bool {
			response, ok := errors.AsType[*awshttp.ResponseError](err)
			return ok && response.HTTPStatusCode() == expected
		}
	}
	failed, isTimeout := func(err error) bool { return err != nil }, matchError(context.DeadlineExceeded)
	for name, c := range map[string]struct {
		fault    sqstest.Fault
		expected func(error) bool
		received int
	}{
		"internal":     {sqstest.Fault{Code: "InternalError"}, matchStatus(500), 0},
		"expired":      {sqstest.Fault{Code: "ExpiredToken"}, matchStatus(403), 0},
		"throttled":    {sqstest.Fault{Code: "RequestThrottled"}, hasErrorType[*types.RequestThrottled], 0},
		"KMS by code":  {sqstest.Fault{Code: "KMS.DisabledException"}, hasErrorType[*types.KmsDisabled], 0},
		"KMS by type":  {sqstest.Fault{Code: "KmsThrottled"}, func(err error) bool { return getErrorCode(err) == "KMS.ThrottlingException" }, 0},
		"refused":      {sqstest.Fault{Err: sqstest.ErrRefused}, matchError(sqstest.ErrRefused), 0},
		"no such host": {sqstest.Fault{Err: sqstest.ErrDNS}, matchError(sqstest.ErrDNS), 0},
		"hang":         {sqstest.Fault{Hang: true}, isTimeout, 0},
		"long delay":   {sqstest.Fault{Delay: time.Hour}, isTimeout, 0},
		"half a body":  {sqstest.Fault{HalfBody: true}, isTimeout, 2},
		"dropped":      {sqstest.Fault{DropResponse: true}, failed, 2},
		"bad checksum": {sqstest.Fault{CorruptMD5: true}, failed, 2},
		"empty":        {sqstest.Fault{Empty: true}, matchError(nil), 0},
		"short":        {sqstest.Fault{Limit: 1}, matchError(nil), 1},
	} {
		t.Run(name, func(t *testing.T) {
			runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
				f.queue.Send("a", "b")
				f.injectFault(c.fault)
				ctx, cancel := context.WithTimeout(f.t.Context(), time.Minute)
				defer cancel()
				_, err := f.client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{QueueUrl: f.url, MaxNumberOfMessages: 10})
				f.True(c.expected(err))
				f.Equal(f.queue.Stats().Received, c.received)
				f.Equal(f.server.Requests().Total, 1)
			})
		})
	}
}

func TestSDKRetriesALostResponseAndSendsTwice(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.client = f.server.Client()
		f.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			return []sqstest.Fault{{Err: sqstest.ErrRefused}, {DropResponse: true}, {}}[c.N-1]
		})
		f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: new("a")}))
		f.Equal(f.queue.Stats().Sent, 2)
	})
}

func TestEntryFaultsDoNotAffectOtherEntries(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.queue.Send("a", "b", "c", "d")
	inFlight := f.receiveMessages(10)
	f.injectFault(sqstest.Fault{Entries: map[int]sqstest.EntryFault{
		0: {Code: "InternalError"}, 1: {Code: "AccessDenied"}, 2: {Omit: true},
	}})
	output := f.deleteBatch(inFlight...)
	f.Equal([]int{len(output.Successful), len(output.Failed), f.queue.Stats().Deleted}, []int{1, 2, 1})
	f.Equal(*output.Successful[0].Id, "3")
	f.True(!output.Failed[0].SenderFault && output.Failed[1].SenderFault)
	f.Equal(getErrorCode(f.deleteMessage(inFlight[0])), "InternalError")
}

func TestBlockedCallIsDescribedAndTakesEffectWhenUnblocked(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		id := f.queue.Put(sqstest.Message{Body: "a", GroupID: "g"})
		m, release := f.receiveMessages(1)[0], make(chan struct{})
		f.server.SetFault(func(c sqstest.Call) sqstest.Fault {
			f.Equal(c, sqstest.Call{
				Action: "ChangeMessageVisibilityBatch", Queue: "q", N: 2, Nth: 1,
				Entries: []sqstest.Entry{{ID: "e", MessageID: id, Body: "a", GroupID: "g", Visibility: time.Minute}},
			})
			f.server.SetFault(nil)
			return sqstest.Fault{Hold: release}
		})
		go func() {
			_, err := f.client.ChangeMessageVisibilityBatch(f.t.Context(), &awssqs.ChangeMessageVisibilityBatchInput{
				QueueUrl: f.url,
				Entries:  []types.ChangeMessageVisibilityBatchRequestEntry{{Id: new("e"), ReceiptHandle: m.ReceiptHandle, VisibilityTimeout: 60}},
			})
			f.NoErr(err)
		}()
		synctest.Wait()
		f.NoErr(f.changeVisibility(m, 0))
		f.Equal(f.queue.Stats().Visible, 1)
		close(release)
		synctest.Wait()
		f.Equal(f.queue.Stats().InFlight, 1) // the late extension undid the release
	})
}

func TestFlakyFailsItsFractionOfCallsAndEntries(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	hook, calls, entries := sqstest.Flaky(7, 0.1), 0, 0
	for n := range 10_000 {
		c := sqstest.Call{Action: "SendMessageBatch", N: n, Entries: make([]sqstest.Entry, 10)}
		fault := hook(c)
		f.Equal(fault, hook(c))
		if fault.Code != "" || fault.Err != nil {
			calls++
		}
		entries += len(fault.Entries)
	}
	f.True(900 < calls && calls < 1100)
	f.True(8500 < entries && entries < 9500)
}

func TestCompetingConsumersDeleteEachMessageOnceThroughFaults(t *testing.T) {
	runInVirtualTime(t, "q.fifo", queueConfig{Visibility: 2 * time.Second}, func(f *fixture) {
		for i := range 500 {
			f.queue.Put(sqstest.Message{Body: "x", GroupID: strconv.Itoa(i % 20)})
		}
		f.server.SetLatency(20 * time.Millisecond)
		f.server.SetFault(sqstest.Flaky(1, 0.1))
		ctx, cancel := context.WithCancel(f.t.Context())
		defer cancel()
		for range 8 {
			go func() {
				for ctx.Err() == nil {
					input := &awssqs.ReceiveMessageInput{QueueUrl: f.url, MaxNumberOfMessages: 10, WaitTimeSeconds: 20}
					if output, err := f.client.ReceiveMessage(ctx, input); err == nil {
						_, _ = f.client.DeleteMessageBatch(ctx, buildDeleteInput(f.url, output.Messages))
					}
				}
			}()
		}
		f.NoErr(f.queue.WaitEmpty(ctx))
		f.Equal(f.queue.Stats().Deleted, 500)
		f.True(f.queue.Stats().Lapsed > 0)
	})
}
