package streamotel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/sluice/sluice/stream"
)

const (
	eventKey  = attribute.Key("sluice.event.name")
	stateKey  = attribute.Key("sluice.pipeline.state")
	healthKey = attribute.Key("sluice.health.status")
	reasonKey = attribute.Key("sluice.suspension.reason")
)

// systemsByPackage holds the names that OpenTelemetry's conventions give to brokers, where they differ from the package's.
var systemsByPackage = map[string]string{"sqs": "aws.sqs", "sqslambda": "aws.sqs", "postgres": "postgresql"}

// Observe reports p's snapshot whenever metrics are collected, until the registration is unregistered. Call it after
// the graph is built, and give each observed pipeline a distinct [stream.Name].
//
// Each numeric field of a [stream.StageSnapshot] is a metric such as sluice.stage.waiting. An operator's own counts,
// such as a source's requests, are in sluice.stage.events, with the attribute sluice.event.name.
func (t *Telemetry) Observe(p *stream.Pipeline) (metric.Registration, error) {
	if p == nil {
		return nil, errors.New("streamotel: Observe: p is nil: pass the result of stream.New")
	}
	set := instrumentSet{meter: t.meter}
	for _, definition := range counterDefinitions {
		set.addCounter(definition)
	}
	for _, definition := range gaugeDefinitions {
		set.addGauge(definition)
	}
	for key, gauge := range gaugeCounters {
		set.addGauge(metricDefinition[float64]{gauge.name, gauge.unit, gauge.description, func(s stageSample) (float64, bool) {
			value, ok := s.Counters[key]
			return float64(value) / gauge.divisor, ok
		}})
	}
	set.addEventCounter()
	set.addSuspendedGauge()
	set.addConsumedCounter()
	status, statusErr := t.meter.Float64ObservableGauge("sluice.pipeline.status", metric.WithUnit("{pipeline}"),
		metric.WithDescription("1 for the pipeline's current state, and 0 for the other states."))
	health, healthErr := t.meter.Float64ObservableGauge("sluice.pipeline.health", metric.WithUnit("{pipeline}"),
		metric.WithDescription("1 for the current verdict on the pipeline's health, and 0 for the other verdicts."))
	ready, readyErr := t.meter.Float64ObservableGauge("sluice.pipeline.ready", metric.WithUnit("{pipeline}"),
		metric.WithDescription("1 while the readiness probe succeeds, and otherwise 0."))
	if err := errors.Join(set.err, statusErr, healthErr, readyErr); err != nil {
		return nil, fmt.Errorf("streamotel: %w", err)
	}
	return t.meter.RegisterCallback(func(_ context.Context, observer metric.Observer) error {
		snapshot := p.Snapshot()
		pipeline := metric.WithAttributes(buildPipelineAttributes(snapshot.Name)...)
		for _, state := range []stream.State{stream.Built, stream.Running, stream.Stopping, stream.Stopped} {
			observer.ObserveFloat64(status, encodeBool(state == snapshot.State), pipeline, metric.WithAttributes(stateKey.String(string(state))))
		}
		for _, verdict := range stream.ListHealthStatuses() {
			observer.ObserveFloat64(health, encodeBool(verdict == snapshot.Health.Status), pipeline, metric.WithAttributes(healthKey.String(string(verdict))))
		}
		observer.ObserveFloat64(ready, encodeBool(snapshot.Health.IsReady), pipeline)
		for _, s := range snapshot.Stages {
			attributes := metric.WithAttributes(buildStageAttributes(stream.Info{Pipeline: snapshot.Name, Stage: s.Name})...)
			for _, observeStage := range set.stageObservers {
				observeStage(observer, stageSample{s, s.Name == snapshot.Bottleneck}, attributes)
			}
		}
		return nil
	}, append(set.instruments, status, health, ready)...)
}

// A stageObserver records a stage's value for one instrument.
type stageObserver func(observer metric.Observer, s stageSample, attributes metric.ObserveOption)

// instrumentSet collects instruments, their stageObservers and the errors of their creation.
type instrumentSet struct {
	meter          metric.Meter
	instruments    []metric.Observable
	stageObservers []stageObserver
	err            error
}

func (set *instrumentSet) addInstrument(instrument metric.Observable, err error, observeStage stageObserver) {
	set.instruments = append(set.instruments, instrument)
	set.stageObservers = append(set.stageObservers, observeStage)
	set.err = errors.Join(set.err, err)
}

func (set *instrumentSet) addCounter(d metricDefinition[int64]) {
	counter, err := set.meter.Int64ObservableCounter(d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
	set.addInstrument(counter, err, func(observer metric.Observer, s stageSample, attributes metric.ObserveOption) {
		if value, ok := d.getValue(s); ok {
			observer.ObserveInt64(counter, value, attributes)
		}
	})
}

func (set *instrumentSet) addGauge(d metricDefinition[float64]) {
	gauge, err := set.meter.Float64ObservableGauge(d.name, metric.WithUnit(d.unit), metric.WithDescription(d.description))
	set.addInstrument(gauge, err, func(observer metric.Observer, s stageSample, attributes metric.ObserveOption) {
		if value, ok := d.getValue(s); ok {
			observer.ObserveFloat64(gauge, value, attributes)
		}
	})
}

func (set *instrumentSet) addEventCounter() {
	counter, err := set.meter.Int64ObservableCounter("sluice.stage.events", metric.WithUnit("{event}"),
		metric.WithDescription("An operator's own counts, such as requests to a broker."))
	set.addInstrument(counter, err, func(observer metric.Observer, s stageSample, attributes metric.ObserveOption) {
		for name, count := range s.Counters {
			if _, isGauge := gaugeCounters[name]; !isGauge {
				observer.ObserveInt64(counter, count, attributes, metric.WithAttributes(eventKey.String(name)))
			}
		}
	})
}

// addSuspendedGauge reports every reason for each stage that is not a source, so that a series returns to zero.
func (set *instrumentSet) addSuspendedGauge() {
	gauge, err := set.meter.Int64ObservableGauge("sluice.stage.suspended", metric.WithUnit("{message}"),
		metric.WithDescription("Messages that wait to be retried in the stage."))
	set.addInstrument(gauge, err, func(observer metric.Observer, s stageSample, attributes metric.ObserveOption) {
		if len(s.Inputs) == 0 {
			return
		}
		counts := map[string]int{"outage": 0, "isolation": 0, "backoff": 0, "snooze": 0}
		maps.Copy(counts, s.SuspendReasons)
		for reason, count := range counts {
			observer.ObserveInt64(gauge, int64(count), attributes, metric.WithAttributes(reasonKey.String(reason)))
		}
	})
}

// addConsumedCounter counts at a source, because an interceptor would count a message at every stage.
func (set *instrumentSet) addConsumedCounter() {
	consumed, err := messagingconv.NewClientConsumedMessagesObservable(set.meter)
	set.addInstrument(consumed.Inst(), err, func(observer metric.Observer, s stageSample, attributes metric.ObserveOption) {
		// A broker's source has a kind such as "kafka.Source". It counts what it has received if that can exceed what it has emitted.
		if system, _, isBroker := strings.Cut(s.Kind, "."); isBroker && len(s.Inputs) == 0 {
			count := cmp.Or(s.Counters["received"], int64(s.Out))
			destination := cmp.Or(s.Settings["queue"], s.Settings["topics"])
			if strings.Contains(destination, ",") {
				destination = "" // the count is of several
			}
			receive := newMessagingOperation("receive", semconv.MessagingOperationTypeReceive, cmp.Or(systemsByPackage[system], system), destination)
			observer.ObserveInt64(consumed.Inst(), count, attributes, metric.WithAttributes(receive.attributes...))
		}
	})
}
