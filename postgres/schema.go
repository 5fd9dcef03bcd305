package postgres

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/argument"
	"github.com/sluice/sluice/internal/pgsql"
	"github.com/sluice/sluice/stream"
)

// SchemaVersion is the version of the tables that this release uses.
const SchemaVersion = 1

// SchemaSQL is the DDL that [CreateTables] runs, for those who apply it with a migration tool instead.
const SchemaSQL = `CREATE TABLE sluice_schema (version integer NOT NULL);
INSERT INTO sluice_schema VALUES (1);

CREATE TABLE sluice_messages (
	id            bigint GENERATED ALWAYS AS IDENTITY,
	enqueued_at   timestamptz NOT NULL DEFAULT statement_timestamp(),
	due_at        timestamptz NOT NULL DEFAULT statement_timestamp(), -- when its producer or a snooze wants it processed
	available_at  timestamptz NOT NULL DEFAULT statement_timestamp(), -- due_at, or the end of a retry delay or of the row's lease
	token         bigint,                                             -- the lease of a row without a key
	failure_count integer NOT NULL DEFAULT 0,                         -- failed attempts and expired leases
	queue         bytea NOT NULL,
	key           bytea NOT NULL DEFAULT '',
	attributes    text NOT NULL DEFAULT '',                           -- encoded as a URL's query
	body          bytea NOT NULL,
	PRIMARY KEY (queue, key, id) INCLUDE (available_at, due_at)
) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on);
CREATE INDEX sluice_messages_unordered ON sluice_messages (queue, available_at, id) WHERE key = '';

CREATE TABLE sluice_key_leases (
	token      bigint NOT NULL,
	expires_at timestamptz NOT NULL,
	queue      bytea NOT NULL,
	key        bytea NOT NULL,
	PRIMARY KEY (queue, key)
);

CREATE TABLE sluice_inbox (
	expires_at timestamptz NOT NULL,
	name       bytea NOT NULL,
	id         bytea NOT NULL,
	PRIMARY KEY (name, id)
);
CREATE INDEX sluice_inbox_by_expiry ON sluice_inbox (expires_at);
`

// CreateTables creates the package's tables in the first schema of the pool's search_path, unless they exist. Replicas may call it
// concurrently. It fails if the tables have a version that this release does not support.
func CreateTables(ctx context.Context, pool *pgxpool.Pool) error {
	err := argument.RequireNonNil("pool", pool != nil)
	if err == nil {
		err = pgsql.Migrate(ctx, pool, "sluice_schema", SchemaSQL)
	}
	if err != nil {
		return fmt.Errorf("postgres: creating the tables: %w", addAdvice(err, "CREATE on the schema, or tables that were created from postgres.SchemaSQL"))
	}
	return nil
}

// checkSchema returns a [stream.Fatal] error if the tables are missing or have another version. Any other error is worth a retry.
func checkSchema(ctx context.Context, pool *pgxpool.Pool) error {
	var version int
	if err := pool.QueryRow(ctx, `SELECT version FROM sluice_schema`).Scan(&version); err != nil {
		return explainError(err)
	}
	if version != SchemaVersion {
		return stream.Fatal(&pgsql.VersionError{Actual: version, Required: SchemaVersion})
	}
	return nil
}
