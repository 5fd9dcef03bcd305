// Interceptor prints a line before and after each message is handled, with its id and the outcome.
package main

import (
	"context"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	queue := demo.CreateOrdersQueue(server, 1)

	p := stream.New()
	messages := sqs.Source(p, server.Client(), queue.Name(), sqs.ReceiveSize(2), sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	orders := stages.Map(messages, sqs.JSON[demo.Order])
	stages.AckSink(orders, func(_ context.Context, o demo.Order) error {
		logger.Printf("handling %s", o.ID)
		return nil
	}, stream.Workers(2), stream.Intercept(newLoggingInterceptor(logger))) // on stream.New, it would also wrap the Map

	return p.Run(ctx)
}

func newLoggingInterceptor(logger *log.Logger) stream.Interceptor {
	return func(ctx context.Context, info stream.Info, next func(context.Context) error) error {
		m, _ := sqs.MessageFrom(ctx) // the stage receives an Order, and its context references the message
		logger.Printf("before %s: message %s", info.Stage, m.ID)
		err := next(ctx)
		logger.Printf("after %s: message %s, error %v", info.Stage, m.ID, err)
		return err
	}
}
