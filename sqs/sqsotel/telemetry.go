// Package sqsotel reports pipelines to OpenTelemetry, by its conventions for messaging, and carries trace
// context through SQS in both directions. Only programs that import it compile OpenTelemetry.
//
// It never records a body, an attribute's value or the text of an error, which could quote either.
package sqsotel

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"
	"go.opentelemetry.io/otel/trace"
)

const (
	instrumentationScope = "github.com/sluice/sluice/sqs/sqsotel"

	pipelineKey = attribute.Key("sluice.pipeline.name")
	stageKey    = attribute.Key("sluice.stage.name")
)

// Config selects the providers. The zero Config uses OpenTelemetry's global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// MaxMessageSize is an additional size, in bytes, that [Telemetry.Inject] never makes a message exceed. Set it for a
	// queue whose limit is neither 256 KiB nor 1 MiB.
	MaxMessageSize int
}

// Telemetry records spans and metrics. Any number of pipelines and producers may share one.
type Telemetry struct {
	tracer     trace.Tracer
	meter      metric.Meter
	sizeLimits []int

	processDuration, sendDuration metric.Float64Histogram
	sentCount                     metric.Int64Counter
}

// New returns a Telemetry that reports to the providers in config.
func New(config Config) (*Telemetry, error) {
	if config.MaxMessageSize < 0 {
		return nil, fmt.Errorf("sqsotel: MaxMessageSize is %d: it must not be negative", config.MaxMessageSize)
	}
	tracer := cmp.Or(config.TracerProvider, otel.GetTracerProvider()).Tracer(instrumentationScope, trace.WithSchemaURL(semconv.SchemaURL))
	meter := cmp.Or(config.MeterProvider, otel.GetMeterProvider()).Meter(instrumentationScope, metric.WithSchemaURL(semconv.SchemaURL))

	// The SDK's default buckets suit milliseconds, and these durations are in seconds.
	buckets := metric.WithExplicitBucketBoundaries(.005, .01, .025, .05, .075, .1, .25, .5, .75, 1, 2.5, 5, 7.5, 10)
	processDuration, processErr := messagingconv.NewProcessDuration(meter, buckets)
	sendDuration, sendErr := messagingconv.NewClientOperationDuration(meter, buckets)
	sentCount, sentErr := messagingconv.NewClientSentMessages(meter)
	if err := errors.Join(processErr, sendErr, sentErr); err != nil {
		return nil, fmt.Errorf("sqsotel: %w", err)
	}
	sizeLimits := []int{256 << 10, 1 << 20, config.MaxMessageSize}
	slices.Sort(sizeLimits)
	return &Telemetry{
		tracer: tracer, meter: meter, sizeLimits: sizeLimits,
		processDuration: processDuration.Inst(), sendDuration: sendDuration.Inst(), sentCount: sentCount.Inst(),
	}, nil
}
