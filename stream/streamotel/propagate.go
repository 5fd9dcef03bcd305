package streamotel

import (
	"context"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/stream/broker"
)

// w3cPropagator replaces the global propagator, which by default propagates nothing.
var w3cPropagator = propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{})

// Sender is the trace context that a message carries.
type Sender struct {
	// Span is not valid if the message carries none.
	Span    trace.SpanContext
	Baggage baggage.Baggage
	// IsLinkOnly says that Span is linked to but is not a parent, because its sampling flag is not the decision of a sampler.
	IsLinkOnly bool
}

// Attach returns ctx with the sender's baggage, and with its span as the remote parent.
func (s Sender) Attach(ctx context.Context) context.Context {
	if s.Baggage.Len() > 0 {
		ctx = baggage.ContextWithBaggage(ctx, s.Baggage)
	}
	if s.Span.IsValid() && !s.IsLinkOnly {
		ctx = trace.ContextWithRemoteSpanContext(ctx, s.Span)
	}
	return ctx
}

// ReadW3CSender reads the headers traceparent, tracestate and baggage. It ignores one that is malformed.
func ReadW3CSender(message broker.Metadata) Sender {
	if message.GetHeader == nil {
		return Sender{}
	}
	ctx := w3cPropagator.Extract(context.Background(), headerCarrier{getHeader: message.GetHeader})
	return Sender{Span: trace.SpanContextFromContext(ctx), Baggage: baggage.FromContext(ctx)}
}

// headerCarrier supports only extraction.
type headerCarrier struct {
	propagation.MapCarrier
	getHeader func(name string) string
}

func (c headerCarrier) Get(name string) string { return c.getHeader(name) }

// FormatHeaders returns the W3C headers for the span and the baggage of ctx, as a [broker.SendFunc] takes them. If there is a span,
// tracestate is present even if it is empty, since a forwarded one belongs to the traceparent that is replaced.
func FormatHeaders(ctx context.Context) map[string]string {
	headers := propagation.MapCarrier{}
	if trace.SpanContextFromContext(ctx).IsValid() {
		headers["tracestate"] = ""
	}
	w3cPropagator.Inject(ctx, headers)
	return headers
}
