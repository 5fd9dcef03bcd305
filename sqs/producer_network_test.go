package sqs_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/flowtest"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
)

func TestCredentialsErrorIsRetriedAndIsNotAnInvalidMessage(t *testing.T) {
	for _, code := range []string{"IDPCommunicationError", "InvalidIdentityToken", "AccessDenied"} {
		for outage, expectSent := range map[time.Duration]bool{2 * time.Second: true, time.Hour: false} {
			synctest.Test(t, func(t *testing.T) {
				is := is.New(t)
				server := sqstest.New()
				queue := server.CreateQueue("q", sqstest.QueueConfig{})
				startedAt := time.Now()
				client := server.Client(func(o *awssqs.Options) {
					provider := o.Credentials
					o.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
						if time.Since(startedAt) >= outage {
							return provider.Retrieve(ctx)
						}
						return aws.Credentials{}, &smithyhttp.ResponseError{
							Response: &smithyhttp.Response{Response: &http.Response{StatusCode: http.StatusBadRequest}},
							Err:      &smithy.GenericAPIError{Code: code},
						}
					})
				})
				producer, err := sqs.NewProducer(client, queue.URL())
				is.NoErr(err)
				_, err = producer.SendAll(t.Context(), newOutgoingSeries("", 100))
				is.NoErr(producer.Close(t.Context()))
				if expectSent {
					is.NoErr(err)
					is.Equal(queue.Stats().Sent, 100)
				} else {
					is.True(strings.Contains(err.Error(), "retrieving credentials") && strings.Contains(err.Error(), code))
					is.True(!errors.Is(err, sqs.ErrInvalidMessage))
				}
			})
		}
	}
}

func TestOnlyAnErrorAboutTheMessageIsErrInvalidMessage(t *testing.T) {
	for code, expected := range map[string]bool{
		"InvalidParameterValue": true, "InvalidMessageContents": true,
		"UnsupportedOperation": false, "InvalidAction": false, "KmsDisabled": false, "QueueDoesNotExist": false,
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newProducerHarness(t, "q", sqstest.QueueConfig{})
			h.failNthSend(1, sqstest.Fault{Code: code})
			if _, err := h.Send(t.Context(), sqs.Outgoing{Body: "m"}); err == nil || errors.Is(err, sqs.ErrInvalidMessage) != expected {
				t.Errorf("%s: got %v, expected ErrInvalidMessage to be %v", code, err, expected)
			}
		})
	}
}

func TestChecksumMismatchFailsOnlyItsMessageAndIsNotRetried(t *testing.T) {
	for _, name := range []string{"q", "q.fifo"} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, name, sqstest.QueueConfig{})
			h.server.SetFault(func(sqstest.Call) sqstest.Fault { return sqstest.Fault{CorruptMD5: true} })
			_, err := h.SendAll(t.Context(), slices.Concat(newOutgoingSeries("a", 1), newOutgoingSeries("b", 1)))
			is.True(strings.Contains(err.Error(), "1 of 2") && strings.Contains(err.Error(), "MD5"))
			is.True(!errors.Is(err, sqs.ErrInvalidMessage))
			is.Equal(h.queue.Stats().Sent, 2)
			is.Equal(h.getSendRequestCount(), 1)
		})
	}
}

func TestThrottledFIFOProducerUsesItsQuota(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, roundTrip := range []time.Duration{2 * time.Millisecond, sendRoundTrip} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q.fifo", sqstest.QueueConfig{CallsPerSecond: sqstest.FIFOQuota})
			h.server.SetLatency(roundTrip)
			messages := make([]sqs.Outgoing, 45_000)
			for i := range messages {
				messages[i] = sqs.Outgoing{Body: "m", GroupID: strconv.Itoa(i % 2000)}
			}
			startedAt := time.Now()
			_, err := h.SendAll(t.Context(), messages)
			is.NoErr(err)
			// The emulator's token bucket starts with one second of calls.
			quotaUsage := float64(len(messages)) / (10 * sqstest.FIFOQuota * (time.Since(startedAt).Seconds() + 1))
			throttledShare := float64(h.server.Requests().Throttled) / float64(h.getSendRequestCount())
			t.Logf("round trip %v: %.3f of the quota, %.3f of the calls throttled", roundTrip, quotaUsage, throttledShare)
			is.True(quotaUsage >= 0.9)
			is.True(throttledShare < 0.1)
		})
	}
}

func TestSlowLinkIsSaturatedWithoutFailures(t *testing.T) {
	flowtest.SkipIfShort(t)
	for _, c := range []struct{ messageCount, messageSize, bytesPerSecond int }{
		{2000, 25_000, 1_250_000}, // 10 Mbit/s
		{400, 25_000, 60_000},
		{20, 1 << 20, 60_000}, // one message takes longer than the base timeout
	} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q", sqstest.QueueConfig{})
			h.server.SetBandwidth(c.bytesPerSecond)
			startedAt := time.Now()
			_, err := h.SendAll(t.Context(), slices.Repeat([]sqs.Outgoing{{Body: strings.Repeat("x", c.messageSize)}}, c.messageCount))
			is.NoErr(err)
			linkUsage := float64(c.messageCount*c.messageSize) / float64(c.bytesPerSecond) / time.Since(startedAt).Seconds()
			t.Logf("%+v: %.3f of the bandwidth, %d retries", c, linkUsage, h.Stats().Retries)
			is.Equal(h.queue.Stats().Sent, c.messageCount)
			is.True(linkUsage > 0.85)
		})
	}
}

func TestFullBufferFailsWithinTheRetryTimeOfAnOutage(t *testing.T) {
	for _, fault := range []sqstest.Fault{{Hang: true}, {Code: "RequestThrottled"}} {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			h := newProducerHarness(t, "q", sqstest.QueueConfig{})
			h.server.SetFault(func(sqstest.Call) sqstest.Fault { return fault })
			startedAt := time.Now()
			results, _ := h.SendAll(t.Context(), slices.Repeat([]sqs.Outgoing{{Body: strings.Repeat("x", 1000)}}, 5000))
			t.Logf("all failed after %v", time.Since(startedAt))
			is.True(time.Since(startedAt) < 70*time.Second)
			is.True(!slices.ContainsFunc(results, func(r sqs.SendResult) bool { return r.Err == nil || errors.Is(r.Err, sqs.ErrInvalidMessage) }))

			h.server.SetFault(nil)
			_, err := h.Send(t.Context(), sqs.Outgoing{Body: "m"})
			is.NoErr(err)
		})
	}
}

func TestProducerSurvivesASuddenDropInBandwidth(t *testing.T) {
	flowtest.SkipIfShort(t)
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		h := newProducerHarness(t, "q", sqstest.QueueConfig{})
		messages := slices.Repeat([]sqs.Outgoing{{Body: strings.Repeat("x", 25_000)}}, 1000)
		_, err := h.SendAll(t.Context(), messages)
		is.NoErr(err)
		h.server.SetBandwidth(500_000)
		_, err = h.SendAll(t.Context(), messages)
		is.NoErr(err)
	})
}
