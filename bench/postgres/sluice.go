package main

import (
	"context"
	"encoding/json"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	queueName   = "jobs"
	workerCount = 8
)

type sluiceQueue struct {
	pool   *pgxpool.Pool
	getKey func(index int) string
}

func newSluiceQueue(getKey func(index int) string) queueFactory {
	return func(ctx context.Context, pool *pgxpool.Pool) (queue, error) {
		return sluiceQueue{pool, getKey}, postgres.CreateTables(ctx, pool)
	}
}

func (q sluiceQueue) load(ctx context.Context, start, end int) error {
	body, err := json.Marshal(job{jobText})
	if err != nil {
		return err
	}
	messages := make([]postgres.Message, end-start)
	for i := range messages {
		messages[i] = postgres.Message{Key: q.getKey(start + i), Body: body}
	}
	return postgres.Enqueue(ctx, q.pool, queueName, messages...)
}

func (q sluiceQueue) consume(ctx context.Context, jobCount int) (time.Duration, error) {
	return q.consumeUntil(ctx, func(postgres.Message) {}, func(acknowledgedCount int) bool { return acknowledgedCount >= jobCount })
}

// consumeUntil runs a consumer with the source's defaults, and returns the time until isFinished was true.
func (q sluiceQueue) consumeUntil(ctx context.Context, observe func(postgres.Message), isFinished func(acknowledgedCount int) bool) (time.Duration, error) {
	if _, err := q.pool.Exec(ctx, "ANALYZE sluice_messages"); err != nil { // as for River
		return 0, err
	}
	p := stream.New()
	stages.AckSink(postgres.Source(p, q.pool, queueName), func(ctx context.Context, m postgres.Message) error {
		_, err := postgres.JSON[job](ctx, m)
		observe(m)
		return err
	}, stream.Workers(workerCount))

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	startedAt, result := time.Now(), make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	for len(result) == 0 && !isFinished(int(p.Snapshot().Stages[0].Counters["acknowledged"])) {
		time.Sleep(5 * time.Millisecond)
	}
	duration := time.Since(startedAt)
	cancel()
	return duration, <-result
}

// measureHotKeyDelay returns the milliseconds until 1,000 keys are processed whose rows come after hotKeyRowCount rows of one key.
func measureHotKeyDelay(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
	const (
		hotKey        = "0" // the first in key order too
		otherKeyCount = 1000
	)
	q := sluiceQueue{pool, func(index int) string {
		if index < hotKeyRowCount {
			return hotKey
		}
		return strconv.Itoa(index)
	}}
	if err := postgres.CreateTables(ctx, pool); err != nil {
		return 0, err
	}
	if err := loadJobs(ctx, q, hotKeyRowCount+otherKeyCount); err != nil {
		return 0, err
	}
	var otherCount atomic.Int64
	duration, err := q.consumeUntil(ctx, func(m postgres.Message) {
		if m.Key != hotKey {
			otherCount.Add(1)
		}
	}, func(int) bool { return otherCount.Load() >= otherKeyCount })
	return float64(duration.Milliseconds()), err
}
