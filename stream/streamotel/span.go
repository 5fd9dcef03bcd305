package streamotel

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/broker"
)

var errNoReturn = errors.New("the callback did not return")

// tracedKey marks a context whose span already represents the item's messages.
type tracedKey struct{}

// Process is an interceptor, for a pipeline or for one stage. It wraps each callback in a consumer span named
// "process <destination>", and records messaging.process.duration. The callback's context has the span and the
// message's baggage. A sink that calls [broker.InterceptSend], as kafka.Sink does, sends through [Telemetry.InterceptSend].
//
// The span of one message is a child of the span that sent it. A batch has many senders, so its span starts a
// trace and links to each. An item that is not derived from a broker's message gets an internal span named for its stage.
func (t *Telemetry) Process(ctx context.Context, info stream.Info, next func(context.Context) error) error {
	messages := broker.ListMetadata(ctx)
	op := operation{name: info.Stage, kind: trace.SpanKindInternal}
	if len(messages) > 0 {
		op = newMessagingOperation("process", semconv.MessagingOperationTypeProcess, messages[0].System, findCommonDestination(messages))
		op.kind, op.duration = trace.SpanKindConsumer, t.processDuration
	}
	op.attributes = append(op.attributes, buildStageAttributes(info)...)
	switch {
	case len(messages) == 1:
		op.options = append(op.options, trace.WithAttributes(semconv.MessagingMessageID(messages[0].ID)))
	case len(messages) > 1:
		op.options = append(op.options, trace.WithAttributes(semconv.MessagingBatchMessageCount(len(messages))))
	}
	ctx = t.linkToSenders(broker.WithSendInterceptor(ctx, t), &op, messages)
	return t.runOperation(ctx, op, next)
}

// InterceptSend runs send, which sends one message and waits for the outcome, in a producer span named "send <destination>".
// It passes the span's headers to send, and records messaging.client.operation.duration and messaging.client.sent.messages.
// system is the kind of broker, such as "kafka".
func (t *Telemetry) InterceptSend(ctx context.Context, system, destination string, send broker.SendFunc) error {
	op := newMessagingOperation("send", semconv.MessagingOperationTypeSend, system, destination)
	op.kind, op.duration, op.count = trace.SpanKindProducer, t.sendDuration, t.sentCount
	if ctx.Value(tracedKey{}) == nil {
		ctx = t.linkToSenders(ctx, &op, broker.ListMetadata(ctx))
	}
	return t.runOperation(ctx, op, func(ctx context.Context) error { return send(ctx, FormatHeaders(ctx)) })
}

// operation is a span that is about to start, with the instruments, if any, that record its end.
type operation struct {
	name       string
	kind       trace.SpanKind
	attributes []attribute.KeyValue // of low cardinality, because metrics use them too
	options    []trace.SpanStartOption
	duration   metric.Float64Histogram
	count      metric.Int64Counter
}

func newMessagingOperation(operationName string, kind attribute.KeyValue, system, destination string) operation {
	op := operation{name: operationName}
	op.attributes = []attribute.KeyValue{semconv.MessagingSystemNameKey.String(system), semconv.MessagingOperationName(operationName), kind}
	if destination != "" {
		op.name += " " + destination
		op.attributes = append(op.attributes, semconv.MessagingDestinationName(destination))
	}
	return op
}

// findCommonDestination returns "" if the messages are from several destinations.
func findCommonDestination(messages []broker.Metadata) string {
	if slices.ContainsFunc(messages, func(m broker.Metadata) bool { return m.Destination != messages[0].Destination }) {
		return ""
	}
	return messages[0].Destination
}

func buildPipelineAttributes(pipelineName string) []attribute.KeyValue {
	if pipelineName == "" {
		return nil
	}
	return []attribute.KeyValue{pipelineKey.String(pipelineName)}
}

func buildStageAttributes(info stream.Info) []attribute.KeyValue {
	return append(buildPipelineAttributes(info.Pipeline), stageKey.String(info.Stage))
}

// linkToSenders links op to the senders of its messages, and returns the context to start it in.
func (t *Telemetry) linkToSenders(ctx context.Context, op *operation, messages []broker.Metadata) context.Context {
	if len(messages) == 0 {
		return ctx
	}
	// The span of ctx is a link, because as a parent a span around Run would put every untraced message in one unbounded trace.
	outerLink := trace.LinkFromContext(ctx)
	ctx = trace.ContextWithSpanContext(context.WithValue(ctx, tracedKey{}, true), trace.SpanContext{})
	var links []trace.Link
	for _, m := range messages {
		sender := t.readSender(m)
		if sender.Span.IsValid() {
			links = append(links, trace.Link{SpanContext: sender.Span, Attributes: []attribute.KeyValue{semconv.MessagingMessageID(m.ID)}})
		}
		if len(messages) == 1 {
			ctx = sender.Attach(ctx)
		}
	}
	if outerLink.SpanContext.IsValid() {
		links = append(links, outerLink)
	}
	op.options = append(op.options, trace.WithLinks(links...))
	return ctx
}

func (t *Telemetry) runOperation(ctx context.Context, op operation, work func(context.Context) error) error {
	start := time.Now()
	ctx, span := t.tracer.Start(ctx, op.name, append(op.options, trace.WithSpanKind(op.kind), trace.WithAttributes(op.attributes...))...)
	err := errNoReturn
	defer func() {
		// An item that was released or snoozed has not failed.
		if err != nil && !errors.Is(err, stream.ErrReleased) && !stream.IsSnooze(err) {
			kind := getErrorType(err)
			op.attributes = append(op.attributes, kind)
			span.SetAttributes(kind)
			span.SetStatus(codes.Error, "")
		}
		span.End()
		if op.duration == nil {
			return
		}
		attributes := metric.WithAttributes(op.attributes...)
		op.duration.Record(ctx, time.Since(start).Seconds(), attributes)
		if op.count != nil {
			op.count.Add(ctx, 1, attributes)
		}
	}()
	err = work(ctx)
	return err
}

// getErrorType returns the innermost error's type, because wrappers do not identify the cause.
func getErrorType(err error) attribute.KeyValue {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return semconv.ErrorType(err)
}
