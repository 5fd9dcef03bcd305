// Package pgsql holds what the packages on PostgreSQL share: the settings of their transactions, and schema migration.
package pgsql

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// KeepaliveSettings is a select list that has the server end the transaction, and release its locks, within a minute after the
// client's host has vanished. The settings last until the transaction ends, so they are safe behind a transaction pooler.
const KeepaliveSettings = `set_config('tcp_keepalives_idle', '20', true), set_config('tcp_keepalives_interval', '10', true),
	set_config('tcp_keepalives_count', '3', true), set_config('tcp_user_timeout', '50s', true)`

// BeginBatch returns a batch that starts a READ COMMITTED transaction for the library's own statements.
//
// Every such statement is meant to probe an index. The planner's alternatives are turned off, because a plan that it cached while
// a table was empty would read the whole table for each batch. The idle timeout releases the transaction's locks if a replica
// freezes between two round trips.
func BeginBatch() *pgx.Batch {
	batch := &pgx.Batch{}
	batch.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	batch.Queue(`SELECT
		set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true), set_config('enable_sort', 'off', true),
		set_config('enable_hashjoin', 'off', true), set_config('enable_mergejoin', 'off', true),
		set_config('jit', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true),
		set_config('idle_in_transaction_session_timeout', '10s', true), ` + KeepaliveSettings)
	return batch
}

// Migrate brings a set of tables to version len(migrations). migrations[i] is the SQL that turns version i into version i+1, and
// records that in the one row of versionTable, which migrations[0] creates. An advisory lock serializes concurrent callers. If the
// tables are current, Migrate runs no DDL, so it needs no CREATE privilege.
func Migrate(ctx context.Context, pool *pgxpool.Pool, versionTable string, migrations ...string) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0)), `+KeepaliveSettings, versionTable); err != nil {
			return err
		}
		// A query of the catalog sees what was committed during the wait for the lock; to_regclass may not.
		var exists bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = $1)`, versionTable).Scan(&exists)
		if err != nil {
			return err
		}
		var version int
		if exists {
			if err := tx.QueryRow(ctx, `SELECT version FROM `+versionTable).Scan(&version); err != nil {
				return fmt.Errorf("reading %s: %w", versionTable, err)
			}
		}
		if version < 0 || version > len(migrations) {
			return &VersionError{Actual: version, Required: len(migrations)}
		}
		for _, migration := range migrations[version:] {
			if _, err := tx.Exec(ctx, migration); err != nil {
				return err
			}
		}
		return nil
	})
}

// VersionError says that the tables have a schema version that this release cannot use.
type VersionError struct{ Actual, Required int }

func (e *VersionError) Error() string {
	return fmt.Sprintf("the tables have schema version %d, but this release of Sluice requires version %d: "+
		"use the release that created them, or another PostgreSQL schema", e.Actual, e.Required)
}
