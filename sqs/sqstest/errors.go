package sqstest

import (
	"cmp"
	"fmt"
	"net/http"
)

// An errorKind is the wire form of an error. The SDK selects the Go type by typeName, and reports code.
type errorKind struct {
	typeName, code string
	status         int
}

const legacyPrefix = "AWS.SimpleQueueService."

// errorKinds lists the errors that have a code other than their type name or a status other than 400.
var errorKinds = []errorKind{
	{"AccessDenied", "", 403},
	{"AccessDeniedException", "", 403},
	{"BatchEntryIdsNotDistinct", legacyPrefix + "BatchEntryIdsNotDistinct", 400},
	{"BatchRequestTooLong", legacyPrefix + "BatchRequestTooLong", 400},
	{"EmptyBatchRequest", legacyPrefix + "EmptyBatchRequest", 400},
	{"ExpiredToken", "", 403},
	{"InternalError", "", 500},
	{"InternalFailure", "", 500},
	{"InvalidAddress", "", 404},
	{"InvalidBatchEntryId", legacyPrefix + "InvalidBatchEntryId", 400},
	{"InvalidClientTokenId", "", 403},
	{"InvalidParameterValueException", "InvalidParameterValue", 400},
	{"InvalidSecurity", "", 403},
	{"KmsAccessDenied", "KMS.AccessDeniedException", 400},
	{"KmsDisabled", "KMS.DisabledException", 400},
	{"KmsInvalidKeyUsage", "KMS.InvalidKeyUsageException", 400},
	{"KmsInvalidState", "KMS.InvalidStateException", 400},
	{"KmsNotFound", "KMS.NotFoundException", 400},
	{"KmsOptInRequired", "KMS.OptInRequired", 403},
	{"KmsThrottled", "KMS.ThrottlingException", 400},
	{"MessageNotInflight", legacyPrefix + "MessageNotInflight", 400},
	{"MissingRequiredParameterException", "MissingParameter", 400},
	{"OverLimit", "", 403},
	{"PurgeQueueInProgress", legacyPrefix + "PurgeQueueInProgress", 403},
	{"QueueDeletedRecently", legacyPrefix + "QueueDeletedRecently", 400},
	{"QueueDoesNotExist", legacyPrefix + "NonExistentQueue", 400},
	{"QueueNameExists", "QueueAlreadyExists", 400},
	{"ReceiptHandleIsInvalid", "", 404},
	{"RequestEntityTooLarge", "", 413},
	{"RequestThrottled", "", 403},
	{"ResourceNotFoundException", "", 404},
	{"ServiceUnavailable", "", 503},
	{"SignatureDoesNotMatch", "", 403},
	{"TooManyEntriesInBatchRequest", legacyPrefix + "TooManyEntriesInBatchRequest", 400},
	{"UnsupportedOperation", legacyPrefix + "UnsupportedOperation", 400},
}

// An apiError is SQS's rejection of a call or of a batch entry.
type apiError struct {
	errorKind
	message string
}

const wrongQueueTypeReason = "The request include parameter that is not valid for this queue type"

var errQueueNotFound = newError("QueueDoesNotExist", "The specified queue does not exist.")

// newError creates an error from its type name or its code.
func newError(nameOrCode, format string, args ...any) *apiError {
	kind := errorKind{typeName: nameOrCode, status: http.StatusBadRequest}
	for _, candidate := range errorKinds {
		if nameOrCode == candidate.typeName || nameOrCode == candidate.code {
			kind = candidate
		}
	}
	kind.code = cmp.Or(kind.code, kind.typeName)
	return &apiError{kind, fmt.Sprintf(format, args...)}
}

func newParameterError(format string, args ...any) *apiError {
	return newError("InvalidParameterValue", format, args...)
}

// newValueError quotes value, as SQS does even for a receipt handle.
func newValueError[T any](parameter string, value T, reason string) *apiError {
	return newParameterError("Value %.1024s for parameter %s is invalid. Reason: %s.", fmt.Sprint(value), parameter, reason)
}

func newMissingError(parameter string) *apiError {
	return newError("MissingParameter", "The request must contain the parameter %s.", parameter)
}

func newUnknownAttributeError(name string) *apiError {
	return newError("InvalidAttributeName", "Unknown Attribute %.256s.", name)
}

// newFIFOAttributeError creates the error for one of fifoAttributeNames on a standard queue.
func newFIFOAttributeError(name string) *apiError {
	if name == "DeduplicationScope" || name == "FifoThroughputLimit" {
		return newError("InvalidAttributeName", "You can specify the %s only when FifoQueue is set to true.", name)
	}
	return newUnknownAttributeError(name)
}

// newAttributeValueError creates the error for a queue attribute's value. The reason may be empty.
func newAttributeValueError(name, reason string) *apiError {
	if reason != "" {
		reason = " Reason: " + reason + "."
	}
	return newError("InvalidAttributeValue", "Invalid value for the parameter %s.%s", name, reason)
}

func (e *apiError) isSenderFault() bool { return e.status < http.StatusInternalServerError }

// formatQueryHeader returns the value of X-Amzn-Query-Error.
func (e *apiError) formatQueryHeader() string {
	if e.isSenderFault() {
		return e.code + ";Sender"
	}
	return e.code + ";Receiver"
}
