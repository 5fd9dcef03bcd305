package postgres

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/pgsql"
	"github.com/sluice/sluice/internal/weakmap"
	"github.com/sluice/sluice/stream"
	"github.com/sluice/sluice/stream/operator"
)

const (
	defaultIDRetention = 30 * 24 * time.Hour
	cleanupInterval    = time.Minute
	cleanupBatchSize   = 5000
	rollbackTimeout    = 5 * time.Second
)

// Under READ COMMITTED, an insert waits for a concurrent transaction with the same id, and then skips the id if that one committed.
const (
	beginSQL     = `BEGIN ISOLATION LEVEL READ COMMITTED; ` + pgsql.KeepaliveSQL
	insertIDsSQL = `
INSERT INTO sluice_inbox (name, id, expires_at) SELECT $1::bytea, unnest($2::bytea[]), now() + $3::bigint * interval '1 microsecond'
ON CONFLICT DO NOTHING RETURNING id`
	deleteExpiredIDsSQL = `
DELETE FROM sluice_inbox WHERE ctid = ANY (ARRAY(
	SELECT ctid FROM sluice_inbox WHERE expires_at < now() ORDER BY expires_at LIMIT $1 FOR UPDATE SKIP LOCKED))`
)

// poolState is what all sinks on one pool share.
type poolState struct {
	// transactions leaves one connection to sources, so that slow callbacks cannot keep them from extending their leases.
	transactions    *semaphore.Weighted
	isSchemaChecked atomic.Bool
}

var poolStates weakmap.Map[pgxpool.Pool, *poolState]

// inbox runs the transactions of one sink.
type inbox struct {
	*poolState
	pool           *pgxpool.Pool
	stage          *operator.Stage
	name           []byte
	retention      time.Duration
	duplicateCount atomic.Int64
	expiredCount   atomic.Int64
}

// addSink adds a stage that ends in with the callback that bind returns.
func addSink[T any](in stream.Stream[T], pool *pgxpool.Pool, kind string, opts []stream.Option, bind func(*inbox) func(context.Context, T) error) *operator.Stage {
	stage, input := operator.NewStage(in, operator.Spec{Kind: kind, Options: opts, HasCallback: true})
	x := &inbox{pool: pool, stage: stage, retention: idRetention.Get(stage, defaultIDRetention)}
	info, isNamed := stage.GetInfo()
	if !isNamed {
		stage.AddBuildErrors(errors.New("it has no name, and its ids are stored under one: pass stream.Name, and keep it across deploys"))
	}
	x.name = []byte(info.Stage)
	stage.AddBuildErrors(requireSize("the stage's name", info.Stage, maxNameSize), argument.RequireNonNil("pool", pool != nil))
	if pool == nil {
		return stage
	}
	x.poolState = poolStates.GetOrCreate(pool, func() *poolState {
		return &poolState{transactions: semaphore.NewWeighted(max(1, int64(pool.Stat().MaxConns())-1))}
	})
	stage.Describe("id retention", x.retention)
	stage.OnSnapshot(func(snapshot *stream.StageSnapshot) {
		snapshot.Counters = map[string]int64{"duplicates": x.duplicateCount.Load(), "expired_ids": x.expiredCount.Load()}
	})
	runPeriodically(stage, x.deleteExpiredIDs)
	consume := bind(x)
	operator.RunWorkers(stage, input, func(input *operator.Input[T]) {
		for item := input.Next(); item != nil; item = input.Next() {
			operator.Consume(stage, item, consume)
		}
	})
	return stage
}

// transact inserts ids, and commits them with whatever apply writes. apply receives the set of those that were not there yet, and is
// not called if that is empty.
func (x *inbox) transact(ctx context.Context, ids [][]byte, apply func(tx pgx.Tx, newIDs map[string]bool) error) error {
	if err := x.transactions.Acquire(ctx, 1); err != nil {
		return err
	}
	defer x.transactions.Release(1)
	if !x.isSchemaChecked.Load() {
		if err := checkSchema(ctx, x.pool); err != nil {
			return err
		}
		x.isSchemaChecked.Store(true)
	}
	tx, err := x.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginSQL})
	if err != nil {
		return fmt.Errorf("beginning the transaction: %w", err)
	}
	isEnded := false
	defer func() {
		if !isEnded { // with an ended ctx, pgx would close the connection instead
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
			defer cancel()
			_ = tx.Rollback(ctx) // after a failure the connection is closed, which rolls back too
		}
	}()

	slices.SortFunc(ids, bytes.Compare) // so that overlapping batches do not deadlock
	var (
		newIDs = make(map[string]bool, len(ids))
		id     []byte
	)
	rows, _ := tx.Query(ctx, insertIDsSQL, x.name, ids, x.retention.Microseconds()) // ForEachRow returns the error
	if _, err := pgx.ForEachRow(rows, []any{&id}, func() error { newIDs[string(id)] = true; return nil }); err != nil {
		return fmt.Errorf("inserting the ids: %w", explainError(err))
	}
	duplicateCount := len(ids) - len(newIDs)
	if len(newIDs) > 0 {
		if err := apply(callbackTx{tx}, newIDs); err != nil {
			return err
		}
		isEnded = true
		if err := tx.Commit(ctx); err != nil {
			return fmt.Errorf("committing the transaction: %w", err)
		}
	}
	x.duplicateCount.Add(int64(duplicateCount))
	return nil
}

var errTxOwned = errors.New("postgres: the sink ends the transaction: return nil to commit it, or an error to roll it back")

// callbackTx keeps a callback from ending the transaction. Otherwise a commit that is followed by an error would store the id of
// an item whose work is incomplete, and a habitual deferred Rollback would fail every item.
type callbackTx struct{ pgx.Tx }

func (callbackTx) Commit(context.Context) error   { return errTxOwned }
func (callbackTx) Rollback(context.Context) error { return errTxOwned }

// deleteExpiredIDs deletes one batch of expired ids, and returns the delay until the next. It covers all names, so that the ids of a
// sink that was renamed or removed go too.
func (x *inbox) deleteExpiredIDs(ctx context.Context) time.Duration {
	var deletedCount int64
	batch := &pgx.Batch{}
	batch.Queue(deleteExpiredIDsSQL, cleanupBatchSize).Exec(func(tag pgconn.CommandTag) error {
		deletedCount = tag.RowsAffected()
		return nil
	})
	if err := commitBatch(ctx, x.pool, batch); err != nil {
		if ctx.Err() == nil {
			x.stage.GetLogger().Warn("expired ids could not be deleted", "error", err)
		}
		return cleanupInterval
	}
	x.expiredCount.Add(deletedCount)
	if deletedCount == cleanupBatchSize {
		return time.Millisecond
	}
	return cleanupInterval
}
