package pgstore_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/window"
	"github.com/sluice/sluice/stages/window/internal/storage"
	"github.com/sluice/sluice/stages/window/pgstore"
	"github.com/sluice/sluice/stream"
)

// countInStore runs a stage on events, and returns the value of its last result.
func countInStore(ctx context.Context, store window.Store, events []event) (count int, err error) {
	p := stream.New()
	counts := window.Aggregate(stream.FromSlice(p, events), window.Session(time.Minute), func(event) int { return 0 }, event.GetTime,
		func(count int, _ event) int { return count + 1 }, func(a, b int) int { return a + b },
		window.InStore(store), stream.Name("counts"), window.IdentifyBy(event.GetID))
	stages.AckSink(counts, func(_ context.Context, r window.Result[int, int]) error {
		count = max(count, r.Value)
		return nil
	})
	err = p.Run(ctx)
	return count, err
}

func TestARoleNeedsTheListedGrantsAndNoOthers(t *testing.T) {
	is, ctx, databaseURL := is.New(t), t.Context(), pgtest.CreateSchema(t)
	owner := pgtest.OpenPool(t, databaseURL)
	executeSQL := func(sql string) {
		_, err := owner.Exec(context.Background(), strings.ReplaceAll(sql, "NAME", owner.Config().ConnConfig.RuntimeParams["search_path"]))
		is.NoErr(err)
	}
	executeSQL(pgstore.SchemaSQL + "CREATE ROLE NAME; GRANT USAGE ON SCHEMA NAME TO NAME; GRANT SELECT ON ALL TABLES IN SCHEMA NAME TO NAME")
	t.Cleanup(func() { executeSQL("DROP OWNED BY NAME; DROP ROLE NAME") })
	pool := pgtest.OpenPool(t, databaseURL+"&role="+owner.Config().ConnConfig.RuntimeParams["search_path"])
	_, err := pgstore.New(ctx, pool)
	is.True(strings.Contains(fmt.Sprint(err), pgstore.Grants))

	executeSQL("GRANT INSERT, UPDATE, DELETE ON sluice_window_stages, sluice_window_members, sluice_window_records TO NAME")
	store, err := pgstore.New(ctx, pool)
	is.NoErr(err)
	count, err := countInStore(ctx, store, generateEvents("a", 100, 1))
	is.NoErr(err)
	is.Equal(count, 100)

	executeSQL("REVOKE INSERT ON sluice_window_members FROM NAME")
	_, err = countInStore(ctx, store, generateEvents("b", 1, 1))
	is.True(strings.Contains(fmt.Sprint(err), pgstore.Grants))
}

func TestAStoreWorksBehindPgBouncerOrNamesTheSetting(t *testing.T) {
	is, ctx, databaseURL := is.New(t), t.Context(), pgtest.CreateDatabaseBehindPgBouncer(t)
	store, err := pgstore.New(ctx, pgtest.OpenPool(t, databaseURL))
	is.NoErr(err)
	for round := range 2 { // the second has a cached accumulator, and retracts a session
		events := generateEvents(fmt.Sprint(round, "-"), 100+round, 1)
		count, err := countInStore(ctx, store, events)
		is.NoErr(err)
		is.Equal(count, 100+101*round)
	}

	// A pooler that keeps no prepared statements fails once a second client reaches a server connection.
	databaseURL = strings.Replace(databaseURL, "default_query_exec_mode=exec", "default_query_exec_mode=cache_statement", 1)
	for attempt := 0; attempt < 5 && err == nil; attempt++ {
		if store, err = pgstore.New(ctx, pgtest.OpenPool(t, databaseURL)); err == nil {
			_, err = countInStore(ctx, store, generateEvents("c", 1, 1))
		}
	}
	is.True(err == nil || strings.Contains(err.Error(), "default_query_exec_mode=exec"))
}

// vanishingConn drops the Sync message that ends a batch with the stage's lock, as if its host had vanished before sending it.
type vanishingConn struct {
	net.Conn
	isArmed *atomic.Bool
}

func (c vanishingConn) Write(data []byte) (int, error) {
	if !c.isArmed.Load() || !bytes.Contains(data, []byte("pg_advisory_xact_lock")) {
		return c.Conn.Write(data)
	}
	_, err := c.Conn.Write(bytes.TrimSuffix(data, []byte("S\x00\x00\x00\x04")))
	return len(data), err
}

func TestTheLockOfAReplicaThatVanishesInABatchEndsWithinAMinute(t *testing.T) {
	is, ctx, databaseURL := is.New(t), t.Context(), pgtest.CreateSchema(t)
	t.Parallel()
	pool := pgtest.OpenPool(t, databaseURL)
	var version int
	is.NoErr(pool.QueryRow(ctx, "SELECT current_setting('server_version_num')::int").Scan(&version))
	if version < 170000 {
		t.Skip("before PostgreSQL 17 only keepalives end the transaction, and the loopback host answers those")
	}
	config, err := pgxpool.ParseConfig(databaseURL + "&sslmode=disable")
	is.NoErr(err)
	isArmed, dial := new(atomic.Bool), config.ConnConfig.DialFunc
	config.ConnConfig.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		return vanishingConn{conn, isArmed}, err
	}
	vanishingPool, err := pgxpool.NewWithConfig(ctx, config)
	is.NoErr(err)
	defer vanishingPool.Close()
	vanishing, err := pgstore.New(ctx, vanishingPool)
	is.NoErr(err)
	isArmed.Store(true)
	go func() {
		_, _ = vanishing.Transact(ctx, "counts", storage.Request{}, func(storage.Snapshot) (storage.Changes, error) { return storage.Changes{}, nil })
	}()
	for isFree := true; isFree; time.Sleep(10 * time.Millisecond) {
		is.NoErr(pool.QueryRow(ctx, "SELECT pg_try_advisory_xact_lock(hashtextextended('counts', 'sluice_window_stages'::regclass::oid::bigint))").Scan(&isFree))
	}

	limited, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	store, err := pgstore.New(ctx, pool)
	is.NoErr(err)
	count, err := countInStore(limited, store, generateEvents("a", 1, 1))
	is.NoErr(err)
	is.Equal(count, 1)
}
