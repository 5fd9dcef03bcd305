// Ledger posts an account's entries A, B and C in order from a FIFO queue. B is a poison message, so
// sqs.DeadLetter moves it, and no other entry, to the dead-letter queue. Only then does C start.
//
// With -postgres it keeps balances in that database instead. Three replicas apply duplicated postings exactly once, and publish an
// event for each through an outbox. A second run finds only duplicates.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type entry struct {
	ID       string `json:"id"`
	Cents    int    `json:"cents"`
	Currency string `json:"currency"`
}

func main() {
	databaseURL := flag.String("postgres", "", "keep balances in the PostgreSQL database at this `URL`")
	flag.Parse()
	if *databaseURL == "" {
		demo.RunMain(runExample)
		return
	}
	demo.RunMain(func(ctx context.Context, logger *log.Logger) error { return runReplicas(ctx, logger, *databaseURL) })
}

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	client := server.Client()
	queue := server.CreateQueue("ledger.fifo", sqstest.QueueConfig{})
	deadLetterQueue := server.CreateQueue("ledger-dead.fifo", sqstest.QueueConfig{})
	for _, e := range []entry{{"A", 100, "EUR"}, {"B", 50, "XXX"}, {"C", -30, "EUR"}} {
		demo.PutJSON(queue, "account-7", e)
	}

	postEntry := func(_ context.Context, e entry) error {
		if e.Currency != "EUR" {
			logger.Printf("%s fails", e.ID)
			// Without the mark, B would be retried for a while, since a lone failure could be the start of an outage.
			return stream.Permanent(fmt.Errorf("no rate for %q", e.Currency))
		}
		logger.Printf("%s is posted; dead letters so far: %d", e.ID, deadLetterQueue.Stats().Visible)
		return nil
	}

	p := stream.New(stream.Intercept(sqs.DeadLetter(client, deadLetterQueue.Name(), 3)))
	messages := sqs.Source(p, client, queue.Name(), sqs.Redeliver(sqs.Immediately()), sqs.WaitTime(time.Second))
	entries := stages.Map(messages, sqs.JSON[entry])
	stages.AckSink(entries, postEntry, stream.Workers(8)) // accounts run concurrently, each in order

	err := p.Run(demo.CancelWhenEmpty(ctx, queue))
	for _, m := range deadLetterQueue.Messages() {
		logger.Printf("dead letter %s: %s", m.Body, *m.Attributes[sqs.DeadLetterReason].StringValue)
	}
	return err
}
