package pgstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const schemaVersion = 1

// The tables are queues whose rows change often, so they are vacuumed sooner than by default. The free space in
// sluice_window_records lets a session grow without a new index entry.
const createTablesSQL = `
CREATE TABLE sluice_window_schema (version integer NOT NULL);

CREATE TABLE sluice_window_stages (
	stage text COLLATE "C" PRIMARY KEY,
	state bytea NOT NULL
) WITH (fillfactor = 20);

CREATE TABLE sluice_window_members (
	id         uuid PRIMARY KEY,
	series     uuid NOT NULL,
	event_time bigint NOT NULL,
	stage      text COLLATE "C" NOT NULL,
	value      bytea
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX sluice_window_members_by_time ON sluice_window_members (series, event_time, id);

CREATE TABLE sluice_window_records (
	series uuid NOT NULL,
	start  bigint NOT NULL,
	serial bigint NOT NULL,
	due    bigint NOT NULL,
	queue  smallint NOT NULL,
	stage  text COLLATE "C" NOT NULL,
	data   bytea NOT NULL,
	PRIMARY KEY (series, start, serial)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX sluice_window_records_by_due ON sluice_window_records (stage, queue, due)`

// ensureSchema creates the tables unless they exist, and checks their version. An advisory lock serializes replicas
// that start together. If the tables exist it runs no DDL, so it needs no CREATE privilege.
func ensureSchema(ctx context.Context, pool *pgxpool.Pool) error {
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT pg_advisory_xact_lock(hashtextextended('sluice_window_schema', 0))`); err != nil {
			return err
		}
		// A query of the catalog sees what was committed during the wait for the lock; to_regclass may not.
		var exists bool
		err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_tables
			WHERE schemaname = current_schema() AND tablename = 'sluice_window_schema')`).Scan(&exists)
		if err != nil {
			return err
		}
		if !exists {
			if _, err := tx.Exec(ctx, createTablesSQL); err != nil {
				return err
			}
			_, err := tx.Exec(ctx, `INSERT INTO sluice_window_schema VALUES ($1)`, schemaVersion)
			return err
		}
		var version int
		if err := tx.QueryRow(ctx, `SELECT version FROM sluice_window_schema`).Scan(&version); err != nil {
			return err
		}
		if version != schemaVersion {
			return fmt.Errorf("the tables have schema version %d, but this release of Sluice requires version %d: "+
				"use the release that created them, or another PostgreSQL schema", version, schemaVersion)
		}
		return nil
	})
}
