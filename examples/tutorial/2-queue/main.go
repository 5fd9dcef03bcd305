// Step 2 of docs/tutorial.md reads the orders from a queue.
package main

import (
	"context"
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

func price(_ context.Context, order Order) (Invoice, error) {
	return Invoice{ID: order.ID, Cents: order.Cents * 120 / 100}, nil
}

func printInvoice(_ context.Context, invoice Invoice) error {
	fmt.Println(invoice.ID, invoice.Cents)
	return nil
}

func main() {
	server := sqstest.New()
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})
	queue.Send(`{"id": "a", "cents": 100}`, `{"id": "b", "cents": 250}`)

	p := stream.New()
	msgs := sqs.Source(p, server.Client(), "orders", sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	orders := stages.Map(msgs, sqs.JSON[Order])
	stages.AckSink(stages.Map(orders, price), printInvoice)

	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("deleted:", queue.Stats().Deleted)
}
