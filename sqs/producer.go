package sqs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/batch"
	"github.com/sluice/sluice/internal/health"
	"github.com/sluice/sluice/sqs/internal/sqsapi"
)

// ErrProducerClosed is the error of a message that is sent after [Producer.Close], or that is still unconfirmed when
// the context of Close ends.
var ErrProducerClosed = errors.New("sqs: the producer is closed")

// Producer sends messages to one queue, without a pipeline. It is safe for concurrent use. It batches the messages of
// all callers by count and by size, keeps several requests in flight, and returns a separate result for each message.
// The request rate adapts to throttling, and the bytes in flight to the throughput of the network.
//
// Transient failures are retried. If a response is lost, the retry can duplicate a message on a standard queue. On a
// FIFO queue the retry has the same deduplication id.
//
// On a FIFO queue, a group's messages arrive in the order in which the producer accepted them, so a group has one
// message in flight (but see [PackGroups]). If one fails, its successors in the producer fail with [ErrGroupBroken].
// Messages that are sent after that failure are not affected.
//
// An idle producer has no goroutine and no timer.
type Producer struct {
	config          producerConfig
	queue           *sqsapi.Queue
	batcher         *batch.Batcher[*pendingSend, Receipt]
	cancelSends     context.CancelCauseFunc
	bufferSemaphore *semaphore.Weighted // in bytes
	deduplicator    *deduplicator
	delayScheduler  delayScheduler
	retryCount      atomic.Int64
	outage          atomic.Pointer[sendOutage] // nil unless the latest request failed transiently
	reporter        health.Reporter

	mu                 sync.Mutex
	closed             bool
	acceptedCount      int64 // also the sequence number of the last accepted message
	sentCount          int64
	failedCount        int64
	groups             map[string]*sendGroup
	flushWaiters       []*flushWaiter
	unreportedFailures int // failures without a callback since the last Flush
	firstUnreportedErr error
}

// flushWaiter is a caller that waits for the messages up to lastSequence.
type flushWaiter struct {
	lastSequence, remainingCount int64
	done                         chan struct{}
}

// NewProducer returns a producer for the queue with this name, URL or ARN. It makes no request, so if the queue does
// not exist, the first send fails.
func NewProducer(client *awssqs.Client, queue string, options ...ProducerOption) (*Producer, error) {
	q, err := sqsapi.NewQueue(client, queue)
	if err != nil {
		return nil, fmt.Errorf("sqs: producer: %w", err)
	}
	config, err := newProducerConfig(options)
	if err == nil && config.packGroups && !q.IsFIFO() {
		err = errors.New("PackGroups needs a FIFO queue: remove the option")
	}
	if err != nil {
		return nil, fmt.Errorf("sqs: producer for queue %q: %w", q.Name, err)
	}
	return newProducer(q, config), nil
}

func newProducer(q *sqsapi.Queue, config producerConfig) *Producer {
	p := &Producer{
		config:          config,
		queue:           q,
		bufferSemaphore: semaphore.NewWeighted(config.getBufferCapacity()),
		deduplicator:    newDeduplicator(q),
		delayScheduler:  delayScheduler{queue: q},
		groups:          map[string]*sendGroup{},
	}
	p.reporter.Log = slog.New(slog.DiscardHandler) // each error is returned to its sender
	var ctx context.Context
	ctx, p.cancelSends = context.WithCancelCause(context.Background())
	p.batcher = batch.New(ctx, batch.Config[*pendingSend, Receipt]{
		Call:               p.sendBatch,
		OnDone:             p.completeSend,
		BeforeAttempt:      p.validateAttempt,
		ShouldRetry:        p.shouldRetry,
		GetSize:            func(s *pendingSend) int { return s.size },
		MaxEntries:         config.batchSize,
		MaxBytes:           sqsapi.MaxBatchBytes,
		FallbackMaxBytes:   sqsapi.LegacyMaxBatchBytes,
		MaxInFlight:        config.maxRequests,
		Linger:             config.linger,
		SkipLingerWhenIdle: config.skipLingerWhenIdle,
	})
	return p
}

// Flush sends the buffered messages without lingering. It returns when every message accepted before the call has a
// result, or when ctx ends. Its error also reports the failures, since the last Flush, of [Producer.SendAsync] calls
// without a callback.
func (p *Producer) Flush(ctx context.Context) error {
	err := p.waitForAccepted(ctx)
	return errors.Join(err, p.takeUnreportedFailures())
}

// Close rejects new messages and flushes. If ctx ends first, the remaining messages fail with [ErrProducerClosed],
// although one that is in flight may still arrive. When Close returns, every callback has returned. It may be called
// more than once.
func (p *Producer) Close(ctx context.Context) error {
	p.mu.Lock()
	p.closed = true
	p.mu.Unlock()
	err := p.waitForAccepted(ctx)
	p.cancelSends(ErrProducerClosed)
	p.batcher.Close()
	return errors.Join(err, p.takeUnreportedFailures())
}

func (p *Producer) waitForAccepted(ctx context.Context) error {
	p.mu.Lock()
	waiter := &flushWaiter{lastSequence: p.acceptedCount, remainingCount: p.getBufferedCount(), done: make(chan struct{})}
	if waiter.remainingCount == 0 {
		p.mu.Unlock()
		return nil
	}
	p.flushWaiters = append(p.flushWaiters, waiter)
	p.mu.Unlock()

	p.batcher.Flush()
	select {
	case <-waiter.done:
	case <-ctx.Done():
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	p.flushWaiters = slices.DeleteFunc(p.flushWaiters, func(other *flushWaiter) bool { return other == waiter })
	if waiter.remainingCount > 0 {
		return fmt.Errorf("sqs: %d messages for queue %q are unconfirmed: %w", waiter.remainingCount, p.queue.Name, context.Cause(ctx))
	}
	return nil
}

func (p *Producer) takeUnreportedFailures() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.unreportedFailures == 0 {
		return nil
	}
	err := fmt.Errorf("sqs: %d messages with no callback failed, the first with: %w", p.unreportedFailures, p.firstUnreportedErr)
	p.unreportedFailures, p.firstUnreportedErr = 0, nil
	return err
}

func (p *Producer) getBufferedCount() int64 { return p.acceptedCount - p.sentCount - p.failedCount }

// ProducerStats holds the counters of a [Producer]. A message is counted just after its result is reported, so the
// counters are exact after a Flush.
type ProducerStats struct {
	Sent     int64 // messages that SQS confirmed
	Failed   int64 // messages that entered the buffer and then failed
	Buffered int64 // messages without a result yet
	Retries  int64 // repeated attempts of a message
	Requests int64 // requests to SQS, including lookups and failed requests
}

// Stats returns the current counters.
func (p *Producer) Stats() ProducerStats {
	p.mu.Lock()
	defer p.mu.Unlock()
	return ProducerStats{
		Sent:     p.sentCount,
		Failed:   p.failedCount,
		Buffered: p.getBufferedCount(),
		Retries:  p.retryCount.Load(),
		Requests: p.queue.GetRequestCount(sqsapi.OpSend) + p.queue.GetRequestCount(sqsapi.OpGetURL) + p.queue.GetRequestCount(sqsapi.OpGetAttributes),
	}
}
