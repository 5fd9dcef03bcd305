package sqsapi

import (
	"context"
	"errors"
	"strconv"
	"time"

	smithyhttp "github.com/aws/smithy-go/transport/http"
)

// maxRetryAfter is the most that the SDK adds to its own backoff for the header X-Amz-Retry-After.
const maxRetryAfter = 5 * time.Second

// waitForRetryAfter waits for as long as the response in err has asked, or until ctx ends. A call waits before it returns its
// error, so that every caller's retry respects the header.
func waitForRetryAfter(ctx context.Context, err error) {
	responseErr, ok := errors.AsType[*smithyhttp.ResponseError](err)
	if !ok || GetKind(err) != Transient || responseErr.Response == nil || responseErr.Response.Response == nil {
		return
	}
	milliseconds, parseErr := strconv.ParseInt(responseErr.Response.Header.Get("X-Amz-Retry-After"), 10, 64)
	if parseErr != nil || milliseconds <= 0 {
		return
	}
	select {
	case <-time.After(time.Duration(min(milliseconds, maxRetryAfter.Milliseconds())) * time.Millisecond):
	case <-ctx.Done():
	}
}
