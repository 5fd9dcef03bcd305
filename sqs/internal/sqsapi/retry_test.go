package sqsapi

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/matryer/is"
)

func TestExpiredTokenRefreshesACachedCustomProvider(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		synctest.Test(t, func(t *testing.T) {
			is := is.New(t)
			retrieveCount, validKey := 0, "key2"
			cache := aws.NewCredentialsCache(aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) {
				retrieveCount++
				return aws.Credentials{AccessKeyID: fmt.Sprint("key", retrieveCount), SecretAccessKey: "test", CanExpire: true, Expires: time.Now().Add(time.Hour)}, nil
			}))
			q := newTestQueue(t, transportName, newStubSQSClient(func(request *http.Request) (*http.Response, error) {
				if strings.Contains(request.Header.Get("Authorization"), validKey+"/") {
					return newStubResponse(http.StatusOK, "{}")
				}
				return newStubResponse(http.StatusForbidden, formatErrorBody("ExpiredToken"))
			}, func(o *awssqs.Options) { o.Credentials = cache }), testURL)
			receive := func() error { _, err := q.Receive(t.Context(), ReceiveRequest{}); return err }

			is.Equal(GetKind(receive()), Transient)
			is.NoErr(receive())

			validKey = "none"
			for range 30 {
				is.Equal(GetKind(receive()), Transient)
				time.Sleep(minInvalidationInterval / 10)
			}
			is.Equal(retrieveCount, 4) // one refresh in each interval
		})
	})
}

func TestEveryThrottlingCodeOfTheSDKIsThrottling(t *testing.T) {
	is := is.New(t)
	for code := range retry.DefaultThrottleErrorCodes {
		client := newStubSQSClient(func(*http.Request) (*http.Response, error) {
			return newStubResponse(http.StatusBadRequest, formatErrorBody(code))
		})
		_, err := newTestQueue(t, "direct", client, testURL).Receive(t.Context(), ReceiveRequest{})
		is.Equal(GetKind(err), Transient)
		is.True(IsThrottled(err))
	}
}

func TestRetryAfterHeaderDelaysATransientError(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		for _, c := range []struct {
			code, header  string
			expectedDelay time.Duration
		}{
			{"RequestThrottled", "1500", 1500 * time.Millisecond}, {"InternalError", "9223372036854775807", maxRetryAfter},
			{"RequestThrottled", "-1", 0}, {"RequestThrottled", "soon", 0}, {"AccessDenied", "1500", 0},
		} {
			synctest.Test(t, func(t *testing.T) {
				q := newTestQueue(t, transportName, newStubSQSClient(func(*http.Request) (*http.Response, error) {
					response, err := newStubResponse(http.StatusBadRequest, formatErrorBody(c.code))
					response.Header.Set("X-Amz-Retry-After", c.header)
					return response, err
				}), testURL)
				startedAt := time.Now()
				_, err := q.Receive(t.Context(), ReceiveRequest{})
				is.New(t).Equal(findError(err).Code, c.code)
				is.New(t).Equal(time.Since(startedAt), c.expectedDelay)
			})
		}
	})
}

type evictionCounter struct {
	stubClient
	evictionCount int
}

func (c *evictionCounter) CloseIdleConnections() { c.evictionCount++ }

func TestOneResetConnectionKeepsTheIdleOnes(t *testing.T) {
	is := is.New(t)
	var isReset bool
	counter := &evictionCounter{stubClient: func(*http.Request) (*http.Response, error) {
		if isReset {
			return nil, syscall.ECONNRESET
		}
		return newStubResponse(http.StatusOK, "{}")
	}}
	q := newTestQueue(t, "direct", newStubSQSClient(nil, func(o *awssqs.Options) { o.HTTPClient = counter }), testURL)
	for _, isReset = range []bool{true, false, true, false} {
		_, err := q.Receive(t.Context(), ReceiveRequest{})
		is.Equal(err != nil, isReset)
	}
	is.Equal(counter.evictionCount, 0)
}
