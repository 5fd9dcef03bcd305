// Package pgstore keeps the state of window stages in PostgreSQL.
//
//	store, err := pgstore.New(ctx, pool)
//	sessions := window.Collect(clicks, window.Session(30*time.Minute), getUser, getTime,
//		window.InStore(store), stream.Name("sessions"))
//
// The store has four tables, whose names begin with sluice_window_, in the first schema of the pool's search_path.
// A transaction takes two round trips, however many inputs or results it covers.
package pgstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/pgsql"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// Store is a store for window.InStore. Any number of stages, pipelines and replicas can share its tables.
// It holds no connection between calls, so it needs no Close, and the pool can serve other work too.
type Store struct{ pool *pgxpool.Pool }

// New returns a store on pool, and creates its tables if they do not exist. Replicas may call it concurrently.
// It fails if the tables have a schema version that this release does not support, or if the role lacks one of [Grants].
func New(ctx context.Context, pool *pgxpool.Pool) (*Store, error) {
	if pool == nil {
		return nil, errors.New("pgstore: pool is nil: pass the result of pgxpool.New")
	}
	if err := ensureSchema(ctx, pool); err != nil {
		return nil, fmt.Errorf("pgstore: preparing the tables: %w", err)
	}
	return &Store{pool}, nil
}

// Transact is called by window stages.
func (s *Store) Transact(ctx context.Context, stage string, request storage.Request, plan storage.PlanFunc) (deletedMemberCount int, err error) {
	conn, err := s.pool.Acquire(ctx)
	if err != nil {
		return 0, err
	}
	defer conn.Release() // the pool closes a connection that is still in a transaction, which rolls it back

	// Members are inserted before the stage is locked, so replicas do that part in parallel. There is no deadlock:
	// all insert in the order of the IDs, and the holder of the stage's lock waits for no other lock.
	var snapshot storage.Snapshot
	batch := pgsql.BeginBatch()
	pgsql.QueueTransactionTimeout(batch, conn.Conn())
	queueInsertMembers(batch, stage, request.Members, &snapshot.Inserted)
	queueLockAndReadState(batch, stage, &snapshot)
	snapshot.Records = make([]storage.Record, 0, len(request.Ranges))
	queueReadRanges(batch, request.Ranges, &snapshot.Records)
	for _, scan := range request.Scans {
		queueScan(batch, stage, scan, &snapshot.Scanned)
	}
	if err := conn.SendBatch(ctx, batch).Close(); err != nil {
		return 0, explainError(err)
	}

	changes, err := plan(snapshot)
	if err != nil {
		_, _ = conn.Exec(ctx, "ROLLBACK") // only keeps the connection usable
		return 0, err
	}
	batch = &pgx.Batch{}
	queueDeleteRecords(batch, changes.Delete)
	queueUpdateRecords(batch, changes.Update)
	queueInsertRecords(batch, stage, changes.Insert)
	queueInsertMembers(batch, stage, changes.InsertMembers, new([]storage.Digest))
	queueDeleteMembers(batch, changes.DeleteMembers, changes.MaxDeletedMembers, &deletedMemberCount)
	queueWriteState(batch, stage, changes.State)
	batch.Queue("COMMIT")
	err = conn.SendBatch(ctx, batch).Close()
	return deletedMemberCount, explainError(err)
}

// ReadMembers is called by window stages.
func (s *Store) ReadMembers(ctx context.Context, ranges []storage.MemberRange, limit int, visit func(int, storage.Member)) error {
	batch := pgsql.BeginBatch()
	queueReadMembers(batch, ranges, limit, visit)
	batch.Queue("COMMIT")
	return explainError(s.pool.SendBatch(ctx, batch).Close())
}
