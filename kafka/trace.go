package kafka

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/stream/broker"
)

const messagingSystem = "kafka"

// GetMetadata implements [broker.MetadataProvider].
func (r *record) GetMetadata() broker.Metadata {
	return broker.Metadata{System: messagingSystem, Destination: r.Value.Topic, GetHeader: func(name string) string {
		for _, header := range slices.Backward(r.Value.Headers) { // the last one applies, as in the Java client
			if header.Key == name {
				return string(header.Value)
			}
		}
		return ""
	}}
}

// sendWithTrace calls send with outgoing, and with the trace headers of ctx if the stage is traced.
func sendWithTrace(ctx context.Context, outgoing kgo.Record, send func(context.Context, kgo.Record) error) error {
	return broker.InterceptSend(ctx, messagingSystem, outgoing.Topic, func(ctx context.Context, headers map[string]string) error {
		if len(headers) == 0 {
			return send(ctx, outgoing)
		}
		traced := outgoing
		traced.Headers = slices.DeleteFunc(slices.Clone(outgoing.Headers), func(header kgo.RecordHeader) bool {
			_, isReplaced := headers[header.Key]
			return isReplaced
		})
		for _, name := range slices.Sorted(maps.Keys(headers)) {
			if value := headers[name]; value != "" {
				traced.Headers = append(traced.Headers, kgo.RecordHeader{Key: name, Value: []byte(value)})
			}
		}
		return send(ctx, traced)
	})
}
