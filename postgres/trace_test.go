package postgres_test

import (
	"context"
	"testing"

	"github.com/matryer/is"

	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream/broker"
)

func TestAMessageWithoutAttributesHasNoHeaders(t *testing.T) {
	is.New(t).Equal(postgres.Message{}.GetMetadata().GetHeader("traceparent"), "")
}

func TestTheEnqueuedTraceparentReachesTheMetadataOfALaterStage(t *testing.T) {
	t.Parallel()
	const traceparent = "00-0123456789abcdef0123456789abcdef-0123456789abcdef-01"
	is, pool := is.New(t), openDatabase(t)
	is.NoErr(postgres.Enqueue(t.Context(), pool, "jobs", postgres.Message{Attributes: map[string]string{"traceparent": traceparent}}))

	p := newPipeline()
	var messageID string
	var list []broker.Metadata
	ids := stages.Map(postgres.Source(p, pool, "jobs"), func(_ context.Context, m postgres.Message) (string, error) { return m.ID, nil })
	stages.AckSink(ids, func(ctx context.Context, id string) error {
		messageID, list = id, broker.ListMetadata(ctx)
		return nil
	})
	stop := startPipeline(t, p)
	waitUntilEmpty(t, pool)
	stop()

	is.Equal(len(list), 1)
	is.Equal(list[0].System, "postgresql")
	is.Equal(list[0].Destination, "jobs")
	is.Equal(list[0].ID, messageID)
	is.Equal(list[0].GetHeader("traceparent"), traceparent)
	is.Equal(list[0].GetHeader("tracestate"), "")
}
