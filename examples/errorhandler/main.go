// Errorhandler fails one of three orders twice. An error handler reports each failure and returns the error, so the
// message is redelivered after the visibility timeout of five seconds. The third attempt succeeds, after ten seconds.
package main

import (
	"context"
	"errors"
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
	queue := demo.CreateOrdersQueue(server, 3)
	startTime := time.Now()

	handleOrder := func(ctx context.Context, o demo.Order) error {
		m, _ := sqs.MessageFrom(ctx)
		if o.ID == "order-1" && m.ReceiveCount < 3 {
			return errors.New("order-1 is out of stock")
		}
		logger.Printf("%2.0f s: %s is handled on attempt %d", time.Since(startTime).Seconds(), o.ID, m.ReceiveCount)
		return nil
	}
	reportError := stages.OnError(func(_ context.Context, _ stream.Info, err error) error {
		logger.Printf("%2.0f s: %v", time.Since(startTime).Seconds(), err)
		return err // nil would delete the message
	})

	p := stream.New(stream.Intercept(reportError))
	messages := sqs.Source(p, server.Client(), queue.Name(), sqs.ReceiveSize(2), sqs.WaitTime(time.Second))
	stages.AckSink(stages.Map(messages, sqs.JSON[demo.Order]), handleOrder, stream.Workers(2))

	return p.Run(demo.CancelWhenEmpty(ctx, queue))
}
