package postgres_test

import (
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/sluice/sluice/kafka"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/sqs/sqstest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// enqueueEvents enqueues ten rows for each of three keys, and returns the bodies by key. Each body occurs twice.
func enqueueEvents(t *testing.T, pool *pgxpool.Pool) map[string][]string {
	var bodies []string
	bodiesByKey := map[string][]string{}
	for i := range 30 {
		key := fmt.Sprint(i % 3)
		body := fmt.Sprintf("%s/%d", key, i/6)
		bodies, bodiesByKey[key] = append(bodies, body), append(bodiesByKey[key], body)
	}
	enqueueBodies(t, pool, bodies...)
	return bodiesByKey
}

func TestOutboxToSQSKeepsKeyOrderAndSendsNoDuplicateAfterACrash(t *testing.T) {
	t.Parallel()
	for _, copyCount := range []int{1, 2} {
		is, pool, server := is.New(t), openDatabase(t), sqstest.New()
		queue := server.CreateQueue("events.fifo", sqstest.QueueConfig{})
		expected := map[string][]string{}
		for key, bodies := range enqueueEvents(t, pool) {
			for i := range len(bodies) * copyCount {
				expected[key] = append(expected[key], bodies[i/copyCount])
			}
		}
		execute(t, pool, `CREATE TABLE saved AS TABLE sluice_messages`)
		for range 2 {
			p := newPipeline()
			events := stages.Map(postgres.Source(p, pool, "jobs", postgres.UntilEmpty()), func(_ context.Context, m postgres.Message) (sqs.Outgoing, error) {
				return sqs.Outgoing{Body: string(m.Body), GroupID: m.Key}, nil
			})
			if copyCount == 2 {
				events = stages.FlatMap(events, func(_ context.Context, event sqs.Outgoing, emit func(sqs.Outgoing) error) error {
					return errors.Join(emit(event), emit(event))
				})
			}
			sqs.Sink(events, server.Client(), queue.Name())
			is.NoErr(p.Run(t.Context()))
			execute(t, pool, `INSERT INTO sluice_messages OVERRIDING SYSTEM VALUE TABLE saved`) // as if no delete had committed
		}
		actual := map[string][]string{}
		for _, m := range queue.Messages() {
			actual[m.GroupID] = append(actual[m.GroupID], m.Body)
		}
		is.Equal(actual, expected)
		is.Equal(queue.Stats().Deduplicated, 30*copyCount)
	}
}

func TestOutboxToKafkaKeepsKeyOrder(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	cluster, err := kfake.NewCluster(kfake.NumBrokers(1), kfake.SeedTopics(2, "events"))
	is.NoErr(err)
	defer cluster.Close()
	client, err := kgo.NewClient(kgo.SeedBrokers(cluster.ListenAddrs()...), kgo.ConsumeTopics("events"))
	is.NoErr(err)
	defer client.Close()

	expected := enqueueEvents(t, pool)
	p := newPipeline()
	kafka.Sink(stages.Map(postgres.Source(p, pool, "jobs", postgres.UntilEmpty()), func(_ context.Context, m postgres.Message) (*kgo.Record, error) {
		return &kgo.Record{Key: []byte(m.Key), Value: m.Body}, nil
	}), client, "events", stream.Name("publish"))
	is.NoErr(p.Run(t.Context()))
	is.Equal(countRows(t, pool, "sluice_messages"), 0)

	ctx, cancel := context.WithTimeout(t.Context(), testTimeout)
	defer cancel()
	actual := map[string][]string{}
	for recordCount := 0; recordCount < 30; {
		fetches := client.PollFetches(ctx)
		is.NoErr(fetches.Err())
		for _, record := range fetches.Records() {
			actual[string(record.Key)] = append(actual[string(record.Key)], string(record.Value))
		}
		recordCount += fetches.NumRecords()
	}
	is.Equal(actual, expected)
}
