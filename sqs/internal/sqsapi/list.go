package sqsapi

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
)

// maxPageSize is SQS's limit on the results of one page. Without MaxResults, SQS truncates a listing and returns no token.
const maxPageSize = 1000

// Lister lists the queues whose names have a prefix. It is safe for concurrent use.
type Lister struct {
	Prefix string
	caller *Queue // only for its client and its classification of errors
}

// NewLister validates a prefix and the client. It makes no request.
func NewLister(client *awssqs.Client, prefix string) (*Lister, error) {
	prefix = strings.TrimSpace(prefix)
	switch err := validateName(prefix); {
	case prefix == "":
		return nil, fmt.Errorf("the prefix is %q, which would match every queue of the account: pass the start of the queues' names", prefix)
	case err != nil:
		return nil, fmt.Errorf("prefix %.200q: pass the start of the queues' names, with no wildcard, URL or ARN: %w", prefix, err)
	}
	caller, err := NewQueue(client, prefix)
	if err != nil {
		return nil, err
	}
	return &Lister{Prefix: prefix, caller: caller}, nil
}

// ListPage returns the URLs of one page, within [CallTimeout]. The token of the first page is empty, and so is nextToken after the last.
func (l *Lister) ListPage(ctx context.Context, token string) (urls []string, nextToken string, err error) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	urls, err = l.caller.invoke(ctx, OpListQueues, func() ([]string, error) {
		output, err := l.caller.client.ListQueues(ctx, &awssqs.ListQueuesInput{QueueNamePrefix: &l.Prefix, MaxResults: new(int32(maxPageSize)), NextToken: toOptional(token)})
		if err != nil {
			return nil, err
		}
		if output.NextToken != nil {
			nextToken = *output.NextToken
		}
		return output.QueueUrls, nil
	})
	return urls, nextToken, err
}

// GetRequestCount returns the number of requests that l has made.
func (l *Lister) GetRequestCount() int64 { return l.caller.GetRequestCount(OpListQueues) }

// IsDeadLetterTarget reports, within [CallTimeout], whether the redrive policy of another queue names q.
func (q *Queue) IsDeadLetterTarget(ctx context.Context) (bool, error) {
	url, err := q.ResolveURL(ctx)
	if err != nil {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	return q.invoke(ctx, OpListDeadLetterSources, func() (bool, error) {
		// At most one of two sources is q itself.
		output, err := q.client.ListDeadLetterSourceQueues(ctx, &awssqs.ListDeadLetterSourceQueuesInput{QueueUrl: &url, MaxResults: new(int32(2))})
		if err != nil {
			return false, err
		}
		return slices.ContainsFunc(output.QueueUrls, func(source string) bool { return path.Base(source) != q.Name }), nil
	})
}
