package extension

import (
	"context"

	"github.com/sluice/sluice/stream"
)

// MemoryBroker is a queue in memory. Its capacity must cover the unsettled messages too, because Settle must not block.
type MemoryBroker chan string

// Receive implements stream.Source.
func (b MemoryBroker) Receive(ctx context.Context) ([]stream.Delivery[string], error) {
	select {
	case body := <-b:
		return []stream.Delivery[string]{{Value: body, Settle: func(outcome stream.Outcome) {
			if outcome.Status != stream.Done {
				b <- body
			}
		}}}, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
