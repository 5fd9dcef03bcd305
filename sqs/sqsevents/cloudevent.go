package sqsevents

import (
	"context"
	"iter"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream/cloudevents"
)

// DecodeCloudEvent decodes a CloudEvent whose data is a D, by the rules of [cloudevents.Decode]. The event's attributes may be in
// the body or in message attributes such as ce-type. It is meant as a Map callback:
//
//	placed := stages.Map(messages, sqsevents.DecodeCloudEvent[Order])
func DecodeCloudEvent[D any](ctx context.Context, m sqs.Message) (cloudevents.Event[D], error) {
	m, err := unwrapSNS(ctx, m)
	if err != nil {
		return cloudevents.Event[D]{}, err
	}
	return cloudevents.Decode[D](m.Body, listAttributes(m))
}

func listAttributes(m sqs.Message) iter.Seq2[string, string] {
	return func(yield func(name, value string) bool) {
		for name, attribute := range m.Attributes {
			if !yield(name, attribute.Value) {
				return
			}
		}
	}
}
