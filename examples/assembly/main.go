// Assembly lists a running pipeline with its stages and the settings in effect, as Spring's container registry does.
package main

import (
	"context"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/inspect"
)

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	queue := demo.CreateOrdersQueue(server, 1)

	p := stream.New(stream.Name("order-listener"))
	messages := sqs.Source(p, server.Client(), queue.Name(), sqs.ReceiveSize(2), sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	orders := stages.Map(messages, sqs.JSON[demo.Order], stream.Name("decode"))
	stages.AckSink(orders, func(_ context.Context, o demo.Order) error {
		logger.Printf("while %s is handled:\n\n%s", o.ID, inspect.Text(p))
		return nil
	}, stream.Name("handle"), stream.Workers(2))

	err := p.Run(ctx)
	logger.Printf("\nas a Mermaid diagram:\n\n%s", inspect.Mermaid(p))
	return err
}
