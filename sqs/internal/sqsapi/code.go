package sqsapi

import (
	"net/http"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws/retry"
)

// CodeBatchRequestTooLong is the [Error.Code] of a request whose total size exceeds the server's limit.
const CodeBatchRequestTooLong = "BatchRequestTooLong"

// invalidMessageCodes lists the codes with which SQS rejects a whole send because of one message in it.
var invalidMessageCodes = []string{
	"InvalidParameterValue", "InvalidMessageContents", "InvalidAttributeName", "InvalidAttributeValue",
	"MissingParameter", "MissingRequiredParameter", "EmptyValue", CodeBatchRequestTooLong,
}

// kindsByCode holds the codes that the HTTP status or the SenderFault flag would misclassify.
var kindsByCode = map[string]Kind{
	"ExpiredToken":         Transient,
	"TokenRefreshRequired": Transient,
	"RequestExpired":       Transient,
	"RequestTimeTooSkewed": Transient,
	"RequestTimeout":       Transient,
	"InvalidToken":         Transient,
	"OverLimit":            Transient,
	"InternalError":        Transient,
	"InternalFailure":      Transient,
	"KMSInternal":          Transient,
	"ServiceUnavailable":   Transient,

	"AccessDenied":               AccessDenied,
	"NotAuthorized":              AccessDenied,
	"InvalidSecurity":            AccessDenied,
	"InvalidClientTokenId":       AccessDenied,
	"UnrecognizedClient":         AccessDenied,
	"InvalidSignature":           AccessDenied,
	"IncompleteSignature":        AccessDenied,
	"SignatureDoesNotMatch":      AccessDenied,
	"MissingAuthenticationToken": AccessDenied,

	"NonExistentQueue":  QueueNotFound,
	"QueueDoesNotExist": QueueNotFound,
	"InvalidAddress":    QueueNotFound,

	"ReceiptHandleIsInvalid": LeaseLost,
	"MessageNotInflight":     LeaseLost,

	"InvalidMessageContents": InvalidRequest,
	"InvalidParameterValue":  InvalidRequest,
}

// normalizeCode reduces a code's legacy and current spellings to one.
func normalizeCode(code string) string {
	return strings.TrimSuffix(strings.TrimPrefix(code, "AWS.SimpleQueueService."), "Exception")
}

// isThrottlingCode recognizes throttling, which SQS reports as the sender's fault, with HTTP 400 or 403.
func isThrottlingCode(code string) bool {
	_, isListed := retry.DefaultThrottleErrorCodes[code]
	_, isListedAsException := retry.DefaultThrottleErrorCodes[code+"Exception"]
	return isListed || isListedAsException || strings.Contains(code, "Throttl")
}

func classifyCode(code string) (Kind, bool) {
	if kind, ok := kindsByCode[strings.TrimPrefix(code, "KMS.")]; ok {
		return kind, true
	}
	switch {
	case isThrottlingCode(code):
		return Transient, true
	case strings.HasPrefix(strings.ToUpper(code), "KMS"):
		return AccessDenied, true
	}
	return 0, false
}

// classifyCall classifies a failed call by its normalized code, or else by its HTTP status.
func classifyCall(code string, status int) Kind {
	if kind, ok := classifyCode(code); ok {
		return kind
	}
	switch {
	case status == http.StatusUnauthorized, status == http.StatusForbidden:
		return AccessDenied
	case status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		return Transient
	case status >= http.StatusMultipleChoices && status < http.StatusInternalServerError:
		return InvalidRequest
	}
	return Transient
}

// classifyEntry classifies a failed entry of a batch.
func classifyEntry(op Operation, code string, senderFault bool) Kind {
	// SQS returns this code for a handle that has expired, or whose message is deleted.
	if op.hasReceiptHandles() && code == "InvalidParameterValue" {
		return LeaseLost
	}
	if kind, ok := classifyCode(code); ok {
		return kind
	}
	if senderFault {
		return InvalidRequest
	}
	return Transient
}
