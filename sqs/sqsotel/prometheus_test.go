package sqsotel_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/matryer/is"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqsotel"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// scrapeOutage returns the Prometheus exposition of a pipeline whose sink has failed every call for two minutes,
// while 1,000 messages were queued.
func scrapeOutage(t *testing.T) (exposition string) {
	synctest.Test(t, func(t *testing.T) {
		is := is.New(t)
		registry := prometheus.NewRegistry()
		exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
		is.NoErr(err)
		telemetry, err := sqsotel.New(sqsotel.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})
		is.NoErr(err)

		server := sqstest.New()
		queue := server.CreateQueue("orders", sqstest.QueueConfig{DeadLetterQueue: server.CreateQueue("dead", sqstest.QueueConfig{}), MaxReceives: 2})
		for range 1000 {
			queue.Send("order")
		}
		p := stream.New(stream.Name("billing"), stream.Logger(slog.New(slog.DiscardHandler)))
		stages.AckSink(sqs.Source(p, server.Client(), "orders", sqs.Stage(stream.Name("orders"))), func(context.Context, sqs.Message) error {
			time.Sleep(time.Second)
			return errors.New("secret error text")
		}, stream.Name("save"))
		_, err = telemetry.Observe(p)
		is.NoErr(err)

		ctx, cancel := context.WithCancel(t.Context())
		done := make(chan error)
		go func() { done <- p.Run(ctx) }()
		for range 8 {
			time.Sleep(15 * time.Second)
			response := httptest.NewRecorder()
			promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/metrics", nil))
			exposition = response.Body.String()
		}
		cancel()
		is.NoErr(<-done)
	})
	return exposition
}

func TestPrometheusShowsAnOutageUnderTheDocumentedNames(t *testing.T) {
	is := is.New(t)
	exposition := scrapeOutage(t)
	getSample := func(name, labelValue string) float64 {
		match := regexp.MustCompile(`(?m)^` + name + `\{.*="` + labelValue + `".*\} (\S+)$`).FindStringSubmatch(exposition)
		if match == nil {
			t.Fatalf("%s has no sample with the label value %q:\n%s", name, labelValue, exposition)
		}
		value, err := strconv.ParseFloat(match[1], 64)
		is.NoErr(err)
		return value
	}
	is.Equal(getSample("sluice_pipeline_status", "running"), 1.0)
	is.Equal(getSample("sluice_pipeline_status", "stopped"), 0.0)
	is.Equal(getSample("sluice_pipeline_health", "failing"), 1.0)
	is.Equal(getSample("sluice_pipeline_health", "healthy"), 0.0)
	is.Equal(getSample("sluice_pipeline_ready", "billing"), 0.0)
	is.True(getSample("sluice_stage_suspended", "outage") > 0)
	is.Equal(getSample("sluice_stage_stalled_seconds", "save"), 0.0)
	is.Equal(getSample("sluice_stage_trouble_ratio", "save"), 1.0)
	is.True(getSample("sluice_stage_last_error_age_seconds", "save") < 60)
	is.Equal(getSample("sluice_stage_dead_lettered_total", "save"), 0.0)
	is.Equal(getSample("sluice_source_paused_ratio", "orders"), 0.0)
	is.True(getSample("sluice_source_retry_held", "orders") > 0)
	is.Equal(getSample("sluice_source_backlog_visible", "orders")+getSample("sluice_source_backlog_in_flight", "orders"), 1000.0)
	is.True(getSample("sluice_source_oldest_age_seconds", "orders") >= 100)
	is.True(!strings.Contains(exposition, "secret"))

	manual, err := os.ReadFile("../../docs/telemetry.md")
	is.NoErr(err)
	documentedNames := regexp.MustCompile(`\bsluice_\w+`).FindAllString(string(manual), -1)
	is.True(len(documentedNames) > 0)
	for _, name := range documentedNames {
		if !regexp.MustCompile(`\b` + name + `[{=]`).MatchString(exposition) {
			t.Errorf("docs/telemetry.md names %s, which is not exported", name)
		}
	}
}
