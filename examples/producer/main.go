// Producer sends orders from many goroutines, one at a time, and shows how few
// requests that takes. It runs on the embedded emulator, or with -queue on a
// real queue, where it leaves its messages.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
)

const (
	customerCount     = 100
	ordersPerCustomer = 10
)

type order struct {
	Customer string `json:"customer"`
	Number   int    `json:"number"`
}

func main() {
	queue := flag.String("queue", "", "the name, URL or ARN of a real queue (default: the emulator)")
	flag.Parse()
	demo.RunMain(func(ctx context.Context, logger *log.Logger) error { return runExample(ctx, logger, *queue) })
}

func runExample(ctx context.Context, logger *log.Logger, queue string) error {
	client, queue, err := demo.ConnectQueue(ctx, queue)
	if err != nil {
		return err
	}
	producer, err := sqs.NewProducer(client, queue)
	if err != nil {
		return err
	}

	// Each goroutine simulates a request handler, which waits for its own result.
	handlers, handlerCtx := errgroup.WithContext(ctx)
	for customerIndex := range customerCount {
		handlers.Go(func() error { return placeOrders(handlerCtx, producer, fmt.Sprint("customer-", customerIndex)) })
	}
	err = handlers.Wait()

	// An invalid message is rejected before any request, and does not affect the others.
	_, validationErr := producer.Send(ctx, sqs.Outgoing{Body: "ring \a", GroupID: "customer-0"})

	// Close has a separate context, so that it can still flush after Ctrl-C.
	closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := errors.Join(err, producer.Close(closeCtx)); err != nil {
		return err
	}
	stats := producer.Stats()
	logger.Printf("sent %d orders in %d requests\nrejected one: %v", stats.Sent, stats.Requests, validationErr)
	return nil
}

func placeOrders(ctx context.Context, producer *sqs.Producer, customer string) error {
	for orderNumber := range ordersPerCustomer {
		message, err := sqs.EncodeJSON(ctx, order{customer, orderNumber})
		if err != nil {
			return err
		}
		message.GroupID = customer
		if _, err := producer.Send(ctx, message); err != nil {
			return err
		}
	}
	return nil
}
