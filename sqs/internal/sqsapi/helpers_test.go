package sqsapi

import (
	"context"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/middleware"
	"github.com/matryer/is"
)

const testURL = "http://sqs.test/123/orders"

var testCredentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
	return aws.Credentials{AccessKeyID: "test", SecretAccessKey: "test"}, nil
})

// stubClient is an HTTP client that responds in memory.
type stubClient func(*http.Request) (*http.Response, error)

func (s stubClient) Do(request *http.Request) (*http.Response, error) { return s(request) }

func (s stubClient) RoundTrip(request *http.Request) (*http.Response, error) { return s(request) }

func newStubResponse(status int, body string) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: http.Header{}, ContentLength: -1, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func newStubSQSClient(stub stubClient, optionFuncs ...func(*awssqs.Options)) *awssqs.Client {
	return awssqs.New(awssqs.Options{Region: "us-east-1", Credentials: testCredentials, HTTPClient: stub, RetryMaxAttempts: 5}, optionFuncs...)
}

// newTestQueue returns a queue that uses the named transport. Middleware that does nothing selects the SDK.
func newTestQueue(t testing.TB, transportName string, client *awssqs.Client, queue string) *Queue {
	is := is.New(t)
	if transportName == "sdk" {
		options := client.Options()
		options.APIOptions = append(options.APIOptions, func(*middleware.Stack) error { return nil })
		client = newClientWithOptions(options)
	}
	q, err := NewQueue(client, queue)
	is.NoErr(err)
	is.Equal(q.GetTransportName(), transportName)
	return q
}

func runForEachTransport(t *testing.T, test func(t *testing.T, transportName string)) {
	for _, transportName := range []string{"direct", "sdk"} {
		t.Run(transportName, func(t *testing.T) { test(t, transportName) })
	}
}
