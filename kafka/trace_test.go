//go:build synctests

package kafka_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamotel"
	"github.com/sluice/sluice/stream/streamprom"
)

func TestOneTraceRunsFromARecordThroughTheStagesIntoTheSinksHeaders(t *testing.T) {
	runWithCluster(t, 1, func(c *cluster) {
		const traceID = "11111111111111111111111111111111"
		exporter := tracetest.NewInMemoryExporter()
		telemetry, err := streamotel.New(streamotel.Config{TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSyncer(exporter))})
		c.NoErr(err)
		c.NoErr(c.client.ProduceSync(c.t.Context(), &kgo.Record{Topic: inputTopic, Headers: []kgo.RecordHeader{
			{Key: "traceparent", Value: []byte("00-" + traceID + "-2222222222222222-01")},
			{Key: "baggage", Value: []byte("tenant=a")}, {Key: "other", Value: []byte("kept")},
		}}).FirstErr())

		member := c.start(consumerConfig{pipelineOptions: []stream.Option{stream.Intercept(telemetry.Process)}}, func(records stream.Stream[*kgo.Record]) {
			for range 3 {
				records = stages.Map(records, func(_ context.Context, r *kgo.Record) (*kgo.Record, error) { return r, nil })
			}
			kafka.Sink(records, c.client, outputTopic)
		})
		c.waitForCommit(0, 1)
		c.NoErr(member.stop())

		spanIDs := map[string][]string{}
		for _, span := range exporter.GetSpans() {
			c.Equal(span.SpanContext.TraceID().String(), traceID)
			spanIDs[span.Name] = append(spanIDs[span.Name], span.SpanContext.SpanID().String())
		}
		c.Equal(len(spanIDs["process "+inputTopic]), 4)
		c.Equal(c.read(outputTopic)[0].Headers, []kgo.RecordHeader{
			{Key: "other", Value: []byte("kept")}, {Key: "baggage", Value: []byte("tenant=a")},
			{Key: "traceparent", Value: []byte("00-" + traceID + "-" + spanIDs["send "+outputTopic][0] + "-01")},
		})

		handler, err := streamprom.NewHandler(member.Pipeline)
		c.NoErr(err)
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		_, series, _ := strings.Cut(response.Body.String(), "\nmessaging_client_consumed_messages_total{")
		series, _, _ = strings.Cut(series, "\n")
		c.True(strings.Contains(series, `messaging_destination_name="orders"`) && strings.Contains(series, `="kafka"`) && strings.HasSuffix(series, "} 1"))
	})
}
