package main

import (
	"context"
	"log"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/postgres"
)

const (
	churnRowCount    = 1_000_000
	churnLogInterval = 200_000
	// maxChurnBacklog is how far the producer may be ahead of the consumer.
	maxChurnBacklog = 20_000
)

// measureRateAfterChurn passes churnRowCount jobs through a queue, with no vacuum but the server's own, and then measures it as
// measureRate does. It logs the rate of the same queue before the churn. Both are medians of three backlogs.
func measureRateAfterChurn(getKey func(index int) string) trial {
	return func(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
		q := sluiceQueue{pool, getKey}
		if err := postgres.CreateTables(ctx, pool); err != nil {
			return 0, err
		}
		rateBefore, err := measureMedianRate(ctx, q)
		if err != nil {
			return 0, err
		}
		startedAt := time.Now()
		if err := q.runChurn(ctx); err != nil {
			return 0, err
		}
		var vacuumCount int
		if err := pool.QueryRow(ctx, `SELECT pg_stat_get_autovacuum_count('sluice_messages'::regclass)`).Scan(&vacuumCount); err != nil {
			return 0, err
		}
		log.Printf("before the churn: %.0f jobs/s; the churn took %.0f s, with %d runs of autovacuum", rateBefore, time.Since(startedAt).Seconds(), vacuumCount)
		return measureMedianRate(ctx, q)
	}
}

func measureMedianRate(ctx context.Context, q queue) (_ float64, err error) {
	rates := make([]float64, 3)
	for i := 0; i < len(rates) && err == nil; i++ {
		rates[i], err = measureBacklog(ctx, q, *jobCount)
	}
	slices.Sort(rates)
	return rates[1], err
}

// runChurn runs one producer beside one consumer until churnRowCount jobs are done.
func (q sluiceQueue) runChurn(ctx context.Context) error {
	var doneCount atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		_, err := q.consumeUntil(ctx, func(postgres.Message) {}, func(acknowledgedCount int) bool {
			doneCount.Store(int64(acknowledgedCount))
			return acknowledgedCount >= churnRowCount
		})
		return err
	})
	group.Go(func() error {
		loggedAt := time.Now()
		for start := 0; start < churnRowCount; start += loadChunkSize {
			for start-int(doneCount.Load()) >= maxChurnBacklog && ctx.Err() == nil {
				time.Sleep(5 * time.Millisecond)
			}
			if err := q.load(ctx, start, start+loadChunkSize); err != nil {
				return err
			}
			if end := start + loadChunkSize; end%churnLogInterval == 0 {
				log.Printf("%d jobs of churn, at %.0f jobs/s", end, churnLogInterval/time.Since(loggedAt).Seconds())
				loggedAt = time.Now()
			}
		}
		return nil
	})
	return group.Wait()
}
