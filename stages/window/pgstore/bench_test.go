package pgstore_test

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/windowtest"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

type event = windowtest.Event

const (
	benchmarkEventCount = 100_000
	baselineBatchSize   = 1000
)

// generateEvents returns ordered events within one minute. They take the keys in turn, which is the worst case for
// a batch: with enough keys, each of its inputs is in another window.
func generateEvents(idPrefix string, eventCount, keyCount int) []event {
	events, start := make([]event, eventCount), time.Now().Truncate(time.Hour).Add(time.Hour)
	for i := range events {
		events[i] = event{ID: fmt.Sprint(idPrefix, i), Key: fmt.Sprint(idPrefix, "user-", i%keyCount), Time: start.Add(time.Duration(i) * time.Microsecond)}
	}
	return events
}

// measureRuns times run, which is given an empty schema, after prepare.
func measureRuns(b *testing.B, name string, prepare, run func(*is.I, *pgxpool.Pool)) {
	b.Run(name, func(b *testing.B) {
		for b.Loop() {
			b.StopTimer()
			pool := pgtest.OpenPool(b, pgtest.CreateSchema(b))
			prepare(is.New(b), pool)
			b.StartTimer()
			run(is.New(b), pool)
		}
		b.ReportMetric(float64(b.N*benchmarkEventCount)/b.Elapsed().Seconds(), "inputs/s")
	})
}

// runStage passes events through a stage, and returns the sum of the counts that it emits. With leavesOpen it drains
// once all are stored, so that no window closes.
func runStage(ctx context.Context, is *is.I, pool *pgxpool.Pool, spec window.Spec, events []event, leavesOpen bool) (total int) {
	store, err := pgstore.New(ctx, pool)
	is.NoErr(err)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	p := stream.New()
	in := stream.FromSeq(p, func(yield func(event) bool) {
		slices.Values(events)(yield)
		if leavesOpen {
			cancel()
			for p.Snapshot().State != stream.Stopping {
				runtime.Gosched()
			}
		}
	})
	counts := window.Aggregate(in, spec, event.GetKey, event.GetTime, func(count int, _ event) int { return count + 1 }, func(a, b int) int { return a + b },
		window.InStore(store), stream.Name("counts"), window.IdentifyBy(event.GetID))
	stages.AckSink(counts, func(_ context.Context, r window.Result[string, int]) error {
		total += r.Value
		return nil
	})
	is.NoErr(p.Run(ctx))
	return total
}

// BenchmarkStore compares a stage on PostgreSQL with plain inserts of the same rows into a table with a primary key.
// "whole" stores the inputs and also emits every result, for windows of 50 members unless it says otherwise. "write" only
// stores them, beside a number of other open windows.
func BenchmarkStore(b *testing.B) {
	ctx, events := b.Context(), generateEvents("", benchmarkEventCount, 2000)
	distinctEvents := generateEvents("", benchmarkEventCount, benchmarkEventCount)
	createTable := func(is *is.I, pool *pgxpool.Pool) {
		_, err := pool.Exec(ctx, "CREATE TABLE events (id text PRIMARY KEY, key text, event_time timestamptz, value bytea)")
		is.NoErr(err)
	}
	encodeEvent := func(is *is.I, e event) []byte {
		data, err := json.Marshal(e)
		is.NoErr(err)
		return data
	}
	measureRuns(b, "baseline/pgx.Batch", createTable, func(is *is.I, pool *pgxpool.Pool) {
		for chunk := range slices.Chunk(events, baselineBatchSize) {
			batch := &pgx.Batch{}
			for _, e := range chunk {
				batch.Queue("INSERT INTO events VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING", e.ID, e.Key, e.Time, encodeEvent(is, e))
			}
			is.NoErr(pool.SendBatch(ctx, batch).Close())
		}
	})
	measureRuns(b, "baseline/unnest", createTable, func(is *is.I, pool *pgxpool.Pool) {
		for chunk := range slices.Chunk(events, baselineBatchSize) {
			var ids, keys []string
			var times []time.Time
			var values [][]byte
			for _, e := range chunk {
				ids, keys, times, values = append(ids, e.ID), append(keys, e.Key), append(times, e.Time), append(values, encodeEvent(is, e))
			}
			_, err := pool.Exec(ctx, "INSERT INTO events SELECT * FROM unnest($1::text[], $2::text[], $3::timestamptz[], $4::bytea[]) ON CONFLICT DO NOTHING",
				ids, keys, times, values)
			is.NoErr(err)
		}
	})

	for _, kind := range []struct {
		name string
		spec window.Spec
	}{{"tumbling", window.Tumbling(time.Minute)}, {"session", window.Session(time.Minute)}} {
		measureRuns(b, kind.name+"/whole", func(*is.I, *pgxpool.Pool) {}, func(is *is.I, pool *pgxpool.Pool) {
			is.Equal(runStage(ctx, is, pool, kind.spec, events, false), len(events))
		})
		measureRuns(b, kind.name+"/whole-one-member-each", func(*is.I, *pgxpool.Pool) {}, func(is *is.I, pool *pgxpool.Pool) {
			is.Equal(runStage(ctx, is, pool, kind.spec, distinctEvents, false), len(events))
		})
		for _, openCount := range []int{10_000, 100_000} {
			others := generateEvents("other-", benchmarkEventCount, openCount) // only the number of windows differs
			measureRuns(b, fmt.Sprintf("%s/write/open=%d", kind.name, openCount),
				func(is *is.I, pool *pgxpool.Pool) { is.Equal(runStage(ctx, is, pool, kind.spec, others, true), 0) },
				func(is *is.I, pool *pgxpool.Pool) { is.Equal(runStage(ctx, is, pool, kind.spec, events, true), 0) })
		}
	}
}
