package sqsapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"
)

func formatErrorBody(code string) string {
	return fmt.Sprintf(`{"__type":"com.amazonaws.sqs#%s","message":"m"}`, code)
}

func TestCallIsAttemptedOnceAndItsErrorClassified(t *testing.T) {
	cases := []struct {
		status int
		body   string
		origin Origin
		kind   Kind
	}{
		{500, formatErrorBody("InternalError"), OriginCall, Transient},
		{403, formatErrorBody("RequestThrottled"), OriginCall, Transient},
		{400, formatErrorBody("KmsThrottled"), OriginCall, Transient},
		{400, formatErrorBody("KMS.ThrottlingException"), OriginCall, Transient},
		{403, formatErrorBody("OverLimit"), OriginCall, Transient},
		{403, formatErrorBody("ExpiredToken"), OriginCall, Transient},
		{400, formatErrorBody("ExpiredTokenException"), OriginCall, Transient},
		{400, formatErrorBody("AccessDeniedException"), OriginCall, AccessDenied},
		{400, formatErrorBody("KmsDisabled"), OriginCall, AccessDenied},
		{400, formatErrorBody("KMS.NotFoundException"), OriginCall, AccessDenied},
		{400, formatErrorBody("QueueDoesNotExist"), OriginCall, QueueNotFound},
		{400, formatErrorBody("AWS.SimpleQueueService.NonExistentQueue"), OriginCall, QueueNotFound},
		{400, formatErrorBody("InvalidParameterValueException"), OriginCall, InvalidRequest},
		{400, formatErrorBody("SomethingNew"), OriginCall, InvalidRequest},

		{502, "<html>secret", OriginTransport, Transient},
		{403, "<html>secret", OriginTransport, Transient},
		{400, `{"__type":"secret`, OriginTransport, Transient},
		{404, "", OriginTransport, Transient},
		{429, "", OriginTransport, Transient},
		{302, "", OriginTransport, Transient},
		{413, "<html>secret", OriginTransport, InvalidRequest},
		{200, "<html>secret", OriginTransport, Transient},
		{200, `{"Messages":[{"Body":"secret`, OriginTransport, Transient},
		{200, `{"Messages":[{"Body":"secret","MD5OfBody":"00"}]}`, OriginTransport, Transient},
		{200, `{"Messages":[{}` + strings.Repeat(",{}", MaxBatchEntries) + `]}`, OriginTransport, Transient},
	}
	runForEachTransport(t, func(t *testing.T, transportName string) {
		for _, c := range cases {
			callCount := 0
			client := newStubSQSClient(func(*http.Request) (*http.Response, error) { callCount++; return newStubResponse(c.status, c.body) })
			q := newTestQueue(t, transportName, client, testURL)
			_, err := q.Receive(t.Context(), ReceiveRequest{})
			if GetOrigin(err) != c.origin || GetKind(err) != c.kind || callCount != 1 || q.GetRequestCount(OpReceive) != 1 {
				t.Errorf("%+v: got origin %d and kind %d after %d calls", c, GetOrigin(err), GetKind(err), callCount)
			} else if text := err.Error(); strings.Contains(text, "secret") || !strings.Contains(text, `"orders"`) {
				t.Errorf("%q should name the queue and quote no body", text)
			}
		}
	})
}

func TestErrorWrapsTheSDKsErrorType(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		client := newStubSQSClient(func(*http.Request) (*http.Response, error) {
			return newStubResponse(400, formatErrorBody("QueueDoesNotExist"))
		})
		_, err := newTestQueue(t, transportName, client, testURL).DeleteBatch(t.Context(), []string{"handle"})
		_, ok := errors.AsType[*types.QueueDoesNotExist](err)
		is.New(t).True(ok)
	})
}

func TestCredentialsErrorIsTransientWhateverItsCode(t *testing.T) {
	runForEachTransport(t, func(t *testing.T, transportName string) {
		is := is.New(t)
		cause := &types.QueueDoesNotExist{}
		q := newTestQueue(t, transportName, newStubSQSClient(nil, func(o *awssqs.Options) {
			o.Credentials = aws.CredentialsProviderFunc(func(context.Context) (aws.Credentials, error) { return aws.Credentials{}, cause })
		}), testURL)
		_, receiveErr := q.Receive(t.Context(), ReceiveRequest{})
		_, attributesErr := q.GetAttributes(t.Context())
		for _, err := range []error{receiveErr, attributesErr} {
			is.Equal(GetOrigin(err), OriginCredentials)
			is.Equal(GetKind(err), Transient)
			is.True(errors.Is(err, cause))
		}
	})
}

func TestEntryErrorIsClassifiedAndOmitsTheHandle(t *testing.T) {
	q := &Queue{}
	for _, c := range []struct {
		op          Operation
		code        string
		senderFault bool
		expected    Kind
	}{
		{OpDelete, "ReceiptHandleIsInvalid", true, LeaseLost},
		{OpDelete, "InvalidParameterValue", true, LeaseLost},
		{OpChangeVisibility, "AWS.SimpleQueueService.MessageNotInflight", true, LeaseLost},
		{OpDelete, "SomethingNew", false, Transient},
		{OpSend, "ThrottlingException", true, Transient},
		{OpSend, "InvalidParameterValue", true, InvalidRequest},
		{OpSend, "InvalidMessageContents", true, InvalidRequest},
	} {
		err := q.newEntryError(c.op, c.code, "Value secret for parameter X is invalid.", c.senderFault)
		if GetKind(err) != c.expected || strings.Contains(err.Error(), "secret") {
			t.Errorf("%v: got kind %d, expected %d and no echoed value", err, GetKind(err), c.expected)
		}
	}
}
