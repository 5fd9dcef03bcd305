package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream"
)

const (
	customerCount     = 100
	ordersPerCustomer = 10
	orderCount        = customerCount * ordersPerCustomer

	runIDAttribute     = "QuickstartRun"
	maxForeignMessages = 1000
)

// sendOrders returns the runID that distinguishes its orders from other messages. Each customer's first order is empty.
func sendOrders(ctx context.Context, client *awssqs.Client, queue string) (runID string, err error) {
	runID = rand.Text()
	var messages []sqs.Outgoing
	for i := range orderCount {
		o := order{Customer: fmt.Sprint("customer-", i%customerCount), Items: i / customerCount}
		m, err := sqs.EncodeJSON(ctx, o)
		if err != nil {
			return "", err
		}
		// On a FIFO queue, no order is blocked by a foreign message or deduplicated against an earlier run.
		m.GroupID, m.DeduplicationID = runID+"-"+o.Customer, fmt.Sprint(runID, "-", i)
		messages = append(messages, m.With(runIDAttribute, sqs.StringAttribute(runID)))
	}

	producer, err := sqs.NewProducer(client, queue)
	if err != nil {
		return "", err
	}
	_, err = producer.SendAll(ctx, messages)
	return runID, errors.Join(err, producer.Close(ctx))
}

// selectOwnMessages emits the messages that have runID. A Filter would delete the other messages.
//
// It releases the others only when the run ends, so their receive counts increase by one. If it released them
// sooner, they would be received repeatedly, and a redrive policy would dead-letter them.
func selectOwnMessages(messages stream.Stream[sqs.Message], runID string) stream.Stream[sqs.Message] {
	type item = stream.Item[sqs.Message]
	return stream.Via(messages, func(_ context.Context, in <-chan item, out chan<- item) error {
		foreignCount := 0
		for m := range in {
			if m.Value.Attributes[runIDAttribute].Value == runID {
				out <- m
				continue
			}
			defer m.Done(stream.ErrReleased)
			if foreignCount++; foreignCount > maxForeignMessages {
				return fmt.Errorf("queue %q has more than %d other messages: use a dedicated queue", m.Value.Queue, maxForeignMessages)
			}
		}
		return nil
	}, stream.Name("SelectOwnMessages"))
}
