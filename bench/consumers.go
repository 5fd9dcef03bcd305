package main

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"time"
	"unsafe"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"gocloud.dev/pubsub/awssnssqs"
	"gocloud.dev/pubsub/batcher"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// maxBatchEntries is SQS's limit on the messages of one call.
const maxBatchEntries = 10

func runSluiceConsumer(ctx context.Context, env *environment) error {
	var options []sqs.SourceOption
	if env.workload.FailOneIn > 0 {
		options = append(options, sqs.Redeliver(sqs.Immediately()))
	}
	if env.workload.FailOneIn > 0 || env.workload.FaultRate > 0 {
		slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil))) // injected failures are formatted but not printed
	}
	p, client := stream.New(), env.newClient(useDefaultPool)
	var sources []stream.Stream[sqs.Message]
	for _, queueURL := range env.InputURLs {
		sources = append(sources, sqs.Source(p, client, queueURL, options...))
	}
	messages := sources[0]
	if len(sources) > 1 {
		messages = stages.Merge(sources[0], sources[1], sources[2:]...)
	}
	stages.AckSink(stages.Map(messages, sqs.JSON[order]), env.handleOrder, stream.Workers(env.workload.WorkerCount))
	return p.Run(ctx)
}

func runSixStages(ctx context.Context, env *environment) error {
	p := stream.New()
	orders := stages.Map(sqs.Source(p, env.newClient(useDefaultPool), env.InputURLs[0]), sqs.JSON[order])
	orders = ordering.GroupBy(orders, func(o order) int { return o.ID % env.workload.GroupCount })
	orders = stages.Throttle(orders, 10_000, time.Second)
	orders = stages.Map(orders, func(_ context.Context, o order) (order, error) { return o, nil }, stream.Workers(env.workload.WorkerCount))
	stages.AckSink(stages.Batch(orders, 100, time.Second), func(ctx context.Context, batch []order) error {
		for _, o := range batch {
			if err := env.handleOrder(ctx, o); err != nil {
				return err
			}
		}
		return nil
	})
	return p.Run(ctx)
}

func runRelay(ctx context.Context, env *environment) error {
	p, client := stream.New(), env.newClient(useDefaultPool)
	outgoing := stages.Map(sqs.Source(p, client, env.InputURLs[0]), func(ctx context.Context, m sqs.Message) (sqs.Outgoing, error) {
		return m.Forward(), env.handleBody(ctx, m.Body)
	})
	sqs.Sink(outgoing, client, env.OutputURL)
	return p.Run(ctx)
}

// runTypicalLoop is the common hand-written consumer: receive ten messages, handle them concurrently, delete them.
func runTypicalLoop(ctx context.Context, env *environment) error {
	return env.runReceiveLoops(ctx, env.newClient(useDefaultPool), func(messages []types.Message) error {
		var group errgroup.Group
		for _, m := range messages {
			group.Go(func() error { return env.handleBody(ctx, *m.Body) })
		}
		return group.Wait()
	})
}

// runMinimalLoop does the minimum that the SDK allows: no attributes, no leases and no transfer between goroutines.
func runMinimalLoop(ctx context.Context, env *environment) error {
	return env.runReceiveLoops(ctx, env.newClient(useLargePool), func(messages []types.Message) error {
		for _, m := range messages {
			if err := env.handleBody(ctx, *m.Body); err != nil {
				return err
			}
		}
		return nil
	})
}

func (env *environment) runReceiveLoops(ctx context.Context, client *awssqs.Client, handleBatch func([]types.Message) error) error {
	return runConcurrently(ctx, env.workload.WorkerCount, func(ctx context.Context, loopIndex int) error {
		queueURL := &env.InputURLs[loopIndex%len(env.InputURLs)]
		for {
			received, err := client.ReceiveMessage(ctx, &awssqs.ReceiveMessageInput{QueueUrl: queueURL, MaxNumberOfMessages: maxBatchEntries, WaitTimeSeconds: 20})
			if err != nil {
				return err
			}
			if len(received.Messages) == 0 {
				continue
			}
			if err := handleBatch(received.Messages); err != nil {
				return err
			}
			entries := make([]types.DeleteMessageBatchRequestEntry, len(received.Messages))
			for i, m := range received.Messages {
				entries[i] = types.DeleteMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), ReceiptHandle: m.ReceiptHandle}
			}
			deleted, err := client.DeleteMessageBatch(ctx, &awssqs.DeleteMessageBatchInput{QueueUrl: queueURL, Entries: entries})
			if err != nil {
				return err
			}
			if len(deleted.Failed) > 0 {
				return fmt.Errorf("%d entries of DeleteMessageBatch failed", len(deleted.Failed))
			}
		}
	})
}

// newGocloudConsumer returns a program. A minDeleteBatch of 10 minimizes gocloud's requests, but suits only a
// benchmark: on a real queue the last deletes would wait until more messages arrived.
func newGocloudConsumer(configurePool func(*http.Transport), minDeleteBatch int) func(context.Context, *environment) error {
	return func(ctx context.Context, env *environment) error {
		subscription := awssnssqs.OpenSubscription(ctx, env.newClient(configurePool), env.InputURLs[0], &awssnssqs.SubscriptionOptions{
			Raw:                   true,
			ReceiveBatcherOptions: batcher.Options{MaxHandlers: env.workload.MaxRequests},
			AckBatcherOptions:     batcher.Options{MaxHandlers: env.workload.MaxRequests, MinBatchSize: minDeleteBatch},
		})
		return runConcurrently(ctx, env.workload.WorkerCount, func(ctx context.Context, _ int) error {
			for {
				m, err := subscription.Receive(ctx)
				if err != nil {
					return err
				}
				if err := env.handleBody(ctx, unsafe.String(unsafe.SliceData(m.Body), len(m.Body))); err != nil {
					return err
				}
				m.Ack()
			}
		})
	}
}

// runConcurrently calls fn on count goroutines and returns the first error, which also cancels the other calls.
func runConcurrently(ctx context.Context, count int, fn func(ctx context.Context, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range count {
		group.Go(func() error { return fn(ctx, i) })
	}
	return group.Wait()
}
