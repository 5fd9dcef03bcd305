// Package streamprom serves the metrics of pipelines to Prometheus. To add them to a registry or an exporter of your own, use
// package stream/streamotel instead.
package streamprom

import (
	"fmt"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/streamotel"
)

// NewHandler returns a handler that serves the metrics of [streamotel.Telemetry.Observe] for each pipeline, and those of
// Prometheus's default registry, which include the Go runtime's. Call it after the graphs are built. Each pipeline needs a distinct
// [stream.Name].
func NewHandler(pipelines ...*stream.Pipeline) (http.Handler, error) {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return nil, fmt.Errorf("streamprom: %w", err)
	}
	telemetry, err := streamotel.New(streamotel.Config{MeterProvider: metric.NewMeterProvider(metric.WithReader(exporter))})
	if err != nil {
		return nil, err
	}
	isNameUsed := map[string]bool{}
	for _, p := range pipelines {
		if _, err := telemetry.Observe(p); err != nil {
			return nil, err
		}
		name := p.HealthSnapshot().Name
		if isNameUsed[name] {
			return nil, fmt.Errorf("streamprom: two pipelines have the name %q, so their series would be added up: give each a distinct stream.Name", name)
		}
		isNameUsed[name] = true
	}
	return promhttp.HandlerFor(prometheus.Gatherers{registry, prometheus.DefaultGatherer}, promhttp.HandlerOpts{}), nil
}
