package sqstest_test

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestResponseSizeIsDrawnFromItsRange(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.queue.Send(slices.Repeat([]string{"a"}, 200)...)
	f.Equal(len(f.receiveMessages(10)), 10)
	f.server.SetResponseSize(2, 4, 1)
	sizes := map[int]bool{}
	for range 40 {
		sizes[len(f.receiveMessages(10))] = true
	}
	f.Equal(sizes, map[int]bool{2: true, 3: true, 4: true})
}

func TestQuotaThrottlesEachActionSeparately(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{CallsPerSecond: 2}, func(f *fixture) {
		input := awssqs.SendMessageInput{MessageBody: new("a")}
		f.NoErr(f.sendMessage(input))
		_, err := f.sendBatch(sendEntry{MessageBody: new("b")})
		f.NoErr(err)
		f.True(hasErrorType[*types.RequestThrottled](f.sendMessage(input)))
		f.Equal(joinBodies(f.receiveMessages(10)), "a b")
		time.Sleep(500 * time.Millisecond)
		f.NoErr(f.sendMessage(input))
		f.Equal(f.server.Requests().Throttled, 1)
	})
}

func TestConcurrentCallsShareTheBandwidth(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.server.SetBandwidth(100_000)
		start := time.Now()
		var senders sync.WaitGroup
		for range 3 {
			senders.Go(func() {
				f.NoErr(f.sendMessage(awssqs.SendMessageInput{MessageBody: new(strings.Repeat("x", 100_000))}))
				f.Equal(time.Since(start).Round(time.Second), 3*time.Second)
			})
		}
		senders.Wait()
		f.receiveMessages(2)
		f.Equal(time.Since(start).Round(time.Second), 5*time.Second)
	})
}

func TestClockOffsetRejectsSignaturesUntilTheClientCorrectsIt(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.queue.Send("a")
		f.server.SetClockOffset(time.Hour)
		_, err := f.tryReceive(awssqs.ReceiveMessageInput{})
		f.Equal(getErrorCode(err), "SignatureDoesNotMatch")
		sentTimestamp := strconv.FormatInt(time.Now().Add(time.Hour).UnixMilli(), 10)
		f.client = f.server.Client()
		f.Equal(f.receiveMessages(1)[0].Attributes["SentTimestamp"], sentTimestamp)
	})
}

func TestDenyCoversTheBatchFormOfAnAction(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.server.SetFault(sqstest.Deny("SendMessage", "GetQueueUrl"))
	_, err := f.sendBatch(sendEntry{MessageBody: new("a")})
	f.Equal(getErrorCode(err), "AccessDenied")
	_, err = f.client.GetQueueUrl(t.Context(), &awssqs.GetQueueUrlInput{QueueName: new("q")})
	f.Equal(getErrorCode(err), "NonExistentQueue")
	f.Equal(len(f.receiveMessages(1)), 0)
}

func TestPollContinuesAfterAGatewayTimeout(t *testing.T) {
	runInVirtualTime(t, "q", queueConfig{}, func(f *fixture) {
		f.injectFault(sqstest.Fault{GatewayTimeout: 15 * time.Second})
		_, err := f.tryReceive(awssqs.ReceiveMessageInput{WaitTimeSeconds: 20})
		response, ok := errors.AsType[*awshttp.ResponseError](err)
		f.True(ok && response.HTTPStatusCode() == 504)
		f.queue.Send("a")
		f.Equal(f.queue.Stats().InFlight, 1)
	})
}

func TestSystemAttributeNamesCanBeIgnored(t *testing.T) {
	f := newFixture(t, "q", queueConfig{})
	f.queue.Send("a")
	f.injectFault(sqstest.Fault{IgnoreSystemAttributeNames: true})
	f.Equal(len(f.receiveMessages(1)[0].Attributes), 0)
}
