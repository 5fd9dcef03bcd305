// Relay moves orders from one FIFO queue to another, as shipments, while a tenth of all calls to SQS fail. An order is
// deleted only after SQS has confirmed its shipment, so none is lost, and each customer's shipments arrive in order.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const customerCount, ordersPerCustomer = 50, 4

type order struct {
	Customer string `json:"customer"`
	Number   int    `json:"number"`
}

type shipment struct {
	Order   int    `json:"order"`
	Carrier string `json:"carrier"`
}

func main() {
	demo.RunMain(func(ctx context.Context, logger *log.Logger) error {
		return runExample(ctx, logger, demo.NewEmulator())
	})
}

func runExample(ctx context.Context, logger *log.Logger, server *sqstest.Server) error {
	sourceQueue := server.CreateQueue("orders.fifo", sqstest.QueueConfig{})
	destinationQueue := server.CreateQueue("shipments.fifo", sqstest.QueueConfig{})
	for i := range customerCount * ordersPerCustomer {
		customer := fmt.Sprint("customer-", i%customerCount)
		demo.PutJSON(sourceQueue, customer, order{customer, i / customerCount})
	}
	server.SetFault(sqstest.Flaky(1, 0.1))
	client := server.Client()

	p := stream.New()
	messages := sqs.Source(p, client, "orders.fifo", sqs.WaitTime(time.Second))
	orders := stages.Map(messages, sqs.JSON[order])
	sqs.Sink(stages.Map(orders, buildShipment), client, "shipments.fifo")

	err := p.Run(demo.CancelWhenEmpty(ctx, sourceQueue))
	logger.Printf("deleted %d orders and sent %d shipments", sourceQueue.Stats().Deleted, destinationQueue.Stats().Sent)
	return err
}

// buildShipment sets no deduplication id. The sink derives one from the order's message, so a redelivery creates
// no duplicate.
func buildShipment(ctx context.Context, o order) (sqs.Outgoing, error) {
	m, err := sqs.EncodeJSON(ctx, shipment{Order: o.Number, Carrier: "post"})
	m.GroupID = o.Customer
	return m, err
}
