package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"
	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"gocloud.dev/pubsub"
	"gocloud.dev/pubsub/awssnssqs"

	"github.com/sluice/sluice/sqs"
)

// distributeIDs calls fn, on the workload's goroutines, with each message id that is a multiple of step.
func (env *environment) distributeIDs(ctx context.Context, step int, fn func(ctx context.Context, id int) error) error {
	var callCount atomic.Int64
	return runConcurrently(ctx, env.workload.WorkerCount, func(ctx context.Context, _ int) error {
		for {
			id := int(callCount.Add(1)-1) * step
			if id >= env.workload.ItemCount {
				return nil
			}
			if err := fn(ctx, id); err != nil {
				return err
			}
		}
	})
}

func runSluiceSend(ctx context.Context, env *environment) error {
	producer, err := sqs.NewProducer(env.newClient(useDefaultPool), env.OutputURL)
	if err != nil {
		return err
	}
	err = env.distributeIDs(ctx, 1, func(ctx context.Context, id int) error {
		_, err := producer.Send(ctx, sqs.Outgoing{Body: env.formatBody(id)})
		return err
	})
	return errors.Join(err, producer.Close(ctx))
}

func runSluiceSendAsync(ctx context.Context, env *environment) error {
	producer, err := sqs.NewProducer(env.newClient(useDefaultPool), env.OutputURL)
	for id := 0; id < env.workload.ItemCount && err == nil; id++ {
		err = producer.SendAsync(ctx, sqs.Outgoing{Body: env.formatBody(id)}, nil)
	}
	if err != nil {
		return err
	}
	return producer.Close(ctx)
}

func runSendMessage(ctx context.Context, env *environment) error {
	client := env.newClient(useLargePool)
	return env.distributeIDs(ctx, 1, func(ctx context.Context, id int) error {
		_, err := client.SendMessage(ctx, &awssqs.SendMessageInput{QueueUrl: &env.OutputURL, MessageBody: aws.String(env.formatBody(id))})
		return err
	})
}

func runSendMessageBatch(ctx context.Context, env *environment) error {
	client := env.newClient(useLargePool)
	return env.distributeIDs(ctx, maxBatchEntries, func(ctx context.Context, firstID int) error {
		entries := make([]types.SendMessageBatchRequestEntry, maxBatchEntries)
		for i := range entries {
			entries[i] = types.SendMessageBatchRequestEntry{Id: aws.String(strconv.Itoa(i)), MessageBody: aws.String(env.formatBody(firstID + i))}
		}
		sent, err := client.SendMessageBatch(ctx, &awssqs.SendMessageBatchInput{QueueUrl: &env.OutputURL, Entries: entries})
		if err == nil && len(sent.Failed) > 0 {
			return fmt.Errorf("%d entries of SendMessageBatch failed", len(sent.Failed))
		}
		return err
	})
}

func runGocloudSend(ctx context.Context, env *environment) error {
	topic := awssnssqs.OpenSQSTopic(ctx, env.newClient(useLargePool), env.OutputURL, nil)
	err := env.distributeIDs(ctx, 1, func(ctx context.Context, id int) error {
		return topic.Send(ctx, &pubsub.Message{Body: []byte(env.formatBody(id))})
	})
	return errors.Join(err, topic.Shutdown(ctx))
}
