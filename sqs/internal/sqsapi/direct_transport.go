package sqsapi

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/schemas"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/middleware"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// A request names its operation in targetHeader.
const (
	targetHeader = "X-Amz-Target"
	targetPrefix = "AmazonSQS."

	receiveTarget          = targetPrefix + "ReceiveMessage"
	sendTarget             = targetPrefix + "SendMessageBatch"
	deleteTarget           = targetPrefix + "DeleteMessageBatch"
	changeVisibilityTarget = targetPrefix + "ChangeMessageVisibilityBatch"
)

// directTransport sends the SDK's requests, without sdkRetryHeaders, and builds no middleware stack for a call. It uses the
// client's credentials provider, signer and HTTP client, and the SDK's decoder for error responses.
type directTransport struct {
	options     awssqs.Options
	credentials *credentialsProvider
	http        *httpClient
	signer      requestSigner
}

// newDirectTransport takes the options of a client from deriveClient. It returns false if the SDK cannot build a
// request with them.
func newDirectTransport(options awssqs.Options, http *httpClient) (*directTransport, bool) {
	template, ok := captureRequestTemplate(options)
	return &directTransport{
		options: options, credentials: options.Credentials.(*credentialsProvider), http: http,
		signer: requestSigner{signer: options.HTTPSignerV4, template: template},
	}, ok
}

func (*directTransport) getName() string { return "direct" }

func (t *directTransport) receive(ctx context.Context, url string, request *ReceiveRequest, systemAttributeNames []string) (messages []ReceivedMessage, err error) {
	body := encodeReceiveRequest(url, request, systemAttributeNames)
	err = t.post(ctx, receiveTarget, body, func(data []byte) (err error) {
		messages, err = decodeReceiveResponse(data)
		return err
	})
	return messages, err
}

func (t *directTransport) sendBatch(ctx context.Context, url string, entries []SendEntry, response *batchResponse) error {
	return t.post(ctx, sendTarget, encodeBatchRequest(url, entries, (*jsonWriter).writeSendEntry), response.decode)
}

func (t *directTransport) deleteBatch(ctx context.Context, url string, receiptHandles []string, response *batchResponse) error {
	return t.post(ctx, deleteTarget, encodeBatchRequest(url, receiptHandles, (*jsonWriter).writeDeleteEntry), response.decode)
}

func (t *directTransport) changeVisibilityBatch(ctx context.Context, url string, entries []VisibilityEntry, response *batchResponse) error {
	return t.post(ctx, changeVisibilityTarget, encodeBatchRequest(url, entries, (*jsonWriter).writeVisibilityEntry), response.decode)
}

// post makes one call and takes ownership of body. It passes a successful response to decode, which must not retain it.
func (t *directTransport) post(ctx context.Context, target string, body *jsonWriter, decode func([]byte) error) (err error) {
	defer func() {
		if err != nil {
			err = &smithy.OperationError{ServiceID: awssqs.ServiceID, OperationName: strings.TrimPrefix(target, targetPrefix), Err: err}
		}
	}()
	if err := ctx.Err(); err != nil {
		return err
	}
	// A credentials cache logs a failed refresh to the context's logger.
	credentials, err := t.credentials.Retrieve(middleware.SetLogger(ctx, t.options.Logger))
	if err != nil {
		return err
	}
	var clockOffset time.Duration
	if !t.options.DisableClockSkewCorrection {
		clockOffset = t.http.clock.getOffset()
	}
	request, err := t.signer.signRequest(ctx, target, body.buffer, credentials, time.Now().Add(clockOffset))
	if err != nil {
		return err
	}
	response, err := t.http.sendRequest(attachBody(ctx, request, body))
	if err != nil {
		return &smithyhttp.RequestSendError{Err: err}
	}
	defer response.Body.Close()

	if response.StatusCode/100 != 2 {
		return newResponseError(response, t.handleErrorResponse(ctx, response, credentials, clockOffset))
	}
	if err := readResponse(response, decode); err != nil {
		return newResponseError(response, &smithy.DeserializationError{Err: err})
	}
	return nil
}

// attachBody returns a copy of request with ctx and body. net/http releases body once it has consumed it. The end of the
// call would be too early: after an early response, net/http may still be reading.
func attachBody(ctx context.Context, request *http.Request, body *jsonWriter) *http.Request {
	var state struct { // in one allocation
		reader bytes.Reader
		trace  httptrace.ClientTrace
		once   sync.Once
	}
	state.reader.Reset(body.buffer)
	state.trace.WroteRequest = func(info httptrace.WroteRequestInfo) {
		if info.Err == nil && state.reader.Len() == 0 {
			state.once.Do(body.release)
		}
	}
	request = request.WithContext(httptrace.WithClientTrace(ctx, &state.trace))
	request.Body = io.NopCloser(&state.reader)
	return request
}

var responseBuffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func readResponse(response *http.Response, decode func([]byte) error) error {
	buffer := responseBuffers.Get().(*bytes.Buffer)
	buffer.Reset()
	buffer.Grow(int(max(response.ContentLength, 0)) + bytes.MinRead)
	_, err := buffer.ReadFrom(response.Body)
	if err == nil && buffer.Len() > 0 { // the SDK accepts an empty body
		err = decode(buffer.Bytes())
	}
	if buffer.Cap() <= maxPooledBufferSize {
		responseBuffers.Put(buffer)
	}
	return err
}

func newResponseError(response *http.Response, cause error) error {
	return &awshttp.ResponseError{
		ResponseError: &smithyhttp.ResponseError{Response: &smithyhttp.Response{Response: response}, Err: cause},
		RequestID:     response.Header.Get("X-Amzn-Requestid"),
	}
}

// clockSkewCodes and clockSkewThreshold are the SDK's criteria for a rejection that a clock offset explains.
var clockSkewCodes = []string{"InvalidSignatureException", "SignatureDoesNotMatch", "AuthFailure", "RequestTimeTooSkewed", "AccessDeniedException"}

const clockSkewThreshold = 4 * time.Minute

// clockSkewError has the method with which the SDK marks such a rejection.
type clockSkewError struct{ error }

func (e clockSkewError) Unwrap() error      { return e.error }
func (clockSkewError) RetryableError() bool { return true }

// errorSchema serves every call, since SQS's error types do not depend on the operation.
var errorSchema = smithy.NewOperationSchema(schemas.DeleteMessageBatch, schemas.DeleteMessageBatchRequest, schemas.DeleteMessageBatchResult)

// handleErrorResponse decodes the error of a request that was signed with credentials and clockOffset, and invalidates
// credentials that have expired.
func (t *directTransport) handleErrorResponse(ctx context.Context, response *http.Response, credentials aws.Credentials, clockOffset time.Duration) error {
	err := t.options.Protocol.DeserializeResponse(ctx, errorSchema, awssqs.TypeRegistry,
		&smithyhttp.Response{Response: response}, &awssqs.DeleteMessageBatchOutput{})
	apiErr, ok := errors.AsType[smithy.APIError](err)
	if !ok {
		return cmp.Or(err, errMalformedResponse)
	}
	switch code := apiErr.ErrorCode(); {
	case code == "ExpiredToken" || code == "ExpiredTokenException":
		t.credentials.InvalidateCredentials(credentials)
	case slices.Contains(clockSkewCodes, code) && !t.options.DisableClockSkewCorrection:
		if (t.http.clock.getOffset() - clockOffset).Abs() > clockSkewThreshold {
			return clockSkewError{err}
		}
	}
	return err
}
