// Package pgsql holds what the packages on PostgreSQL share: the settings of their transactions, and schema migration.
package pgsql

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Settings are made by SET LOCAL. They end with the transaction, which a transaction pooler requires, and unlike set_config they
// do not make RDS Proxy pin the connection.

// KeepaliveSQL is statements that have the server end the transaction, and release its locks, within a minute after the
// client's host has vanished.
const KeepaliveSQL = `SET LOCAL tcp_keepalives_idle = 20; SET LOCAL tcp_keepalives_interval = 10; ` +
	`SET LOCAL tcp_keepalives_count = 3; SET LOCAL tcp_user_timeout = '50s'`

var beginStatements = strings.Split(`BEGIN ISOLATION LEVEL READ COMMITTED; `+KeepaliveSQL+
	`; SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL jit = off; SET LOCAL plan_cache_mode = force_generic_plan`+
	`; SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL enable_sort = off`+
	`; SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off`, "; ")

// BeginBatch returns a batch that starts a READ COMMITTED transaction for the library's own statements.
//
// Every such statement is meant to probe an index. The planner's alternatives are turned off, because a plan that it cached while
// a table was empty would read the whole table for each batch. The idle timeout releases the transaction's locks if a replica
// freezes between two round trips.
func BeginBatch() *pgx.Batch {
	batch := &pgx.Batch{}
	for _, statement := range beginStatements {
		batch.Queue(statement)
	}
	return batch
}

// QueueTransactionTimeout limits the transaction of batch to 30 s, if conn's server has PostgreSQL 17 or later. That also ends it
// where keepalives cannot, as when a client stops in the middle of a batch behind a proxy.
func QueueTransactionTimeout(batch *pgx.Batch, conn *pgx.Conn) {
	var majorVersion int
	if _, _ = fmt.Sscanf(conn.PgConn().ParameterStatus("server_version"), "%d", &majorVersion); majorVersion >= 17 {
		batch.Queue(`SET LOCAL transaction_timeout = '30s'`)
	}
}

// GetAdvice returns what to change if err comes from a configuration that no retry can overcome, and otherwise "". grants
// lists the privileges that the caller needs.
func GetAdvice(err error, grants string) string {
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return ""
	}
	switch pgErr.Code {
	case "42501": // insufficient_privilege
		return "the role needs " + grants
	case "42P05", "26000": // duplicate_prepared_statement, invalid_sql_statement_name
		return "the pooler does not keep prepared statements: add default_query_exec_mode=exec to pgx's connection string, " +
			"or set max_prepared_statements in PgBouncer"
	}
	return ""
}

// Migrate brings a set of tables to version len(migrations). migrations[i] is the SQL that turns version i into version i+1, and
// records that in the one row of versionTable, which migrations[0] creates. An advisory lock serializes concurrent callers. If the
// tables are current, Migrate runs no DDL, so it needs no CREATE privilege.
func Migrate(ctx context.Context, pool *pgxpool.Pool, versionTable string, migrations ...string) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, KeepaliveSQL); err != nil {
			return err
		}
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended($1, 0))`, versionTable); err != nil {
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
