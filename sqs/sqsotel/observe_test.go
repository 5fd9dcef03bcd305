package sqsotel_test

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"

	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
)

func TestSnapshotsBecomeMetricsUntilUnregistered(t *testing.T) {
	runInEnv(t, func(env *testEnv) {
		env.inputQueue.Send("a", "b", "c")
		p := env.newPipeline()
		stages.AckSink(sqs.Source(p, env.server.Client(), "in"), func(_ context.Context, m sqs.Message) error {
			if m.Body == "b" && m.ReceiveCount == 1 {
				return errors.New("once")
			}
			return nil
		})
		registration, err := env.telemetry.Observe(p)
		env.NoErr(err)
		time.Sleep(time.Minute)
		env.runUntilEmpty(env.t.Context(), p, env.inputQueue)

		sink := []attribute.KeyValue{attribute.String("sluice.pipeline.name", "p"), attribute.String("sluice.stage.name", "AckSink")}
		env.Equal(env.sumMetric("sluice.stage.in", sink...), 4.0)
		env.Equal(env.sumMetric("sluice.stage.failed", sink...), 1.0)
		env.Equal(env.sumMetric("sluice.stage.workers", sink...), 1.0)
		env.Equal(env.sumMetric("sluice.stage.events", attribute.String("sluice.event.name", "redeliveries")), 1.0)
		env.Equal(env.sumMetric("sluice.stage.events", attribute.String("sluice.event.name", "message_age_ms")), 0.0)
		env.Equal(math.Round(env.sumMetric("sluice.source.message.age")), 90.0)
		env.Equal(env.sumMetric("messaging.client.consumed.messages", attribute.String("messaging.destination.name", "in")), 4.0)

		env.NoErr(registration.Unregister())
		env.Equal(env.sumMetric("sluice.stage.workers"), 0.0)
	})
}
