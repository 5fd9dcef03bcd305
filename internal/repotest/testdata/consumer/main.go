// Consumer is a user's first program, built outside the checkout.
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

func main() {
	server := sqstest.New()
	queue := server.CreateQueue("letters.fifo", sqstest.QueueConfig{})
	queue.Send("a", "b", "c")

	p := stream.New()
	msgs := sqs.Source(p, server.Client(), queue.Name(), sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	stages.AckSink(msgs, func(_ context.Context, m sqs.Message) error {
		_, err := fmt.Println(m.Body)
		return err
	})
	if err := p.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("deleted", queue.Stats().Deleted)
}
