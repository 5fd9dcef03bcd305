package postgres

import "github.com/sluice/sluice/stream/broker"

// GetMetadata implements [broker.MetadataProvider], so that a trace continues from the attribute traceparent.
func (m Message) GetMetadata() broker.Metadata {
	attributes := m.Attributes
	return broker.Metadata{System: "postgresql", Destination: m.Queue, GetHeader: func(name string) string { return attributes[name] }}
}
