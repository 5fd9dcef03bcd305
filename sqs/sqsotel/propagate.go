package sqsotel

import (
	"context"
	"maps"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/sqs"
)

const (
	traceParent = "traceparent"
	traceState  = "tracestate"
	baggage     = "baggage"

	maxAttributes = 10
)

// w3cFields are in order of importance.
var w3cFields = []string{traceParent, traceState, baggage}

// w3cPropagator replaces the global propagator, which by default propagates nothing.
var w3cPropagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

var unwrapSNS = sqs.UnwrapSNS()

// Inject puts ctx's span and baggage in a message, in place of any that it was forwarded with. Give it to
// [sqs.BeforeSend], after any other change. It never returns an error.
//
// The span goes in AWSTraceHeader, which counts toward no limit, and in the W3C attributes that fit: Inject never
// makes a message exceed ten attributes, 256 KiB or 1 MiB. Baggage is omitted first, then tracestate, then traceparent.
func (t *Telemetry) Inject(ctx context.Context, o sqs.Outgoing) (sqs.Outgoing, error) {
	fields := propagation.MapCarrier{}
	w3cPropagator.Inject(ctx, fields)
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
		delete(attributes, traceParent)
		delete(attributes, traceState)
	}
	if fields[baggage] != "" {
		delete(attributes, baggage)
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
// as after [stream.ToChan]. The span comes from the first of these that is well formed: m's W3C attributes,
// those in its SNS envelope, and AWSTraceHeader.
func Extract(ctx context.Context, m sqs.Message) context.Context {
	fields, span := extractCarrier(m)
	ctx = propagation.Baggage{}.Extract(ctx, fields)
	if span.IsValid() {
		ctx = trace.ContextWithRemoteSpanContext(ctx, span)
	}
	return ctx
}

// extractCarrier returns the W3C fields of m and the span context that m carries.
func extractCarrier(m sqs.Message) (propagation.MapCarrier, trace.SpanContext) {
	fields, span := readW3C(m.Attributes)
	// The substring test avoids decoding most bodies.
	if !span.IsValid() && strings.Contains(m.Body, `"`+traceParent+`"`) {
		if inner, err := unwrapSNS(context.Background(), m); err == nil {
			fields, span = readW3C(inner.Attributes)
		}
	}
	if !span.IsValid() {
		span = parseXRay(m.TraceHeader)
	}
	return fields, span
}

func readW3C(attributes map[string]sqs.Attribute) (propagation.MapCarrier, trace.SpanContext) {
	fields := propagation.MapCarrier{}
	for _, name := range w3cFields {
		if a, ok := attributes[name]; ok {
			fields[name] = a.Value
		}
	}
	return fields, trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), fields))
}
