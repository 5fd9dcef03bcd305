package sqsapi

import (
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestOnlyASuccessfulLookupIsCached(t *testing.T) {
	is := is.New(t)
	var requestBodies []string
	q := newTestQueue(t, "direct", newStubSQSClient(func(request *http.Request) (*http.Response, error) {
		body, _ := io.ReadAll(request.Body)
		if requestBodies = append(requestBodies, string(body)); len(requestBodies) == 1 {
			return newStubResponse(503, "")
		}
		return newStubResponse(200, `{"QueueUrl":"`+testURL+`"}`)
	}), "arn:aws:sqs:us-east-1:123:orders")

	_, err := q.ResolveURL(t.Context())
	is.Equal(GetKind(err), Transient)
	for range 2 {
		url, err := q.ResolveURL(t.Context())
		is.NoErr(err)
		is.Equal(url, testURL)
	}
	is.Equal(len(requestBodies), 2)
	is.True(strings.Contains(requestBodies[1], `"QueueOwnerAWSAccountId":"123"`))
}

func TestNewQueueRejectsAClientThatCannotReachTheQueue(t *testing.T) {
	eastClient := awssqs.New(awssqs.Options{Region: "us-east-1"})
	for _, c := range []struct {
		client          *awssqs.Client
		queue, expected string
	}{
		{nil, "orders", "client is nil"},
		{awssqs.New(awssqs.Options{}), "orders", "AWS_REGION"},
		{eastClient, "arn:aws:sqs:eu-west-1:123:orders", `"eu-west-1" but the client is for "us-east-1"`},
		{eastClient, "https://sqs.eu-west-1.amazonaws.com/123/orders", `"eu-west-1" but the client is for "us-east-1"`},
	} {
		if _, err := NewQueue(c.client, c.queue); err == nil || !strings.Contains(err.Error(), c.expected) {
			t.Errorf("%s: got %v, expected %q", c.queue, err, c.expected)
		}
	}
}

func TestClockSkewIsCorrectedWithinOneCall(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			server := sqstest.New()
			server.SetClockOffset(-20 * time.Minute)
			q := newTestQueue(t, transportName, server.Client(), server.CreateQueue("q", sqstest.QueueConfig{}).URL())
			for range 2 {
				result, err := q.SendBatch(t.Context(), []SendEntry{{Body: "m"}})
				is.NoErr(err)
				is.NoErr(result[0].Err)
			}
			is.Equal(q.GetRequestCount(OpSend), int64(3))
			is.Equal(q.GetClockOffset(), -20*time.Minute)
		})
	})
}
