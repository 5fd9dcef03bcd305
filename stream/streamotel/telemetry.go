// Package streamotel reports pipelines to OpenTelemetry, by its conventions for messaging, and continues a trace from the
// headers of any broker's messages. It compiles no broker's client. Package sqs/sqsotel adds what is particular to SQS.
//
// It never records a body, a header's value or the text of an error, which could quote either.
package streamotel

import (
	"cmp"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/stream/broker"
)

const (
	instrumentationScope = "github.com/sluice/sluice/stream/streamotel"

	pipelineKey = attribute.Key("sluice.pipeline.name")
	stageKey    = attribute.Key("sluice.stage.name")
)

// Config selects the providers. The zero Config uses OpenTelemetry's global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// ReadSender replaces [ReadW3CSender], for messages that carry their trace context in another format. It is called
	// concurrently.
	ReadSender func(broker.Metadata) Sender
}

// Telemetry records spans and metrics. Any number of pipelines and producers may share one.
type Telemetry struct {
	tracer     trace.Tracer
	meter      metric.Meter
	readSender func(broker.Metadata) Sender

	processDuration, sendDuration metric.Float64Histogram
	sentCount                     metric.Int64Counter
}

// New returns a Telemetry that reports to the providers in config.
func New(config Config) (*Telemetry, error) {
	tracer := cmp.Or(config.TracerProvider, otel.GetTracerProvider()).Tracer(instrumentationScope, trace.WithSchemaURL(semconv.SchemaURL))
	meter := cmp.Or(config.MeterProvider, otel.GetMeterProvider()).Meter(instrumentationScope, metric.WithSchemaURL(semconv.SchemaURL))

	// The SDK's default buckets suit milliseconds, and these durations are in seconds.
	buckets := metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10)
	processDuration, processErr := messagingconv.NewProcessDuration(meter, buckets)
	sendDuration, sendErr := messagingconv.NewClientOperationDuration(meter, buckets)
	sentCount, sentErr := messagingconv.NewClientSentMessages(meter)
	if err := errors.Join(processErr, sendErr, sentErr); err != nil {
		return nil, fmt.Errorf("streamotel: %w", err)
	}
	if config.ReadSender == nil {
		config.ReadSender = ReadW3CSender
	}
	return &Telemetry{
		tracer: tracer, meter: meter, readSender: config.ReadSender,
		processDuration: processDuration.Inst(), sendDuration: sendDuration.Inst(), sentCount: sentCount.Inst(),
	}, nil
}
