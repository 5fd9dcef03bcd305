package main

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/sqs/sqstest"
)

func TestDatabaseOutageLosesNoOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{})
		deadLetters := server.CreateQueue("orders-dead", sqstest.QueueConfig{})
		for i := range 500 {
			queue.Send(fmt.Sprintf(`{"id": "%d", "cents": 100}`, i))
		}
		recoveryTime, savedCount := time.Now().Add(10*time.Minute), 0
		p := newPipeline(server.Client(), func(_ context.Context, invoices []Invoice) error {
			if time.Now().Before(recoveryTime) {
				return errors.New("connection refused")
			}
			savedCount += len(invoices)
			return nil
		})

		ctx, cancel := context.WithCancelCause(t.Context())
		go func() { cancel(queue.WaitEmpty(ctx)) }()
		if err := p.Run(ctx); err != nil || savedCount != 500 || deadLetters.Stats().Sent != 0 {
			t.Errorf("error %v, %d saved, %d dead letters", err, savedCount, deadLetters.Stats().Sent)
		}
	})
}
