package kafka

import (
	"context"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/cloudevents"
)

// DecodeCloudEvent decodes a CloudEvent whose data is a D, by the rules of [cloudevents.Decode]. The event's attributes may be in
// the record's value or in headers such as ce_type. Pass it to stages.Map.
func DecodeCloudEvent[D any](_ context.Context, r *kgo.Record) (cloudevents.Event[D], error) {
	return cloudevents.Decode[D](string(r.Value), func(yield func(name, value string) bool) {
		for _, header := range r.Headers {
			if !yield(header.Key, string(header.Value)) {
				return
			}
		}
	})
}
