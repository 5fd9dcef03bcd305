// Webhooks delivers the events of three tenants from one queue, with a quota for each. One tenant sends a burst and
// another's endpoint is slow, yet the events of the third, which are last in the queue, are delivered immediately.
package main

import (
	"context"
	"log"
	"sync"
	"time"

	"github.com/sluice/sluice/examples/internal/demo"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

type webhook struct {
	Tenant string `json:"tenant"`
	Event  int    `json:"event"`
}

func (w webhook) getTenant() string { return w.Tenant }

func main() { demo.RunMain(runExample) }

func runExample(ctx context.Context, logger *log.Logger) error {
	server := demo.NewEmulator()
	queue := server.CreateQueue("webhooks", sqstest.QueueConfig{})
	enqueueEvents(queue, "burst", 61)
	enqueueEvents(queue, "slow", 8)
	enqueueEvents(queue, "small", 3)
	startTime := time.Now()
	var lastDeliverySeconds sync.Map // by tenant

	deliverWebhook := func(_ context.Context, w webhook) error {
		if w.Tenant == "slow" {
			time.Sleep(500 * time.Millisecond) // simulates a slow endpoint
		}
		lastDeliverySeconds.Store(w.Tenant, time.Since(startTime).Seconds())
		return nil
	}

	p := stream.New()
	messages := sqs.Source(p, server.Client(), queue.Name(), sqs.UntilEmpty(), sqs.WaitTime(time.Second))
	webhooks := stages.Map(messages, sqs.JSON[webhook])
	// A burst of more than 1,000 would block the other tenants, unless stream.Overflow released the excess.
	webhooks = stages.ThrottleBy(webhooks, webhook.getTenant, 20, time.Second, stream.Parking(1000))
	webhooks = stages.LimitBy(webhooks, webhook.getTenant, 2) // of the four workers
	stages.AckSink(webhooks, deliverWebhook, stream.Workers(4))

	err := p.Run(ctx)
	for tenant, seconds := range lastDeliverySeconds.Range {
		logger.Printf("%s finished after %.1f s", tenant, seconds)
	}
	return err
}

func enqueueEvents(queue *sqstest.Queue, tenant string, eventCount int) {
	for i := range eventCount {
		demo.PutJSON(queue, "", webhook{Tenant: tenant, Event: i})
	}
}
