package extension

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker/brokertest"
)

func TestMemoryBroker(t *testing.T) {
	brokertest.Run(t, brokertest.Config{RedeliveryTime: time.Second}, func(*testing.T) brokertest.Fixture[string] {
		queue := make(MemoryBroker, 1000)
		return brokertest.Fixture[string]{
			Send: func(messages []brokertest.Message) error {
				for _, message := range messages {
					queue <- message.Body
				}
				return nil
			},
			Consume: func(ctx context.Context, build func(stream.Stream[string]), opts ...stream.Option) error {
				p := stream.New(opts...)
				build(stream.FromSource(p, queue))
				return p.Run(ctx)
			},
			GetBody: func(body string) string { return body },
		}
	})
}
