// Webhooks delivers the events of 500 tenants from one queue. One tenant sends a burst while its endpoint is down, and another's endpoint
// asks for a pause. The other tenants' events are not delayed, a reminder arrives at its time, and nothing is dead-lettered.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type webhook struct {
	Tenant string    `json:"tenant"`
	DueAt  time.Time `json:"dueAt"`
}

func (w webhook) getTenant() string { return w.Tenant }

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	deadLetters := server.CreateQueue("webhooks-dead", sqstest.QueueConfig{})
	queue := server.CreateQueue("webhooks", sqstest.QueueConfig{DeadLetterQueue: deadLetters, MaxReceives: 3, Visibility: 5 * time.Second})
	endpoints := newEndpoints()

	producer, err := sqs.NewProducer(server.Client(), queue.Name())
	if err != nil {
		return err
	}
	if err := errors.Join(publishEvents(ctx, producer), producer.Close(ctx)); err != nil {
		return err
	}

	deliverWebhook := func(ctx context.Context, w webhook) error {
		switch status, retryAfter := endpoints.postEvent(ctx, w); status {
		case http.StatusOK:
			return nil
		case http.StatusTooManyRequests:
			return stream.Snooze(retryAfter) // not a failure, so it spends no attempt
		default:
			return fmt.Errorf("the endpoint of tenant %q returned status %d", w.Tenant, status)
		}
	}

	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler))) // the outage would log warnings
	webhooks := stages.Map(sqs.Source(p, server.Client(), queue.Name(), sqs.WaitTime(time.Second)), sqs.JSON[webhook])
	webhooks = stages.FairBy(webhooks, webhook.getTenant)
	stages.AckSink(webhooks, deliverWebhook, stream.Workers(64), stream.Intercept(stages.Timeout(10*time.Second)))
	err = p.Run(demo.CancelWhenEmpty(ctx, queue))

	endpoints.printReport(logger)
	logger.Printf("dead letters: %d", deadLetters.Stats().Visible)
	return err
}

// publishEvents sends the burst first, so that every other event is behind it on the queue.
func publishEvents(ctx context.Context, producer *sqs.Producer) error {
	var errs []error
	publish := func(tenant string, eventCount int, delay time.Duration) {
		for range eventCount {
			event := webhook{Tenant: tenant, DueAt: time.Now().Add(delay)}
			message, err := sqs.EncodeJSON(ctx, event)
			message.GroupID = tenant // lets SQS's fair queues help with a backlog that is too large to read ahead
			if delay > 0 {
				message.DeliverAt = event.DueAt // can be up to 14 days ahead
			}
			errs = append(errs, err, producer.SendAsync(ctx, message, nil))
		}
	}
	publish(downTenant, 3000, 0)
	publish(limitedTenant, 20, 0)
	for i := range 497 {
		publish(fmt.Sprint("tenant-", i), 1, 0)
	}
	publish(reminderTenant, 1, 3*time.Second)
	return errors.Join(errs...)
}
