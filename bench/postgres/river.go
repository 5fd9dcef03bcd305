package main

import (
	"context"
	"flag"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

var (
	riverWorkerCount = flag.Int("river-workers", 2000, "River's MaxWorkers")
	riverCooldown    = flag.Duration("river-cooldown", river.FetchCooldownMin, "River's FetchCooldown and FetchPollInterval")
)

type riverQueue struct{ pool *pgxpool.Pool }

func newRiverQueue(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
	migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
	return riverQueue{pool}, err
}

func (q riverQueue) newClient() (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[job]) error { return nil }))
	return river.NewClient(riverpgxv5.New(q.pool), &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: *riverWorkerCount}},
		FetchCooldown: *riverCooldown, FetchPollInterval: *riverCooldown, Logger: slog.New(slog.DiscardHandler),
	})
}

func (q riverQueue) load(ctx context.Context, start, end int) error {
	client, err := q.newClient()
	if err != nil {
		return err
	}
	params := make([]river.InsertManyParams, end-start)
	for i := range params {
		params[i].Args = job{jobText}
	}
	_, err = client.InsertManyFast(ctx, params)
	return err
}

func (q riverQueue) consume(ctx context.Context, jobCount int) (time.Duration, error) {
	// River's plans depend on statistics, which autovacuum would have gathered on a table that has been in use.
	if _, err := q.pool.Exec(ctx, "ANALYZE river_job"); err != nil {
		return 0, err
	}
	client, err := q.newClient()
	if err != nil {
		return 0, err
	}
	completions, cancel := client.SubscribeConfig(&river.SubscribeConfig{ChanSize: jobCount, Kinds: []river.EventKind{river.EventKindJobCompleted}})
	defer cancel()
	if err := client.Start(ctx); err != nil {
		return 0, err
	}
	startedAt := time.Now()
	for range jobCount {
		<-completions
	}
	duration := time.Since(startedAt)
	return duration, client.Stop(ctx)
}
