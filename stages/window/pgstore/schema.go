package pgstore

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/pgsql"
	"github.com/sluice/sluice/stages/window/internal/storage"
)

// Grants lists the privileges that the pool's role needs on tables that another role has created.
const Grants = "USAGE on the schema, SELECT on sluice_window_schema, and SELECT, INSERT, UPDATE and DELETE on " +
	"sluice_window_stages, sluice_window_members and sluice_window_records"

// SchemaSQL creates the tables, for users who run their own migrations. [New] runs it if they do not exist.
//
// The tables are queues whose rows change often, so they are vacuumed sooner than by default. The free space in
// sluice_window_records lets a session grow without a new index entry.
const SchemaSQL = `
CREATE TABLE sluice_window_schema (version integer NOT NULL);
INSERT INTO sluice_window_schema VALUES (1);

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
CREATE INDEX sluice_window_records_by_due ON sluice_window_records (stage, queue, due);
`

// checkPrivilegesSQL changes nothing. It fails as the store's statements would, if the role lacks one of their privileges.
const checkPrivilegesSQL = `
	WITH a AS (INSERT INTO sluice_window_stages SELECT * FROM sluice_window_stages WHERE false),
		b AS (UPDATE sluice_window_stages SET state = state WHERE false),
		c AS (INSERT INTO sluice_window_members SELECT * FROM sluice_window_members WHERE false),
		d AS (DELETE FROM sluice_window_members WHERE false),
		e AS (INSERT INTO sluice_window_records SELECT * FROM sluice_window_records WHERE false),
		f AS (UPDATE sluice_window_records SET queue = queue, due = due, data = data WHERE false)
	DELETE FROM sluice_window_records WHERE false`

func ensureSchema(ctx context.Context, pool *pgxpool.Pool) error {
	if err := pgsql.Migrate(ctx, pool, "sluice_window_schema", SchemaSQL); err != nil {
		return explainError(err)
	}
	_, err := pool.Exec(ctx, checkPrivilegesSQL)
	return explainError(err)
}

// explainError adds the cure to an error that comes from the configuration, and marks it so that it is not retried.
func explainError(err error) error {
	if advice := pgsql.GetAdvice(err, Grants+" (or CREATE on the schema, if pgstore.SchemaSQL has not been run)"); advice != "" {
		return fmt.Errorf("%w: %w: %s", storage.ErrMisconfigured, err, advice)
	}
	return err
}
