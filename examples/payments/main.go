// Payments joins a queue of orders with a queue of payments. It reports each order that was paid within an hour, each that
// was not, and each payment without an order. One payment is delayed until its order has been reported as unpaid, so that
// report is retracted.
package main

import (
	"context"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/memstore"
	"github.com/sluice/sluice/stream"
)

type order struct {
	ID       string    `json:"id"`
	PlacedAt time.Time `json:"placed_at"`
}

type payment struct {
	ID      string    `json:"id"`
	OrderID string    `json:"order_id"`
	PaidAt  time.Time `json:"paid_at"`
}

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server, yesterday := demo.NewEmulator(), time.Now().Add(-24*time.Hour)
	orderQueue, paymentQueue := server.CreateQueue("orders", sqstest.QueueConfig{}), server.CreateQueue("payments", sqstest.QueueConfig{})
	demo.PutJSON(orderQueue, "", order{"order-1", yesterday})
	demo.PutJSON(orderQueue, "", order{"order-2", yesterday.Add(10 * time.Minute)})
	demo.PutJSON(paymentQueue, "", payment{"payment-1", "order-1", yesterday.Add(5 * time.Minute)})
	demo.PutJSON(paymentQueue, "", payment{"payment-9", "order-9", yesterday.Add(7 * time.Minute)})
	delayedPayment := payment{"payment-2", "order-2", yesterday.Add(20 * time.Minute)}

	p := stream.New()
	orders := stages.Map(sqs.Source(p, server.Client(), orderQueue.Name(), sqs.WaitTime(time.Second)), sqs.JSON[order])
	payments := stages.Map(sqs.Source(p, server.Client(), paymentQueue.Name(), sqs.WaitTime(time.Second)), sqs.JSON[payment])
	results := window.Join(
		window.On(orders, func(o order) string { return o.ID }, func(o order) time.Time { return o.PlacedAt }),
		window.On(payments, func(p payment) string { return p.OrderID }, func(p payment) time.Time { return p.PaidAt }),
		time.Hour, window.InStore(memstore.New()), stream.Name("paid-orders")) // in production, the store is a pgstore

	stages.AckSink(results, func(_ context.Context, r window.Result[string, window.Pair[order, payment]]) error {
		switch order, payment := r.Value.Left, r.Value.Right; {
		case r.Retraction:
			logger.Printf("the report on %s is retracted", r.Key)
		case payment == nil:
			logger.Printf("%s was not paid within an hour", order.ID)
			demo.PutJSON(paymentQueue, "", delayedPayment)
		case order == nil:
			logger.Printf("%s has no order", payment.ID)
		default:
			logger.Printf("%s was paid by %s after %v", order.ID, payment.ID, payment.PaidAt.Sub(order.PlacedAt))
			if payment.ID == delayedPayment.ID {
				cancel()
			}
		}
		return nil
	})
	return p.Run(ctx)
}
