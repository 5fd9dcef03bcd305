// Ackcallback prints a line for each delete that SQS confirms or rejects. The emulator rejects the first, so that
// message is redelivered after the visibility timeout of five seconds and handled again: delivery is at least once.
package main

import (
	"context"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	server.SetFault(rejectFirstDelete)
	queue := demo.CreateOrdersQueue(server, 1)

	reportDelete := sqs.OnDelete(func(m sqs.Message, err error) {
		if err != nil {
			logger.Printf("delete failed: message %s: %v", m.ID, err)
			return
		}
		logger.Printf("delete confirmed: message %s", m.ID)
	})

	p := stream.New()
	messages := sqs.Source(p, server.Client(), queue.Name(), reportDelete, sqs.ReceiveSize(2), sqs.WaitTime(time.Second))
	orders := stages.Map(messages, sqs.JSON[demo.Order])
	stages.AckSink(orders, func(_ context.Context, o demo.Order) error {
		logger.Printf("handling %s", o.ID)
		return nil
	}, stream.Workers(2))

	return p.Run(demo.CancelWhenEmpty(ctx, queue))
}

// rejectFirstDelete injects a permanent error, since the source retries a transient one without calling OnDelete.
func rejectFirstDelete(call sqstest.Call) sqstest.Fault {
	if call.Action == "DeleteMessageBatch" && call.Nth == 1 {
		return sqstest.Fault{Entries: map[int]sqstest.EntryFault{0: {Code: "ReceiptHandleIsInvalid"}}}
	}
	return sqstest.Fault{}
}
