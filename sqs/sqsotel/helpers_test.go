package sqsotel_test

import (
	"context"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sqs/types"
	"github.com/matryer/is"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsotel"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stream"
)

type testEnv struct {
	*is.I
	t          *testing.T
	server     *sqstest.Server
	inputQueue *sqstest.Queue
	telemetry  *sqsotel.Telemetry
	spans      *tracetest.InMemoryExporter
	metrics    *metric.ManualReader
}

func runInEnv(t *testing.T, test func(*testEnv)) {
	synctest.Test(t, func(t *testing.T) {
		env := &testEnv{I: is.New(t), t: t, server: sqstest.New(), spans: tracetest.NewInMemoryExporter(), metrics: metric.NewManualReader()}
		env.inputQueue = env.server.CreateQueue("in", sqstest.QueueConfig{MaxMessageSize: 256 << 10})
		var err error
		env.telemetry, err = sqsotel.New(sqsotel.Config{
			TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(env.spans)),
			MeterProvider:  metric.NewMeterProvider(metric.WithReader(env.metrics)),
		})
		env.NoErr(err)
		test(env)
	})
}

func (env *testEnv) newPipeline() *stream.Pipeline {
	return stream.New(stream.Name("p"), stream.Intercept(env.telemetry.Process), stream.Logger(slog.New(slog.DiscardHandler)))
}

func (env *testEnv) newProducer() *sqs.Producer {
	producer, err := sqs.NewProducer(env.server.Client(), "in", sqs.BeforeSend(env.telemetry.Inject))
	env.NoErr(err)
	env.t.Cleanup(func() { env.NoErr(producer.Close(context.Background())) })
	return producer
}

func (env *testEnv) sendMessage(ctx context.Context, body string) {
	env.NoErr(env.telemetry.Send(ctx, "in", func(ctx context.Context) error {
		_, err := env.newProducer().Send(ctx, sqs.Outgoing{Body: body})
		return err
	}))
}

func (env *testEnv) runUntilEmpty(ctx context.Context, p *stream.Pipeline, q *sqstest.Queue) {
	ctx, stop := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- p.Run(ctx) }()
	env.NoErr(q.WaitEmpty(ctx))
	stop()
	env.NoErr(<-done)
}

func (env *testEnv) findSpans(name string) (spans tracetest.SpanStubs) {
	for _, span := range env.spans.GetSpans() {
		if span.Name == name {
			spans = append(spans, span)
		}
	}
	return spans
}

// sumMetric sums the metric's points that have all the attributes. For a histogram, it sums the points' sums.
func (env *testEnv) sumMetric(name string, attributes ...attribute.KeyValue) (total float64) {
	var all metricdata.ResourceMetrics
	env.NoErr(env.metrics.Collect(env.t.Context(), &all))
	addPoint := func(set attribute.Set, value float64) {
		for _, expected := range attributes {
			if actual, _ := set.Value(expected.Key); actual.String() != expected.Value.String() {
				return
			}
		}
		total += value
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			if m.Name != name {
				continue
			}
			var integerPoints []metricdata.DataPoint[int64]
			switch data := m.Data.(type) {
			case metricdata.Sum[int64]:
				integerPoints = data.DataPoints
			case metricdata.Gauge[int64]:
				integerPoints = data.DataPoints
			case metricdata.Gauge[float64]:
				for _, point := range data.DataPoints {
					addPoint(point.Attributes, point.Value)
				}
			case metricdata.Histogram[float64]:
				for _, point := range data.DataPoints {
					addPoint(point.Attributes, point.Sum)
				}
			}
			for _, point := range integerPoints {
				addPoint(point.Attributes, float64(point.Value))
			}
		}
	}
	return total
}

func getSpanAttribute(span tracetest.SpanStub, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes...)
	value, _ := set.Value(key)
	return value.String()
}

func getStringValue(a types.MessageAttributeValue) string { return aws.ToString(a.StringValue) }

func returnSuccess[T any](context.Context, T) error { return nil }
