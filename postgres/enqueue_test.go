package postgres_test

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

// consumeAll acknowledges and returns the available messages of a queue.
func consumeAll(t *testing.T, pool *pgxpool.Pool, queue string) (messages []postgres.Message) {
	t.Helper()
	p := newPipeline()
	stages.AckSink(postgres.Source(p, pool, queue, postgres.UntilEmpty()), func(_ context.Context, m postgres.Message) error {
		messages = append(messages, m)
		return nil
	})
	is.New(t).NoErr(p.Run(t.Context()))
	return messages
}

func listBodies(messages []postgres.Message) (bodies []string) {
	for _, m := range messages {
		bodies = append(bodies, string(m.Body))
	}
	return bodies
}

// checkAnyBytes passes every byte value through each field, from Enqueue through a failure to TxSink.
func checkAnyBytes(t *testing.T, pool *pgxpool.Pool) {
	is := is.New(t)
	var allBytes []byte
	for value := range 256 {
		allBytes = append(allBytes, byte(value))
	}
	text := string(allBytes)
	sent := []postgres.Message{
		{Key: strings.Repeat(text, 4), Body: allBytes, Attributes: map[string]string{text: text, "": "", "a;b": "c=d&e"}},
		{Key: "\x00", Body: []byte(`'); DROP TABLE effects; --`), DeliverAt: time.Date(-9000, 1, 1, 0, 0, 0, 0, time.UTC)},
		{},
	}
	is.NoErr(postgres.Enqueue(t.Context(), pool, text, sent...))
	received := map[string]postgres.Message{}
	p := newPipeline()
	postgres.TxSink(postgres.Source(p, pool, text), pool, func(m postgres.Message) string { return text + m.ID },
		func(_ context.Context, _ pgx.Tx, m postgres.Message) error {
			if _, isRetry := received[m.Key]; !isRetry {
				received[m.Key] = m
				return stream.RetryAfter(errInjected, time.Millisecond)
			}
			return nil
		}, stream.Name("bytes"))
	stop := startPipeline(t, p)
	waitUntilEmpty(t, pool)
	stop()
	for _, expected := range sent {
		actual := received[expected.Key]
		is.True(slices.Equal(actual.Body, expected.Body))
		is.True(maps.Equal(actual.Attributes, expected.Attributes))
		is.Equal(actual.Attempt, 1)
	}
	is.Equal(countRows(t, pool, "sluice_inbox"), len(sent))
	is.Equal(countRows(t, pool, "sluice_key_leases"), 0)
}

func TestAnyBytesSurviveInEachQueryMode(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{
		pgx.QueryExecModeCacheStatement, pgx.QueryExecModeCacheDescribe, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol,
	} {
		t.Run(mode.String(), func(t *testing.T) {
			checkAnyBytes(t, reopenPool(t, openDatabase(t), func(config *pgxpool.Config) {
				config.ConnConfig.DefaultQueryExecMode = mode
				config.ConnConfig.RuntimeParams["client_encoding"] = "UTF8" // which the simple protocol requires
				config.ConnConfig.RuntimeParams["default_transaction_isolation"] = "serializable"
			}))
		})
	}
}

func TestAnyBytesSurviveBehindPgBouncer(t *testing.T) {
	t.Parallel()
	checkAnyBytes(t, createTables(t, pgtest.OpenPool(t, pgtest.CreateDatabaseBehindPgBouncer(t))))
}

func TestEnqueueJoinsTheTransactionAndALateCommitIsNotSkipped(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", "key"} {
		is, ctx, pool := is.New(t), t.Context(), openDatabase(t)
		beginAndEnqueue := func(body string) pgx.Tx {
			tx, err := pool.Begin(ctx)
			is.NoErr(err)
			is.NoErr(postgres.Enqueue(ctx, tx, "jobs", postgres.Message{Key: key, Body: []byte(body)}))
			return tx
		}
		late := beginAndEnqueue("late")
		is.NoErr(beginAndEnqueue("rolled back").Rollback(ctx))
		is.NoErr(beginAndEnqueue("early").Commit(ctx))
		is.Equal(listBodies(consumeAll(t, pool, "other queue")), []string(nil))
		is.Equal(listBodies(consumeAll(t, pool, "jobs")), []string{"early"})
		is.NoErr(late.Commit(ctx))
		is.Equal(listBodies(consumeAll(t, pool, "jobs")), []string{"late"})
	}
}

func TestEnqueueRejectsWhatExceedsALimit(t *testing.T) {
	manyAttributes := map[string]string{}
	for i := range 257 {
		manyAttributes[fmt.Sprint(i)] = ""
	}
	largest := postgres.Message{Body: make([]byte, 16<<20)}
	for expected, arguments := range map[string]struct {
		queue    string
		messages []postgres.Message
	}{
		"name is empty":                    {"", nil},
		"name is 257 bytes":                {strings.Repeat("q", 257), nil},
		"index 1: the size of Key is 1025": {"jobs", []postgres.Message{{}, {Key: strings.Repeat("k", 1025)}}},
		"Body is 16777217 bytes":           {"jobs", []postgres.Message{{Body: make([]byte, 16<<20+1)}}},
		"Attributes is 65537 bytes":        {"jobs", []postgres.Message{{Attributes: map[string]string{"a": strings.Repeat("v", 64<<10)}}}},
		"257 Attributes":                   {"jobs", []postgres.Message{{Attributes: manyAttributes}}},
		"DeliverAt is in the year":         {"jobs", []postgres.Message{{DeliverAt: time.Unix(time.Now().UnixMilli(), 0)}}},
		"use several calls":                {"jobs", slices.Repeat([]postgres.Message{largest}, 16)},
		"tx is nil":                        {"jobs", []postgres.Message{largest}},
	} {
		err := postgres.Enqueue(t.Context(), nil, arguments.queue, arguments.messages...)
		if !stream.IsPermanent(err) || !strings.Contains(err.Error(), expected) {
			t.Errorf("Enqueue returned %v, expected a permanent error with %q", err, expected)
		}
	}
}

func TestJSONDecodesABodyOrFailsPermanently(t *testing.T) {
	is := is.New(t)
	value, err := postgres.JSON[[]int](t.Context(), postgres.Message{Body: []byte("[1, 2]")})
	is.NoErr(err)
	is.Equal(value, []int{1, 2})
	_, err = postgres.JSON[[]int](t.Context(), postgres.Message{Body: []byte("[1,")})
	is.True(stream.IsPermanent(err))
}
