// Package sqsapi is the client of one SQS queue: its name, its calls, and the classification of their errors.
//
// Each call makes one attempt. Its error is an [*Error], whose [Kind] tells the caller whether to retry after a backoff.
package sqsapi

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
)

// CallTimeout is the timeout of one call, beyond any time that it asks SQS to wait.
const CallTimeout = 10 * time.Second

// Queue is a queue and its client. It is safe for concurrent use.
type Queue struct {
	Ref
	client            *awssqs.Client // for the infrequent calls
	transport         transport      // for receives and batches
	http              *httpClient
	validateChecksums bool

	resolvedURL   atomic.Pointer[string]
	lookupLock    chan struct{} // unlike a mutex, it can be awaited with a context
	requestCounts [OperationCount]atomic.Int64
}

// NewQueue validates a queue's name, URL or ARN against the client. It makes no request.
func NewQueue(client *awssqs.Client, queue string) (*Queue, error) {
	ref, err := ParseRef(queue)
	if err != nil {
		return nil, err
	}
	if client == nil {
		return nil, fmt.Errorf("queue %q: the client is nil: pass one from the SDK's sqs.NewFromConfig", ref.Name)
	}
	options := client.Options()
	if err := validateRegion(ref, options); err != nil {
		return nil, fmt.Errorf("queue %q: %w", ref.Name, err)
	}
	q := &Queue{
		Ref:               ref,
		http:              &httpClient{client: getPooledClient(options.HTTPClient)},
		validateChecksums: !options.DisableMessageChecksumValidation,
		lookupLock:        make(chan struct{}, 1),
	}
	q.client = deriveClient(options, q.http)
	q.transport = selectTransport(q.client, q.http)
	if ref.url != "" {
		q.resolvedURL.Store(&ref.url)
	}
	return q, nil
}

// validateRegion is needed because the SDK ignores the host in a queue's URL: a call goes to the client's region,
// where another queue may have the same name.
func validateRegion(ref Ref, options awssqs.Options) error {
	region := strings.TrimSuffix(strings.TrimPrefix(options.Region, "fips-"), "-fips")
	switch {
	case region == "" && options.BaseEndpoint == nil:
		return errors.New("the client has no region: set AWS_REGION, or use config.WithRegion")
	case region != "" && ref.Region != "" && ref.Region != region:
		return fmt.Errorf("it is in region %.40q but the client is for %q: pass a client for the queue's region", ref.Region, region)
	}
	return nil
}

// invoke runs attempt, whose context must be ctx, and classifies its error. It repeats the attempt only once, and only
// if SQS rejected the signing time, which the rejection itself corrects.
func (q *Queue) invoke[Output any](ctx context.Context, op Operation, attempt func() (Output, error)) (Output, error) {
	startedAt := time.Now()
	q.requestCounts[op].Add(1)
	output, err := attempt()
	if err != nil && isClockSkewError(err) {
		q.requestCounts[op].Add(1)
		output, err = attempt()
	}
	if err != nil {
		err = q.newCallError(ctx, op, err, time.Since(startedAt))
		waitForRetryAfter(ctx, err)
	}
	return output, err
}

// ResolveURL returns the queue's URL. For a name or an ARN it calls SQS until one lookup has succeeded. The other
// methods call it implicitly.
func (q *Queue) ResolveURL(ctx context.Context) (string, error) {
	if url := q.resolvedURL.Load(); url != nil {
		return *url, nil
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	select {
	case q.lookupLock <- struct{}{}:
		defer func() { <-q.lookupLock }()
	case <-ctx.Done():
		return "", q.newCallError(ctx, OpGetURL, ctx.Err(), 0)
	}
	if url := q.resolvedURL.Load(); url != nil {
		return *url, nil
	}
	return q.invoke(ctx, OpGetURL, func() (string, error) {
		output, err := q.client.GetQueueUrl(ctx, &awssqs.GetQueueUrlInput{QueueName: &q.Name, QueueOwnerAWSAccountId: toOptional(q.Account)})
		if err != nil {
			return "", err
		}
		return q.storeURL(output.QueueUrl)
	})
}

// Create creates the queue, within [CallTimeout], and returns its URL.
func (q *Queue) Create(ctx context.Context, attributes map[string]string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return q.invoke(ctx, OpCreate, func() (string, error) {
		output, err := q.client.CreateQueue(ctx, &awssqs.CreateQueueInput{QueueName: &q.Name, Attributes: attributes})
		if err != nil {
			return "", err
		}
		return q.storeURL(output.QueueUrl)
	})
}

func (q *Queue) storeURL(url *string) (string, error) {
	if aws.ToString(url) == "" {
		return "", errors.New("the response has no queue URL")
	}
	q.resolvedURL.Store(url)
	return *url, nil
}

// GetAttributes reads the named queue attributes, within [CallTimeout].
func (q *Queue) GetAttributes(ctx context.Context, names ...types.QueueAttributeName) (map[string]string, error) {
	url, err := q.ResolveURL(ctx)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return q.invoke(ctx, OpGetAttributes, func() (map[string]string, error) {
		output, err := q.client.GetQueueAttributes(ctx, &awssqs.GetQueueAttributesInput{QueueUrl: &url, AttributeNames: names})
		if err != nil {
			return nil, err
		}
		return output.Attributes, nil
	})
}

// IsSameQueue reports whether other is known to be the same queue, however each was referenced.
func (q *Queue) IsSameQueue(ctx context.Context, other *Queue) bool {
	if q.Name != other.Name || q.client.Options().Region != other.client.Options().Region {
		return false
	}
	url, err := q.ResolveURL(ctx)
	otherURL, otherErr := other.ResolveURL(ctx)
	getAccount := func(url string) string { return path.Base(path.Dir(url)) }
	return err == nil && otherErr == nil && getAccount(url) == getAccount(otherURL)
}

// GetRequestCount returns the number of requests of one operation that q has made, including failed ones.
func (q *Queue) GetRequestCount(op Operation) int64 { return q.requestCounts[op].Load() }

// GetTransportName returns "direct" or "sdk", the implementation of the receive and batch calls.
func (q *Queue) GetTransportName() string { return q.transport.getName() }

// CountWaitingRequests returns the number of requests, to any queue of the client, that wait for a connection. It is
// always zero with an HTTP client that is not the SDK's.
func (q *Queue) CountWaitingRequests() int {
	if pool, ok := q.http.client.(*connectionPool); ok {
		return pool.limiter.countWaiting()
	}
	return 0
}

// GetClockOffset returns the server's time minus the local time, from the latest Date header, or zero if there was
// none. The header has whole seconds, so the result can be up to a second too low.
func (q *Queue) GetClockOffset() time.Duration { return q.http.clock.getOffset() }
