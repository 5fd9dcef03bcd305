package sqs_test

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func ExampleSource() {
	server := sqstest.New() // in production, the client comes from the SDK's NewFromConfig
	queue := server.CreateQueue("orders", sqstest.QueueConfig{})
	queue.Put(sqstest.Message{ID: "m-1", Body: `{"Customer": "ada"}`})

	type Order struct{ Customer string }
	p := stream.New()
	msgs := sqs.Source(p, server.Client(), "orders", sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	orders := stages.Map(msgs, sqs.JSON[Order])
	stages.AckSink(orders, func(ctx context.Context, o Order) error {
		m, _ := sqs.MessageFrom(ctx) // its id is the same on every delivery
		fmt.Println(m.ID, o.Customer)
		return nil
	})
	fmt.Println(p.Run(context.Background()), queue.Stats().Deleted)
	// Output:
	// m-1 ada
	// <nil> 1
}

func ExampleSourceRuns() {
	server := sqstest.New()
	queue := server.CreateQueue("ledger.fifo", sqstest.QueueConfig{})
	for _, entry := range []string{"open", "deposit", "close"} {
		queue.Put(sqstest.Message{Body: entry, GroupID: "account-7"})
	}

	p := stream.New()
	runs := sqs.SourceRuns(p, server.Client(), "ledger.fifo", sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	stages.AckSink(runs, func(_ context.Context, run []sqs.Message) error {
		fmt.Println(run[0].GroupID, "has", len(run), "entries, ending with", run[len(run)-1].Body)
		return nil
	})
	fmt.Println(p.Run(context.Background()))
	// Output:
	// account-7 has 3 entries, ending with close
	// <nil>
}

func ExampleSink() {
	server := sqstest.New()
	queue := server.CreateQueue("invoices", sqstest.QueueConfig{})

	type Invoice struct{ Cents int }
	p := stream.New()
	invoices := stream.FromSlice(p, []Invoice{{Cents: 250}})
	sqs.Sink(stages.Map(invoices, sqs.EncodeJSON[Invoice]), server.Client(), "invoices")
	fmt.Println(p.Run(context.Background()), queue.Messages()[0].Body)
	// Output: <nil> {"Cents":250}
}

func ExampleDeadLetter() {
	server := sqstest.New()
	server.CreateQueue("numbers", sqstest.QueueConfig{}).Send("seven")
	dead := server.CreateQueue("numbers-dead", sqstest.QueueConfig{})
	client := server.Client()

	p := stream.New(stream.Intercept(sqs.DeadLetter(client, "numbers-dead", 5)), stream.Logger(slog.New(slog.DiscardHandler)))
	msgs := sqs.Source(p, client, "numbers", sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	stages.AckSink(stages.Map(msgs, sqs.JSON[int]), func(context.Context, int) error { return nil })
	fmt.Println(p.Run(context.Background()))

	deadLetter := dead.Messages()[0]
	fmt.Println(deadLetter.Body, "-", *deadLetter.Attributes[sqs.DeadLetterReason].StringValue)
	// Output:
	// <nil>
	// seven - Map: sqs: cannot decode the message body into int: invalid JSON syntax at byte 0: send JSON, or use another decoder
}

func ExampleRedeliver() {
	backoff := sqs.Exponential(10*time.Second, time.Minute)
	_ = sqs.Redeliver(backoff.Jitter()) // an option for Source
	fmt.Println(backoff(1), backoff(2), backoff(3), backoff(4))
	// Output: 10s 20s 40s 1m0s
}
