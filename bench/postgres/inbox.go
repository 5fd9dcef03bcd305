package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stream"
)

// inboxRunner records each id once, with batchSize ids in a transaction.
type inboxRunner func(ctx context.Context, pool *pgxpool.Pool, ids []string, batchSize int) error

// measureInbox has each item insert one row of 1 KB.
func measureInbox(run inboxRunner, batchSize int) trial {
	return func(ctx context.Context, pool *pgxpool.Pool) (float64, error) {
		if err := postgres.CreateTables(ctx, pool); err != nil {
			return 0, err
		}
		_, err := pool.Exec(ctx, `CREATE TABLE effects (id text, body text);
			CREATE TABLE inbox (id text PRIMARY KEY, created_at timestamptz DEFAULT now()); CREATE INDEX ON inbox (created_at)`)
		if err != nil {
			return 0, err
		}
		ids := make([]string, min(*jobCount*3, *jobCount*batchSize/5)) // so that a trial lasts far longer than its connections take to open
		for i := range ids {
			ids[i] = rand.Text()
		}
		startedAt := time.Now()
		if err := run(ctx, pool, ids, batchSize); err != nil {
			return 0, err
		}
		rate := float64(len(ids)) / time.Since(startedAt).Seconds()
		var rowCount int
		if err = pool.QueryRow(ctx, `SELECT count(*) FROM effects`).Scan(&rowCount); err == nil && rowCount != len(ids) {
			err = fmt.Errorf("%d items wrote %d rows", len(ids), rowCount)
		}
		return rate, err
	}
}

func insertEffects(ctx context.Context, tx pgx.Tx, ids []string) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects SELECT unnest($1::text[]), $2`, ids, jobText)
	return err
}

func getID(id string) string { return id }

func runTxSink(ctx context.Context, pool *pgxpool.Pool, ids []string, _ int) error {
	p := stream.New()
	postgres.TxSink(stream.FromSlice(p, ids), pool, getID, func(ctx context.Context, tx pgx.Tx, id string) error {
		return insertEffects(ctx, tx, []string{id})
	}, stream.Name("effects"), stream.Workers(workerCount))
	return p.Run(ctx)
}

func runTxBatchSink(ctx context.Context, pool *pgxpool.Pool, ids []string, batchSize int) error {
	p := stream.New()
	batches := stream.FromSlice(p, slices.Collect(slices.Chunk(ids, batchSize)))
	postgres.TxBatchSink(batches, pool, getID, insertEffects, stream.Name("effects"), stream.Workers(workerCount))
	return p.Run(ctx)
}

func runByHand(ctx context.Context, pool *pgxpool.Pool, ids []string, batchSize int) error {
	var group errgroup.Group
	group.SetLimit(workerCount)
	for batch := range slices.Chunk(ids, batchSize) {
		group.Go(func() error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				rows, _ := tx.Query(ctx, `INSERT INTO inbox (id) SELECT unnest($1::text[]) ON CONFLICT DO NOTHING RETURNING id`, batch)
				newIDs, err := pgx.CollectRows(rows, pgx.RowTo[string])
				if err != nil {
					return err
				}
				return insertEffects(ctx, tx, newIDs)
			})
		})
	}
	return group.Wait()
}
