package main

import (
	"context"
	"errors"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// Order is the input of the pipeline.
type Order struct {
	ID    string
	Cents int
}

// Invoice is an order with its tax.
type Invoice struct {
	ID    string
	Cents int
}

func price(_ context.Context, order Order) (Invoice, error) {
	if order.Cents < 0 {
		return Invoice{}, stream.Permanent(errors.New("the amount is negative"))
	}
	return Invoice{ID: order.ID, Cents: order.Cents * 120 / 100}, nil
}

func newPipeline(client *awssqs.Client, save func(context.Context, []Invoice) error) *stream.Pipeline {
	p := stream.New(
		stream.Name("billing"),
		stream.Redeliver(stream.Exponential(time.Second, time.Minute)),
		stream.Intercept(sqs.DeadLetter(client, "orders-dead", 5)),
	)
	orders := stages.Map(sqs.Source(p, client, "orders"), sqs.JSON[Order], stream.Name("decode"))
	invoices := stages.Map(orders, price, stream.Name("price"), stream.Workers(20))
	stages.AckSink(stages.Batch(invoices, 25, time.Second), save, stream.Name("save"))
	return p
}
