package repotest

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/credentials"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// These tests use standard queues only, since moto's FIFO queues don't behave as SQS's do.

// serialReceives allows one receive at a time. moto has no lock, so concurrent receives can return the same message.
var serialReceives = sqs.Prefetch(10)

func TestMotoRedeliversAFailureAndExtendsASlowJob(t *testing.T) {
	client := newMotoClient(t)
	queue := createQueue(t, client)
	is.New(t).Equal(runJobs(t, client, queue, serialReceives), jobCount+1)
	assertQueueEmpty(t, client, queue)
}

func TestMotoRelaysLargeAndSmallBodiesExactlyOnce(t *testing.T) {
	client := newMotoClient(t)
	is := is.New(t)
	sourceURL, targetURL := createQueue(t, client), createQueue(t, client)
	expected := map[string]int{}
	var messages []sqs.Outgoing
	for i := range 60 {
		body := fmt.Sprint(i)
		if i%10 < 7 && i < 30 { // consecutive large bodies force a batch to be split by size
			body += strings.Repeat("x", 200_000)
		}
		expected[body], messages = 1, append(messages, sqs.Outgoing{Body: body})
	}
	sendMessages(t, client, sourceURL, messages)

	relay := stream.New()
	forward := func(_ context.Context, m sqs.Message) (sqs.Outgoing, error) { return m.Forward(), nil }
	sqs.Sink(stages.Map(sqs.Source(relay, client, sourceURL, sqs.UntilEmpty(), serialReceives), forward), client, targetURL)
	is.NoErr(relay.Run(t.Context()))
	assertQueueEmpty(t, client, sourceURL)

	actual := map[string]int{}
	reader := stream.New()
	stages.AckSink(sqs.Source(reader, client, targetURL, sqs.UntilEmpty(), serialReceives), func(_ context.Context, m sqs.Message) error {
		actual[m.Body]++
		return nil
	})
	is.NoErr(reader.Run(t.Context()))
	is.True(maps.Equal(actual, expected)) // each body arrived intact, exactly once
	assertQueueEmpty(t, client, targetURL)
}

func newMotoClient(t *testing.T) *awssqs.Client {
	endpoint := getEnvOrSkip(t, "SLUICE_MOTO")
	if address, err := netip.ParseAddrPort(strings.TrimPrefix(endpoint, "http://")); err != nil || !address.Addr().IsLoopback() {
		t.Fatalf("SLUICE_MOTO is %q: it must be on loopback, as in http://127.0.0.1:5000", endpoint)
	}
	return awssqs.New(awssqs.Options{
		Region: "us-east-1", BaseEndpoint: &endpoint,
		Credentials: credentials.NewStaticCredentialsProvider("dummy", "dummy", ""),
	})
}

func createQueue(t *testing.T, client *awssqs.Client) string {
	url, err := sqs.CreateQueue(t.Context(), client, rand.Text(), sqs.QueueConfig{Visibility: 30 * time.Second})
	is.New(t).NoErr(err)
	return url
}

func assertQueueEmpty(t *testing.T, client *awssqs.Client, url string) {
	is := is.New(t)
	response, err := client.GetQueueAttributes(t.Context(), &awssqs.GetQueueAttributesInput{
		QueueUrl: &url, AttributeNames: []types.QueueAttributeName{types.QueueAttributeNameAll},
	})
	is.NoErr(err)
	is.Equal(response.Attributes["ApproximateNumberOfMessages"], "0")
	is.Equal(response.Attributes["ApproximateNumberOfMessagesNotVisible"], "0")
}
