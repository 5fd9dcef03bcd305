package sqs

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"

	"github.com/sluice/sluice/sqs/internal/poll"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
	"github.com/sluice/sluice/stream/broker"
)

// SQS's defaults, which replace a queue's attribute that is unknown or zero.
const (
	defaultVisibilityTimeout = 30 * time.Second
	defaultRetention         = 4 * 24 * time.Hour
)

// redrivePolicyRefreshInterval is how often the redrive policy is read again while messages fail. Outage protection
// depends on it, and it can be attached or changed while the source runs.
const redrivePolicyRefreshInterval = time.Minute

// maxDefaultInFlight is below SQS's quota of 120,000 messages in flight on a queue.
const maxDefaultInFlight = 100_000

var startAttributeNames = append([]types.QueueAttributeName{
	types.QueueAttributeNameVisibilityTimeout, types.QueueAttributeNameRedrivePolicy, types.QueueAttributeNameMessageRetentionPeriod,
}, depthAttributeNames...)

// clampWaitTime keeps a long poll within the timeouts that the user's HTTP client exposes. The poller detects others.
func (s *sourceStage) clampWaitTime(config *sourceConfig) {
	for _, timeout := range listHTTPTimeouts(s.client.Options().HTTPClient) {
		if waitTime := poll.FitWaitTime(timeout); timeout > 0 && waitTime < config.waitTime {
			s.stage.GetLogger().Warn("the wait time is shortened to fit the HTTP client's timeout", "timeout", timeout, "wait_time", waitTime)
			config.waitTime = waitTime
		}
	}
}

// fitBatchSize raises the default MaxInFlight, so that one batch can fill while the previous one is processed. The pipeline must
// have started.
func (s *sourceStage) fitBatchSize(config *sourceConfig) {
	if !config.isMaxInFlightSet {
		config.MaxInFlight = max(config.MaxInFlight, 2*min(s.pipeline.GetCapacity(poll.Lookahead).BatchSize, maxDefaultInFlight/2))
		s.stage.Describe("max in flight", config.MaxInFlight)
	}
}

// listHTTPTimeouts returns the timeouts of client that can end a long poll. Zero means that a timeout is not set.
func listHTTPTimeouts(client awssqs.HTTPClient) []time.Duration {
	switch client := client.(type) {
	case *awshttp.BuildableClient:
		readTimeout, _ := client.GetReadTimeout()
		return []time.Duration{client.GetTimeout(), readTimeout, client.GetTransport().ResponseHeaderTimeout}
	case *http.Client:
		if transport, ok := client.Transport.(*http.Transport); ok {
			return []time.Duration{client.Timeout, transport.ResponseHeaderTimeout}
		}
		return []time.Duration{client.Timeout}
	}
	return nil
}

// queueAttributes is the result of one GetQueueAttributes call. It is nil if the call failed.
type queueAttributes map[string]string

// getInt returns a numeric attribute, or -1 if it is missing.
func (a queueAttributes) getInt(name types.QueueAttributeName) int {
	value, err := strconv.Atoi(a[string(name)])
	if err != nil {
		return -1
	}
	return value
}

// getMaxReceiveCount returns the limit of the redrive policy, or zero if there is none.
func (a queueAttributes) getMaxReceiveCount() int {
	var policy struct{ MaxReceiveCount json.Number } // SQS keeps a number or a string, as it was given
	_ = json.Unmarshal([]byte(a[string(types.QueueAttributeNameRedrivePolicy)]), &policy)
	count, _ := strconv.Atoi(policy.MaxReceiveCount.String())
	return count
}

// loadQueueAttributes resolves the queue's URL and reads its attributes, retrying transient failures until ctx ends.
// If reading them is denied, it returns nil attributes and no error.
func (s *source) loadQueueAttributes(ctx context.Context) (attributes queueAttributes, roundTrip time.Duration, err error) {
	for failureCount := 1; ; failureCount++ {
		if _, err = s.queue.ResolveURL(ctx); sqsapi.GetKind(err) == sqsapi.AccessDenied {
			return nil, 0, fmt.Errorf("%w: allow sqs:GetQueueUrl, or pass the queue's URL", err)
		}
		if start := time.Now(); err == nil {
			attributes, err = s.queue.GetAttributes(ctx, startAttributeNames...)
			roundTrip = time.Since(start)
		}
		if sqsapi.GetKind(err) != sqsapi.Transient || ctx.Err() != nil {
			break
		}
		s.reporter.RecordFailure(sqsapi.OpGetURL.String(), "the queue could not be reached, and the call will be retried", err)
		s.host.SetFlow(broker.Flow{IsIdle: true})
		if err := poll.Backoff.Sleep(ctx, failureCount); err != nil {
			return nil, 0, err
		}
	}
	if sqsapi.GetKind(err) == sqsapi.AccessDenied {
		s.warnMissingPermission(err)
	} else if err != nil {
		return nil, 0, err
	}
	s.reporter.RecordSuccess(sqsapi.OpGetURL.String())
	return attributes, roundTrip, nil
}

// assumedMaxReceiveCount stands in for a redrive policy that cannot be read, so that its messages are still protected from it.
const assumedMaxReceiveCount = 3

// applyQueueAttributes sets the defaults that depend on the queue. It reports whether the visibility timeout is assumed.
func (s *source) applyQueueAttributes(attributes queueAttributes) (visibilityAssumed bool) {
	if s.maxReceiveCount.Store(int64(attributes.getMaxReceiveCount())); attributes == nil {
		s.maxReceiveCount.Store(assumedMaxReceiveCount)
	}
	s.retention = defaultRetention
	if seconds := attributes.getInt(types.QueueAttributeNameMessageRetentionPeriod); seconds > 0 {
		s.retention = time.Duration(seconds) * time.Second
	}
	if s.visibility != 0 {
		return false
	}
	seconds := attributes.getInt(types.QueueAttributeNameVisibilityTimeout)
	if s.visibility = time.Duration(seconds) * time.Second; seconds <= 0 {
		s.visibility = defaultVisibilityTimeout
	}
	s.stage.Describe("visibility", s.visibility)
	return seconds < 0
}

// reloadRedrivePolicy updates the attempt limit of the messages that are received from now on.
func (s *source) reloadRedrivePolicy(ctx context.Context) error {
	attributes, err := s.queue.GetAttributes(ctx, types.QueueAttributeNameRedrivePolicy)
	if err == nil {
		s.maxReceiveCount.Store(int64(queueAttributes(attributes).getMaxReceiveCount()))
	}
	return err
}

// confirmMaxReceiveCount reports whether the redrive policy's limit is still expected. Operators raise it in incidents.
func (s *source) confirmMaxReceiveCount(ctx context.Context, expected int) bool {
	return s.reloadRedrivePolicy(ctx) == nil && s.maxReceiveCount.Load() == int64(expected)
}
