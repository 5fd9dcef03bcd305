package broker_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

// statusRecord is an acknowledger that keeps its message's status.
type statusRecord struct{ status stream.Status }

func (r *statusRecord) Settle(outcome stream.Outcome) { r.status = outcome.Status }

// This source delivers one response and ends. After a1 has failed, the runtime releases a2, which has the same key.
func ExampleNewSource() {
	bodies := []string{"a1", "b1", "a2", "b2"}
	records := make([]statusRecord, len(bodies))

	p := stream.New(stream.Logger(slog.New(slog.DiscardHandler)))
	source, output := broker.NewSource[string](p, broker.Config{Kind: "Example", Redelivery: broker.Ordered, HasKeys: true})
	source.GetStage().RunService(func(context.Context, <-chan struct{}) {
		var messages []*broker.Message[string]
		for i, body := range bodies {
			messages = append(messages, &broker.Message[string]{Value: body, ID: body, Key: body[:1], Acknowledger: &records[i]})
		}
		source.Deliver(messages...)
		source.End()
	})
	stages.AckSink(output, func(_ context.Context, body string) error {
		if body == "a1" {
			return errors.New("rejected")
		}
		return nil
	})

	fmt.Println(p.Run(context.Background()))
	for i, body := range bodies {
		fmt.Println(body, records[i].status)
	}
	// Output:
	// <nil>
	// a1 failed
	// b1 done
	// a2 released
	// b2 done
}
