// Merge merges meter readings from SQS with a ticker, and sums them between ticks in a custom stage that uses plain
// channels. A reading's message is deleted only when the total that includes it has been saved.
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
	queue := server.CreateQueue("readings", sqstest.QueueConfig{})
	for i := range 6 { // two readings each at 0, 1 and 2 seconds
		queue.Put(sqstest.Message{Body: `{"wattHours":5}`, Delay: time.Duration(i/2) * time.Second})
	}

	p := stream.New()
	messages := sqs.Source(p, server.Client(), queue.Name(), sqs.UntilEmpty())
	readings := stages.Map(messages, sqs.JSON[event])
	tickTimes := stream.FromChan(p, time.Tick(750*time.Millisecond), stream.BestEffort()) // ends when the SQS source ends
	ticks := stages.Map(tickTimes, func(context.Context, time.Time) (event, error) { return event{isTick: true}, nil })
	totals := stream.Via(stages.Merge(readings, ticks), sumBetweenTicks)
	stages.AckSink(totals, func(_ context.Context, wattHours int) error {
		logger.Printf("saved %d Wh", wattHours)
		return nil
	})

	err := p.Run(ctx)
	logger.Printf("deleted %d readings", queue.Stats().Deleted)
	return err
}
