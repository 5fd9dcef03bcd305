package sqsapi

import (
	"context"
	"os"
	"reflect"
	"slices"
	"sync"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// transport makes one attempt of each of the four frequent calls. Every implementation returns the SDK's error types,
// and none validates checksums.
type transport interface {
	getName() string
	receive(ctx context.Context, url string, request *ReceiveRequest, systemAttributeNames []string) ([]ReceivedMessage, error)
	sendBatch(ctx context.Context, url string, entries []SendEntry, response *batchResponse) error
	deleteBatch(ctx context.Context, url string, receiptHandles []string, response *batchResponse) error
	changeVisibilityBatch(ctx context.Context, url string, entries []VisibilityEntry, response *batchResponse) error
}

// selectTransport returns the direct transport unless it would bypass anything that client is configured to do.
func selectTransport(client *awssqs.Client, http *httpClient) transport {
	options := client.Options()
	// In Lambda the SDK forwards the invocation's trace id, with which AWS detects recursive invocations.
	_, inLambda := os.LookupEnv("AWS_LAMBDA_FUNCTION_NAME")
	if inLambda || options.Credentials == nil || hasUnsupportedOption(options) {
		return sdkTransport{client}
	}
	direct, ok := newDirectTransport(options, http)
	if !ok {
		return sdkTransport{client} // which reports the invalid configuration in each call's error
	}
	return direct
}

// supportedOptions lists the fields of [awssqs.Options] that the direct transport applies, or that do not affect a
// call. Any other field, including one that a later SDK adds, must be as in a default client.
var supportedOptions = []string{
	"AppID", "BaseEndpoint", "Credentials", "DefaultsMode", "DisableClockSkewCorrection",
	"DisableMessageChecksumValidation", "EndpointOptions", "HTTPClient", "Logger", "Region", "RetryMaxAttempts",
	"RetryMode", "Retryer", "RuntimeEnvironment", "resolvedDefaultsMode",
}

var getDefaultOptions = sync.OnceValue(func() awssqs.Options { return awssqs.New(awssqs.Options{}).Options() })

func hasUnsupportedOption(options awssqs.Options) bool {
	defaults := reflect.ValueOf(getDefaultOptions())
	for field, value := range reflect.ValueOf(options).Fields() {
		if !slices.Contains(supportedOptions, field.Name) && !matchesDefault(value, defaults.FieldByIndex(field.Index)) {
			return true
		}
	}
	return false
}

// matchesDefault compares interfaces by their dynamic type, and slices and structs by their elements. Any other value
// matches only if it is zero.
func matchesDefault(value, defaultValue reflect.Value) bool {
	switch value.Kind() {
	case reflect.Interface:
		if value.IsNil() || defaultValue.IsNil() {
			return value.IsNil() == defaultValue.IsNil()
		}
		return value.Elem().Type() == defaultValue.Elem().Type()
	case reflect.Slice:
		matches := value.Len() == defaultValue.Len()
		for i := 0; matches && i < value.Len(); i++ {
			matches = matchesDefault(value.Index(i), defaultValue.Index(i))
		}
		return matches
	case reflect.Struct:
		matches := true
		for i := 0; matches && i < value.NumField(); i++ {
			matches = matchesDefault(value.Field(i), defaultValue.Field(i))
		}
		return matches
	default:
		return value.IsZero()
	}
}
