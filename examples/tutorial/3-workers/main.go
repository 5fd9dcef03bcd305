// Step 3 of docs/tutorial.md prices orders concurrently, and saves them in batches.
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
	time.Sleep(50 * time.Millisecond) // simulates a call to another service
	return Invoice{ID: order.ID, Cents: order.Cents * 120 / 100}, nil
}

func save(_ context.Context, invoices []Invoice) error {
	fmt.Println("saved", len(invoices), "invoices")
	return nil
}

func main() {
	server := sqstest.New()
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})
	for i := range 100 {
		queue.Send(fmt.Sprintf(`{"id": "%d", "cents": 100}`, i))
	}

	p := stream.New()
	msgs := sqs.Source(p, server.Client(), "orders", sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	orders := stages.Map(msgs, sqs.JSON[Order])
	invoices := stages.Map(orders, price, stream.Workers(20))
	batches := stages.Batch(invoices, 25, time.Second)
	stages.AckSink(batches, save)

	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("deleted:", queue.Stats().Deleted)
}
