package sqsapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"time"

	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// Error is a failed call, or a failed entry of a batch. Its text contains no message body and no receipt handle.
type Error struct {
	Op     Operation
	Queue  string
	Origin Origin
	Kind   Kind
	Code   string // SQS's code, without its legacy prefix; empty if SQS returned none

	throttled, timedOut bool
	elapsed             time.Duration
	text                string
	cause               error
}

func (e *Error) Error() string {
	message := fmt.Sprintf("%s on queue %q", e.Op, e.Queue)
	for _, part := range []string{e.Code, e.text} {
		if part != "" {
			message += fmt.Sprintf(": %.500s", strings.Join(strings.Fields(part), " "))
		}
	}
	switch {
	case e.Kind == QueueNotFound && e.Op == OpGetURL:
		message += " (check the queue's name, region and account; SQS also reports this if the sqs:GetQueueUrl permission is missing)"
	case e.Kind == QueueNotFound:
		message += " (check the queue's name, region and account)"
	case e.Kind == AccessDenied:
		message += fmt.Sprintf(" (check the credentials, their %s permission and any KMS key)", e.Op.GetPermission())
	case e.Kind == LeaseLost:
		message += " (the message's visibility timeout expired, or it is already deleted)"
	}
	return message
}

// Unwrap returns the SDK's error, if there is one.
func (e *Error) Unwrap() error { return e.cause }

// newCallError classifies the error of either transport: first by its origin, and by its code only if SQS sent it.
func (q *Queue) newCallError(ctx context.Context, op Operation, err error, elapsed time.Duration) error {
	e := &Error{Op: op, Queue: q.Name, Origin: OriginTransport, Kind: Transient, elapsed: elapsed, cause: err}
	if credentialsErr, ok := errors.AsType[*credentialsError](err); ok {
		e.Origin, e.text = OriginCredentials, credentialsErr.Error()
		return e
	}
	var status int
	if responseErr, ok := errors.AsType[*smithyhttp.ResponseError](err); ok {
		status = responseErr.HTTPStatusCode()
	}
	e.throttled = status == http.StatusTooManyRequests
	e.timedOut = isTimeout(err) || status == http.StatusRequestTimeout || status == http.StatusGatewayTimeout

	// The SDK substitutes UnknownError if the response has no code, as that of a proxy has none.
	apiErr, hasCode := errors.AsType[smithy.APIError](err)
	switch {
	case hasCode && apiErr.ErrorCode() != "UnknownError":
		e.Origin, e.Code = OriginCall, normalizeCode(apiErr.ErrorCode())
		if !isClockSkewError(err) {
			e.Kind = classifyCall(e.Code, status)
		}
		e.throttled = e.throttled || isThrottlingCode(e.Code)
		e.text = e.redactText(apiErr.ErrorMessage())
	case errors.Is(context.Cause(ctx), context.DeadlineExceeded):
		e.timedOut, e.cause = true, errors.Join(context.DeadlineExceeded, err)
		if ctx.Err() == context.Canceled { // by a receiveMonitor, which callers must not mistake for their own cancellation
			e.cause = context.DeadlineExceeded
		}
		e.text = fmt.Sprintf("%v after %v", context.DeadlineExceeded, elapsed.Round(time.Millisecond))
	case ctx.Err() != nil:
		e.cause, e.text = errors.Join(ctx.Err(), err), ctx.Err().Error()
	case status == http.StatusRequestEntityTooLarge:
		e.Kind, e.Code, e.text = InvalidRequest, CodeBatchRequestTooLong, "a proxy rejected the size of the request (HTTP 413)"
	default:
		e.text = describeTransportError(err, status)
	}
	return e
}

func describeTransportError(err error, status int) string {
	for _, limitErr := range []error{errResponseTooLarge, errTooManyMessages} {
		if errors.Is(err, limitErr) {
			return limitErr.Error()
		}
	}
	if sendErr, ok := errors.AsType[*smithyhttp.RequestSendError](err); ok {
		return sendErr.Error()
	}
	if status != 0 { // a decoder's error may quote the response
		return fmt.Sprintf("the response (HTTP %d) is truncated or is not from SQS", status)
	}
	if operationErr, ok := errors.AsType[*smithy.OperationError](err); ok {
		return operationErr.Err.Error()
	}
	return err.Error()
}

func isTimeout(err error) bool {
	timeoutErr, ok := errors.AsType[interface {
		error
		Timeout() bool
	}](err)
	return ok && timeoutErr.Timeout()
}

// isClockSkewError reports whether SQS rejected a signature whose time the transport has now corrected.
func isClockSkewError(err error) bool {
	marked, isMarked := errors.AsType[interface {
		error
		RetryableError() bool
	}](err)
	_, isResponse := errors.AsType[smithy.APIError](err)
	_, isCredentials := errors.AsType[*credentialsError](err)
	return isMarked && marked.RetryableError() && isResponse && !isCredentials
}

func (q *Queue) newEntryError(op Operation, code, message string, senderFault bool) error {
	e := &Error{Op: op, Queue: q.Name, Code: normalizeCode(code), Origin: OriginEntry}
	e.Kind, e.throttled = classifyEntry(op, e.Code, senderFault), isThrottlingCode(e.Code)
	e.text = e.redactText(message)
	return e
}

var echoedValuePattern = regexp.MustCompile(`(?s)Value .* for parameter`)

// redactText removes the parts of SQS's error message that echo the request.
func (e *Error) redactText(text string) string {
	if e.Code == "InvalidMessageContents" || e.Op.hasReceiptHandles() && e.Kind != AccessDenied {
		return ""
	}
	return echoedValuePattern.ReplaceAllLiteralString(text, "The value for parameter")
}
