package sqsapi

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/smithy-go/metrics"
	"github.com/aws/smithy-go/middleware"
	"github.com/aws/smithy-go/tracing"
	smithyhttp "github.com/aws/smithy-go/transport/http"
	"github.com/matryer/is"

	"github.com/sluice/sluice/sqs/sqstest"
)

func getTransportName(t *testing.T, client *awssqs.Client) string {
	q, err := NewQueue(client, testURL)
	is.New(t).NoErr(err)
	return q.GetTransportName()
}

func TestDefaultConfigSelectsTheDirectTransportExceptInLambda(t *testing.T) {
	is := is.New(t)
	missingFile := filepath.Join(t.TempDir(), "missing")
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": missingFile, "AWS_SHARED_CREDENTIALS_FILE": missingFile,
		"AWS_PROFILE": "", "AWS_REGION": "eu-west-1", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test",
		"AWS_RETRY_MODE": "adaptive", "AWS_MAX_ATTEMPTS": "7", "AWS_DEFAULTS_MODE": "standard",
	} {
		t.Setenv(name, value)
	}
	awsConfig, err := config.LoadDefaultConfig(t.Context())
	is.NoErr(err)
	is.Equal(getTransportName(t, awssqs.NewFromConfig(awsConfig)), "direct")
	t.Setenv("AWS_LAMBDA_FUNCTION_NAME", "handler")
	is.Equal(getTransportName(t, awssqs.NewFromConfig(awsConfig)), "sdk")
}

type (
	customSigner         struct{ awssqs.HTTPSignerV4 }
	customResolver       struct{ awssqs.EndpointResolverV2 }
	customAuthResolver   struct{ awssqs.AuthSchemeResolver }
	customMeterProvider  struct{ metrics.MeterProvider }
	customTracerProvider struct{ tracing.TracerProvider }
	customProtocol       struct{ smithyhttp.ClientProtocol }
	customInterceptor    struct{}
)

func (customInterceptor) BeforeTransmit(context.Context, *smithyhttp.InterceptorContext) error {
	return nil
}

func TestAnySettingThatTheDirectTransportWouldBypassSelectsTheSDK(t *testing.T) {
	for name, setOption := range map[string]func(*awssqs.Options){
		"anonymous credentials": func(o *awssqs.Options) { o.Credentials = aws.AnonymousCredentials{} },
		"interceptor":           func(o *awssqs.Options) { o.Interceptors.AddBeforeTransmit(customInterceptor{}) },
		"legacy resolver":       awssqs.WithEndpointResolver(awssqs.EndpointResolverFromURL("http://sqs.test")), //nolint:staticcheck // under test
		"resolver":              func(o *awssqs.Options) { o.EndpointResolverV2 = customResolver{o.EndpointResolverV2} },
		"signer":                func(o *awssqs.Options) { o.HTTPSignerV4 = customSigner{o.HTTPSignerV4} },
		"signing region":        awssqs.WithSigV4SigningRegion("eu-west-1"),
		"auth resolver":         func(o *awssqs.Options) { o.AuthSchemeResolver = customAuthResolver{o.AuthSchemeResolver} },
		"auth scheme":           func(o *awssqs.Options) { o.AuthSchemes = []smithyhttp.AuthScheme{smithyhttp.NewAnonymousScheme()} },
		"auth preference":       func(o *awssqs.Options) { o.AuthSchemePreference = []string{"noAuth"} },
		"metrics":               func(o *awssqs.Options) { o.MeterProvider = customMeterProvider{o.MeterProvider} },
		"tracing":               func(o *awssqs.Options) { o.TracerProvider = customTracerProvider{o.TracerProvider} },
		"protocol":              func(o *awssqs.Options) { o.Protocol = customProtocol{o.Protocol} },
		"request logging":       func(o *awssqs.Options) { o.ClientLogMode = aws.LogRequest },
	} {
		if actual := getTransportName(t, newStubSQSClient(nil, setOption)); actual != "sdk" {
			t.Errorf("%s: got the %s transport", name, actual)
		}
	}
}

func TestSupportedOptionsAreFieldsOfTheSDK(t *testing.T) {
	for _, name := range supportedOptions {
		if _, ok := reflect.TypeFor[awssqs.Options]().FieldByName(name); !ok {
			t.Errorf("sqs.Options has no field %s", name)
		}
	}
}

func TestInvalidEndpointConfigurationIsReportedByTheSDK(t *testing.T) {
	q, err := NewQueue(newStubSQSClient(nil, func(o *awssqs.Options) {
		o.BaseEndpoint, o.EndpointOptions.UseFIPSEndpoint = new("http://sqs.test"), aws.FIPSEndpointStateEnabled
	}), testURL)
	is := is.New(t)
	is.NoErr(err)
	_, err = q.Receive(t.Context(), ReceiveRequest{})
	is.True(strings.Contains(err.Error(), "FIPS and custom endpoint are not supported"))
}

func TestUserMiddlewareRunsForEveryCallAndForNoOther(t *testing.T) {
	is := is.New(t)
	server := sqstest.New()
	var operations []string
	client := server.Client(awssqs.WithAPIOptions(func(stack *middleware.Stack) error {
		operations = append(operations, stack.ID())
		return nil
	}))
	q, err := NewQueue(client, server.CreateQueue("q", sqstest.QueueConfig{}).URL())
	is.NoErr(err)
	is.Equal(q.GetTransportName(), "sdk")
	_, err = q.SendBatch(t.Context(), []SendEntry{{Body: "m"}})
	is.NoErr(err)
	messages, err := q.Receive(t.Context(), ReceiveRequest{})
	is.NoErr(err)
	_, err = q.ChangeVisibilityBatch(t.Context(), []VisibilityEntry{{messages[0].ReceiptHandle, 60}})
	is.NoErr(err)
	_, err = q.DeleteBatch(t.Context(), []string{messages[0].ReceiptHandle})
	is.NoErr(err)
	is.Equal(operations, []string{"SendMessageBatch", "ReceiveMessage", "ChangeMessageVisibilityBatch", "DeleteMessageBatch"})
}

func TestNewQueueRetrievesNoCredentialsAndSendsNothing(t *testing.T) {
	client := newStubSQSClient(func(*http.Request) (*http.Response, error) {
		t.Error("a request was sent")
		return newStubResponse(500, "")
	}, func(o *awssqs.Options) {
		o.Credentials = aws.CredentialsProviderFunc(func(ctx context.Context) (aws.Credentials, error) {
			t.Error("credentials were retrieved")
			return testCredentials(ctx)
		})
	})
	is.New(t).Equal(getTransportName(t, client), "direct")
}

func TestRequestBodyIsNotReusedBeforeItHasBeenRead(t *testing.T) {
	is := is.New(t)
	var unreadBodies []io.Reader
	q := newTestQueue(t, "direct", newStubSQSClient(func(request *http.Request) (*http.Response, error) {
		unreadBodies = append(unreadBodies, request.Body)
		// A wrapping client can make another request, for a token perhaps, with the same context.
		httptrace.ContextClientTrace(request.Context()).WroteRequest(httptrace.WroteRequestInfo{})
		return newStubResponse(http.StatusOK, "{}")
	}), testURL)
	for i := range 10 {
		_, err := q.DeleteBatch(t.Context(), []string{fmt.Sprint("handle", i)})
		is.NoErr(err)
	}
	for i, body := range unreadBodies {
		data, err := io.ReadAll(body)
		is.NoErr(err)
		is.True(strings.Contains(string(data), fmt.Sprint("handle", i)))
	}
}

func TestConcurrentCallsOverTLSKeepTheirOwnBodies(t *testing.T) {
	server := sqstest.New()
	listener, err := server.ListenTLS()
	is.New(t).NoErr(err)
	defer listener.Close()
	client := listener.Client()
	var callers sync.WaitGroup
	for callerIndex := range 8 {
		q := newTestQueue(t, "direct", client, server.CreateQueue(fmt.Sprint("q", callerIndex), sqstest.QueueConfig{}).URL())
		callers.Go(func() {
			is := is.NewRelaxed(t)
			var expected, actual []string
			for i := range 20 {
				expected = append(expected, strings.Repeat(fmt.Sprintf(`"%d-%d"`, callerIndex, i), 1+i*i*20))
				_, err := q.SendBatch(t.Context(), []SendEntry{{Body: expected[i]}})
				is.NoErr(err)
				messages, err := q.Receive(t.Context(), ReceiveRequest{VisibilityTimeout: time.Hour})
				is.NoErr(err)
				for _, m := range messages {
					actual = append(actual, m.Body)
				}
			}
			is.True(slices.Equal(actual, expected))
		})
	}
	callers.Wait()
}
