package postgres_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

func TestReplicasCreateTheTablesConcurrently(t *testing.T) {
	t.Parallel()
	is := is.New(t)
	databaseURL := pgtest.CreateSchema(t)
	var group errgroup.Group
	for range 6 {
		pool := pgtest.OpenPool(t, databaseURL)
		group.Go(func() error { return postgres.CreateTables(t.Context(), pool) })
	}
	is.NoErr(group.Wait())
	is.Equal(queryColumn[int](t, pgtest.OpenPool(t, databaseURL), `SELECT version FROM sluice_schema`), []int{postgres.SchemaVersion})
}

func TestCreateTablesAcceptsTablesFromTheExportedDDL(t *testing.T) {
	t.Parallel()
	is := is.New(t)
	pool := pgtest.OpenPool(t, pgtest.CreateSchema(t))
	execute(t, pool, postgres.SchemaSQL)
	is.NoErr(postgres.Enqueue(t.Context(), pool, "jobs", postgres.Message{}))
	is.NoErr(postgres.CreateTables(t.Context(), pool))
	is.Equal(countRows(t, pool, "sluice_messages"), 1)
}

// requireRunError checks that a source and a sink each end Run with an error that contains text.
func requireRunError(t *testing.T, pool *pgxpool.Pool, text string) {
	t.Helper()
	source, sink := newPipeline(), newPipeline()
	stages.AckSink(postgres.Source(source, pool, "jobs"), func(context.Context, postgres.Message) error { return nil })
	postgres.TxSink(stream.FromSlice(sink, []string{"a"}), pool, getID, insertEffect, stream.Name("effects"))
	for _, p := range []*stream.Pipeline{source, sink} {
		if err := p.Run(t.Context()); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("Run returned %v, expected an error with %q", err, text)
		}
	}
}

func TestMissingTablesEndRun(t *testing.T) {
	t.Parallel()
	requireRunError(t, pgtest.OpenPool(t, pgtest.CreateSchema(t)), "call postgres.CreateTables")
}

func TestNewerSchemaIsRejected(t *testing.T) {
	t.Parallel()
	pool := openDatabase(t)
	execute(t, pool, `UPDATE sluice_schema SET version = 99`)
	is.New(t).True(postgres.CreateTables(t.Context(), pool) != nil)
	requireRunError(t, pool, "schema version 99")
}

func TestNilPoolIsRejected(t *testing.T) {
	is.New(t).True(postgres.CreateTables(t.Context(), nil) != nil)
	requireRunError(t, nil, "pool is nil")
}

func TestStatedPrivilegesSufficeAndAMissingOneIsNamed(t *testing.T) {
	t.Parallel()
	is, pool := is.New(t), openDatabase(t)
	schema := pool.Config().ConnConfig.RuntimeParams["search_path"] // also the role's name
	execute(t, pool, fmt.Sprintf(`CREATE ROLE %[1]s; GRANT USAGE ON SCHEMA %[1]s TO %[1]s`, schema))
	t.Cleanup(func() {
		_, err := pool.Exec(context.Background(), fmt.Sprintf(`DROP OWNED BY %[1]s; DROP ROLE %[1]s`, schema))
		is.NoErr(err)
	})
	restricted := reopenPool(t, pool, func(config *pgxpool.Config) { config.ConnConfig.RuntimeParams["role"] = schema })
	is.True(strings.Contains(fmt.Sprint(postgres.Enqueue(t.Context(), restricted, "jobs", postgres.Message{})), "the role needs SELECT"))

	execute(t, pool, fmt.Sprintf(`GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]s TO %[1]s`, schema))
	is.NoErr(postgres.CreateTables(t.Context(), restricted))
	checkAnyBytes(t, restricted)
}
