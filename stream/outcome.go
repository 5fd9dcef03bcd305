package stream

import (
	"context"

	"github.com/sluice/sluice/internal/ack"
	"github.com/sluice/sluice/internal/call"
)

// Status is how an item ended. Its String method returns "done", "released" or "failed".
type Status = ack.Status

// The statuses. An item with several parts ends with the highest of their statuses.
const (
	Done     Status = ack.Done     // its work succeeded, or it was dropped or dead-lettered: acknowledge it
	Released Status = ack.Released // it was not processed: redeliver it
	Failed   Status = ack.Failed   // its work failed: redeliver it
)

// Outcome is the decision about one delivery of a message, which its source is told once. Its fields are:
//
//	Status       Status
//	Err          error         // why it failed
//	Delay        time.Duration // the time until its redelivery, if Delayed
//	Delayed      bool          // Delay replaces the broker's default
//	Reason       error         // why a message that is done was discarded, wholly or in part, or dead-lettered
//	DeadLettered bool          // it is done because a dead-letter target has stored it
//	Deferred     bool          // it is released, and a broker.Deferrer has already arranged its next delivery
type Outcome = ack.Outcome

// Origins returns the brokers' messages of type T that the item of a callback's ctx is derived from: one, or several for
// a batch. They are available however the stages in between have changed the value.
func Origins[T any](ctx context.Context) []T {
	var values []T
	for _, message := range call.FromContext(ctx).GetScope().Messages {
		if value, ok := message.Value.(*T); ok {
			values = append(values, *value)
		}
	}
	return values
}
