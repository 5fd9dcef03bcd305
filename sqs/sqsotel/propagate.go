package sqsotel

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stream/broker"
	"github.com/sluice/sluice/stream/streamotel"
)

const (
	traceParent = "traceparent"
	traceState  = "tracestate"
	baggage     = "baggage"

	maxAttributes = 10
)

// w3cFields are in order of importance.
var w3cFields = []string{traceParent, traceState, baggage}

var unwrapSNS = sqs.UnwrapSNS()

// Inject puts ctx's span and baggage in a message, in place of any that it was forwarded with. Give it to
// [sqs.BeforeSend], after any other change. It never returns an error.
//
// The span goes in AWSTraceHeader, which counts toward no limit, and in the W3C attributes that fit: Inject never
// makes a message exceed ten attributes, 256 KiB or 1 MiB. Baggage is omitted first, then tracestate, then traceparent.
func (t *Telemetry) Inject(ctx context.Context, o sqs.Outgoing) (sqs.Outgoing, error) {
	fields := streamotel.FormatHeaders(ctx)
	if len(fields) == 0 {
		return o, nil
	}
	// The limit is chosen by the original size, which the queue is known to allow.
	limit := t.findSizeLimit(o.Size())
	attributes := make(map[string]sqs.Attribute, len(o.Attributes)+len(fields))
	maps.Copy(attributes, o.Attributes)
	o.Attributes = attributes
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		o.TraceHeader = formatXRay(span)
	}
	for name := range fields {
		delete(attributes, name)
	}
	for _, name := range w3cFields {
		if fields[name] == "" {
			continue
		}
		attributes[name] = sqs.StringAttribute(fields[name])
		if len(attributes) > maxAttributes || o.Size() > limit {
			delete(attributes, name)
			break
		}
	}
	return o, nil
}

// findSizeLimit returns the lowest limit that a queue which accepts size could have.
func (t *Telemetry) findSizeLimit(size int) int {
	i, _ := slices.BinarySearch(t.sizeLimits, size)
	if i == len(t.sizeLimits) {
		return size
	}
	return t.sizeLimits[i]
}

// Extract returns ctx with the remote span and the baggage that m carries, for work that no interceptor wraps,
// as after stream.ToChan. The span comes from the first of these that is well formed: m's W3C attributes,
// those in its SNS envelope, and AWSTraceHeader if that is sampled.
func Extract(ctx context.Context, m sqs.Message) context.Context {
	metadata := m.GetMetadata()
	metadata.Value = &m
	return readSender(metadata).Attach(ctx)
}

func readSender(metadata broker.Metadata) streamotel.Sender {
	sender := streamotel.ReadW3CSender(metadata)
	m, isSQS := metadata.Value.(*sqs.Message)
	if !isSQS {
		return sender
	}
	// The substring test avoids decoding most bodies.
	if !sender.Span.IsValid() && strings.Contains(m.Body, `"`+traceParent+`"`) {
		if published, err := unwrapSNS(context.Background(), *m); err == nil {
			sender = streamotel.ReadW3CSender(published.GetMetadata())
		}
	}
	if !sender.Span.IsValid() {
		sender.Span = parseXRay(m.TraceHeader)
		// A Lambda function without tracing sends Sampled=0, which as a parent would suppress every span.
		sender.IsLinkOnly = !sender.Span.IsSampled()
	}
	return sender
}
