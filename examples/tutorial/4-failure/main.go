// Step 4 of docs/tutorial.md retries one order, and moves another to a dead-letter queue.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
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

func price(ctx context.Context, order Order) (Invoice, error) {
	if order.Cents < 0 {
		return Invoice{}, stream.Permanent(errors.New("the amount is negative"))
	}
	if m, _ := sqs.MessageFrom(ctx); order.ID == "b" && m.ReceiveCount == 1 {
		return Invoice{}, errors.New("the tax service timed out") // simulates a transient failure
	}
	return Invoice{ID: order.ID, Cents: order.Cents * 120 / 100}, nil
}

func printInvoice(_ context.Context, invoice Invoice) error {
	fmt.Println(invoice.ID, invoice.Cents)
	return nil
}

func main() {
	server := sqstest.New()
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})
	deadLetters := server.CreateQueue("orders-dead", sqstest.QueueConfig{})
	queue.Send(`{"id": "a", "cents": 100}`, `{"id": "b", "cents": 250}`, `{"id": "c", "cents": -1}`)
	client := server.Client()

	p := stream.New(
		stream.Redeliver(stream.Exponential(time.Second, time.Minute)),
		stream.Intercept(sqs.DeadLetter(client, "orders-dead", 5)),
	)
	msgs := sqs.Source(p, client, "orders", sqs.WaitTime(time.Second))
	orders := stages.Map(msgs, sqs.JSON[Order])
	stages.AckSink(stages.Map(orders, price, stream.Name("price")), printInvoice)

	ctx, cancel := context.WithCancelCause(context.Background())
	go func() { cancel(queue.WaitEmpty(ctx)) }()
	if err := p.Run(ctx); err != nil {
		log.Fatal(err)
	}
	fmt.Println("dead letter:", deadLetters.Messages()[0].Body)
}
