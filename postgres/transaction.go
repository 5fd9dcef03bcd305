package postgres

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/pgsql"
	"github.com/sluice/sluice/stream"
)

// beginBatch returns a batch that starts a transaction on conn, for the package's own statements.
func beginBatch(conn *pgxpool.Conn) *pgx.Batch {
	batch := pgsql.BeginBatch()
	pgsql.QueueTransactionTimeout(batch, conn.Conn())
	return batch
}

// commitBatch runs statements as one transaction, in one round trip.
func commitBatch(ctx context.Context, pool *pgxpool.Pool, statements *pgx.Batch) error {
	return explainError(pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		batch := beginBatch(conn)
		batch.QueuedQueries = append(batch.QueuedQueries, statements.QueuedQueries...)
		batch.Queue("COMMIT")
		return conn.SendBatch(ctx, batch).Close()
	}))
}

// explainError adds the remedy to an error of the configuration, and makes it fatal if a table is missing. err must come from one of
// the package's own statements.
func explainError(err error) error {
	const undefinedTable = "42P01"
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == undefinedTable {
		return stream.Fatal(fmt.Errorf("%w: call postgres.CreateTables first, with the same search_path", err))
	}
	return addAdvice(err, "SELECT, INSERT, UPDATE and DELETE on the tables of postgres.SchemaSQL")
}

func addAdvice(err error, grants string) error {
	if advice := pgsql.GetAdvice(err, grants); advice != "" {
		return fmt.Errorf("%w: %s", err, advice)
	}
	return err
}
