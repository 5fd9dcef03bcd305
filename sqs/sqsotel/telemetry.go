// Package sqsotel adds to package stream/streamotel what is particular to SQS: trace context in AWSTraceHeader and in SNS
// envelopes, and the limits on a message's attributes. Only programs that import one of the two compile OpenTelemetry.
package sqsotel

import (
	"context"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamotel"
)

// Config selects the providers. The zero Config uses OpenTelemetry's global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// MaxMessageSize is an additional size, in bytes, that [Telemetry.Inject] never makes a message exceed. Set it for a
	// queue whose limit is neither 256 KiB nor 1 MiB.
	MaxMessageSize int
}

// Telemetry records spans and metrics. Its methods Process and Observe also serve the other brokers of a pipeline. Any number
// of pipelines and producers may share one.
type Telemetry struct {
	*streamotel.Telemetry
	sizeLimits []int
}

// New returns a Telemetry that reports to the providers in config.
func New(config Config) (*Telemetry, error) {
	if config.MaxMessageSize < 0 {
		return nil, fmt.Errorf("sqsotel: MaxMessageSize is %d: it must not be negative", config.MaxMessageSize)
	}
	telemetry, err := streamotel.New(streamotel.Config{
		TracerProvider: config.TracerProvider, MeterProvider: config.MeterProvider, ReadSender: readSender,
	})
	if err != nil {
		return nil, err
	}
	sizeLimits := []int{256 << 10, 1 << 20, config.MaxMessageSize}
	slices.Sort(sizeLimits)
	return &Telemetry{telemetry, sizeLimits}, nil
}

// Send runs send, which sends one message to the named queue and waits for the outcome, in a producer span named
// "send <queue>". It records messaging.client.operation.duration and messaging.client.sent.messages.
func (t *Telemetry) Send(ctx context.Context, queue string, send func(context.Context) error) error {
	return t.InterceptSend(ctx, semconv.MessagingSystemNameAWSSQS.Value.AsString(), queue, func(ctx context.Context, _ map[string]string) error {
		return send(ctx) // Inject adds the headers that fit
	})
}

// Sink returns an interceptor that wraps each send of an sqs.Sink to the named queue in [Telemetry.Send].
func (t *Telemetry) Sink(queue string) stream.Interceptor {
	return func(ctx context.Context, _ stream.Info, next func(context.Context) error) error {
		return t.Send(ctx, queue, next)
	}
}
