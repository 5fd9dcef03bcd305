// Kafka prices the orders of one topic and writes the invoices to another, on a fake cluster that it starts on loopback. The
// orders of each customer stay in order, and the one that cannot be decoded is moved to a dead-letter topic.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const orderCount = 9

type order struct {
	ID       string `json:"id"`
	Customer string `json:"customer"`
	Cents    int    `json:"cents"`
}

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	cluster, err := kfake.NewCluster(kfake.SeedTopics(2, "orders", "invoices", "orders-dead"))
	if err != nil {
		return err
	}
	defer cluster.Close()
	brokers := kgo.SeedBrokers(cluster.ListenAddrs()...)
	client, err := kgo.NewClient(brokers, kgo.ConsumeTopics("invoices", "orders-dead"))
	if err != nil {
		return err
	}
	defer client.Close()
	if err := sendOrders(ctx, client); err != nil {
		return err
	}

	p := stream.New(stream.Intercept(kafka.DeadLetter(client, "orders-dead", 5)))
	orders := stages.Map(kafka.Source(p, "billing", []string{"orders"}, []kgo.Opt{brokers}), kafka.JSON[order])
	kafka.Sink(stages.Map(orders, priceOrder, stream.Workers(16)), client, "invoices")

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		defer cancel()
		printResults(ctx, client, logger)
	}()
	return p.Run(ctx)
}

func priceOrder(_ context.Context, o order) (*kgo.Record, error) {
	time.Sleep(20 * time.Millisecond)
	return kgo.KeyStringRecord(o.Customer, fmt.Sprintf("%s costs %d cents", o.ID, o.Cents*120/100)), nil
}

func sendOrders(ctx context.Context, client *kgo.Client) error {
	records := []*kgo.Record{{Topic: "orders", Key: []byte("customer-0"), Value: []byte("not JSON")}}
	for i := range orderCount {
		customer := fmt.Sprint("customer-", i%3)
		value := fmt.Appendf(nil, `{"id": "order-%d", "customer": %q, "cents": %d}`, i, customer, 100*(i+1))
		records = append(records, &kgo.Record{Topic: "orders", Key: []byte(customer), Value: value})
	}
	return client.ProduceSync(ctx, records...).FirstErr()
}

// printResults returns when it has printed every invoice and the dead letter.
func printResults(ctx context.Context, client *kgo.Client, logger *log.Logger) {
	for printedCount := 0; printedCount <= orderCount && ctx.Err() == nil; {
		client.PollFetches(ctx).EachRecord(func(r *kgo.Record) {
			logger.Printf("%s, %s: %s", r.Topic, r.Key, r.Value)
			printedCount++
		})
	}
}
