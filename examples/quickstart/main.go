// Quickstart sends orders to a queue, and converts them to invoices in a pipeline of six stages.
//
// It needs no account or network, since it runs on the embedded emulator. With -queue it uses a real queue, standard
// or FIFO, through the standard AWS configuration, and deletes only the messages that it sent itself. Use a queue
// that has no other consumer, which would receive some of the orders. Ctrl-C drains the pipeline.
package main

import (
	"context"
	"flag"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/ordering"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type order struct {
	Customer string `json:"customer"`
	Items    int    `json:"items"`
}

type invoice struct {
	Customer string
	Cents    int
}

func main() {
	queue := flag.String("queue", "", "the name, URL or ARN of a real queue (default: the emulator)")
	flag.Parse()
	demo.RunMain(func(ctx context.Context, logger *log.Logger) error { return runExample(ctx, logger, *queue) })
}

func runExample(ctx context.Context, logger *log.Logger, queue string) error {
	client, queue, err := demo.ConnectQueue(ctx, queue)
	if err != nil {
		return err
	}
	runID, err := sendOrders(ctx, client, queue)
	if err != nil {
		return err
	}
	ctx, store := newInvoiceStore(ctx, logger, queue)
	p := stream.New()

	// Shutdown waits for open long polls, so a short-lived program sets a short WaitTime.
	messages := sqs.Source(p, client, queue, sqs.WaitTime(time.Second), sqs.OnDelete(store.recordDelete))
	orders := stages.Map(selectOwnMessages(messages, runID), sqs.JSON[order])
	orders = stages.Filter(orders, func(o order) bool { return o.Items > 0 })
	orders = ordering.GroupBy(orders, func(o order) string { return o.Customer })
	orders = stages.Throttle(orders, 500, time.Second)
	invoices := stages.Map(orders, priceOrder, stream.Workers(16))
	batches := stages.Batch(invoices, 25, 50*time.Millisecond)
	stages.AckSink(batches, store.saveInvoices) // nil deletes the messages; after an error they are redelivered

	return store.printSummary(ctx, p.Run(ctx)) // canceling ctx drains the pipeline
}

func priceOrder(_ context.Context, o order) (invoice, error) {
	time.Sleep(10 * time.Millisecond) // simulates a call to another service
	return invoice{Customer: o.Customer, Cents: 250 * o.Items}, nil
}
