package sqstest

import (
	"strings"

	"golang.org/x/time/rate"
)

// FIFOQuota is the number of calls a second that SQS allows for each action on a FIFO queue that is not in
// high-throughput mode. It is a value for [QueueConfig.CallsPerSecond].
const FIFOQuota = 300

var errThrottled = newError("RequestThrottled", "Request is throttled.")

// consumeQuota counts one call against the token bucket of its action, which holds one second's calls.
func (q *Queue) consumeQuota(action string) *apiError {
	callsPerSecond := q.config.Load().CallsPerSecond
	action = getBaseAction(action)
	if callsPerSecond == 0 || !strings.Contains(action, "Message") {
		return nil
	}
	q.server.lock()
	defer q.server.unlock()
	if q.quotas[action] == nil {
		q.quotas[action] = rate.NewLimiter(rate.Limit(callsPerSecond), callsPerSecond)
	}
	if q.quotas[action].AllowN(q.now(), 1) {
		return nil
	}
	q.server.requests.Throttled++
	return errThrottled
}
