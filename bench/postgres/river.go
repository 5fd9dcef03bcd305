package main

import (
	"context"
	"log"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/riverqueue/river"
	"github.com/riverqueue/river/riverdriver/riverpgxv5"
	"github.com/riverqueue/river/rivermigrate"
)

// riverTuner finds River's best MaxWorkers on this machine. Its fetch cooldown and poll interval are always the minimum.
type riverTuner struct{ bestWorkerCount int }

// measureRate is the package's measureRate for River. Its first trial is preceded by one on a plain backlog for each candidate.
func (r *riverTuner) measureRate(backlogCount int) trial {
	return func(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
		if r.bestWorkerCount == 0 {
			bestRate := 0.0
			for _, workerCount := range []int{500, 2000, river.QueueNumWorkersMax} {
				rate, err := runInSchema(ctx, measureRate(newRiverQueue(workerCount), *jobCount))
				if err != nil {
					return 0, err
				}
				log.Printf("River with MaxWorkers %d: %.0f jobs/s", workerCount, rate)
				if rate > bestRate {
					bestRate, r.bestWorkerCount = rate, workerCount
				}
			}
		}
		return measureRate(newRiverQueue(r.bestWorkerCount), backlogCount)(ctx, pool)
	}
}

type riverQueue struct {
	pool        *pgxpool.Pool
	workerCount int
}

func newRiverQueue(workerCount int) queueFactory {
	return func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
		migrator, err := rivermigrate.New(riverpgxv5.New(pool), &rivermigrate.Config{Logger: slog.New(slog.DiscardHandler)})
		if err != nil {
			return nil, err
		}
		_, err = migrator.Migrate(ctx, rivermigrate.DirectionUp, nil)
		return riverQueue{pool, workerCount}, err
	}
}

func (q riverQueue) newClient() (*river.Client[pgx.Tx], error) {
	workers := river.NewWorkers()
	river.AddWorker(workers, river.WorkFunc(func(context.Context, *river.Job[job]) error { return nil }))
	return river.NewClient(riverpgxv5.New(q.pool), &river.Config{
		Workers: workers, Queues: map[string]river.QueueConfig{river.QueueDefault: {MaxWorkers: q.workerCount}},
		FetchCooldown: river.FetchCooldownMin, FetchPollInterval: river.FetchPollIntervalMin, Logger: slog.New(slog.DiscardHandler),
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
