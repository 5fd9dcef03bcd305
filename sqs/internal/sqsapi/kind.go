package sqsapi

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/apierror"
)

// Origin identifies the component that produced an error.
type Origin int

// The origins of an error.
const (
	OriginCredentials Origin = iota + 1 // the credentials provider; no request was sent
	OriginTransport                     // the network, a proxy or a deadline; SQS may have executed the request
	OriginCall                          // SQS rejected the whole request
	OriginEntry                         // one entry of a batch failed
)

// Kind tells the caller how to handle an error.
type Kind = apierror.Kind

// The kinds of error, which package apierror describes.
const (
	Transient        = apierror.Transient
	AccessDenied     = apierror.AccessDenied
	QueueNotFound    = apierror.QueueNotFound
	LeaseLost        = apierror.LeaseLost
	InvalidRequest   = apierror.InvalidRequest
	ChecksumMismatch = apierror.ChecksumMismatch
)

// GetClass describes e to the packages that do not know SQS.
func (e *Error) GetClass() apierror.Class {
	return apierror.Class{
		Kind: e.Kind, IsEntry: e.Origin == OriginEntry, IsThrottled: e.throttled, IsTimeout: e.timedOut, IsTooLarge: e.Code == CodeBatchRequestTooLong,
	}
}

// GetKind returns the kind of the [*Error] in err's chain, or zero if there is none.
func GetKind(err error) Kind { return findError(err).Kind }

// GetOrigin returns the origin of the [*Error] in err's chain, or zero if there is none.
func GetOrigin(err error) Origin { return findError(err).Origin }

// IsThrottled reports whether SQS or KMS rejected the call or entry because of the request rate.
func IsThrottled(err error) bool { return findError(err).throttled }

// GetTimeout reports whether the call timed out, and after how long. That covers its own deadline, a timeout of the
// HTTP client, and HTTP 408 or 504 from a proxy.
func GetTimeout(err error) (elapsed time.Duration, timedOut bool) {
	e := findError(err)
	return e.elapsed, e.timedOut
}

// IsAttemptIDRejected reports whether SQS rejected a receive's AttemptID. The receive can be retried with a new one.
func IsAttemptIDRejected(err error) bool {
	e := findError(err)
	return e.Op == OpReceive && e.Kind == InvalidRequest &&
		(strings.Contains(e.text, "ReceiveRequestAttemptId") || strings.Contains(e.text, "not valid anymore"))
}

// GetDeniedPermission returns the IAM permission that a denied call requires, or "" if err is not a denial.
func GetDeniedPermission(err error) string {
	if e := findError(err); e.Kind == AccessDenied {
		return e.Op.GetPermission()
	}
	return ""
}

// IsInvalidMessage reports whether a send failed because of a message in it, and not because of the queue, the
// endpoint or the request as a whole.
func IsInvalidMessage(err error) bool {
	e := findError(err)
	return e.Op == OpSend && e.Kind == InvalidRequest &&
		(e.Origin == OriginEntry || slices.Contains(invalidMessageCodes, e.Code) && !strings.Contains(e.text, "QueueUrl"))
}

// findError returns the [Error] in err's chain, or the zero Error.
func findError(err error) Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return *e
	}
	return Error{}
}
