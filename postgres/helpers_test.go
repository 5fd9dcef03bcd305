package postgres_test

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/matryer/is"

	"github.com/sluice/sluice/internal/pgtest"
	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stream"
)

const testTimeout = time.Minute

var errInjected = errors.New("injected failure")

// openDatabase returns a pool on a new schema that has the package's tables, and a table effects (id text).
func openDatabase(t *testing.T) *pgxpool.Pool {
	t.Helper()
	return createTables(t, pgtest.OpenPool(t, pgtest.CreateSchema(t)))
}

func createTables(t *testing.T, pool *pgxpool.Pool) *pgxpool.Pool {
	t.Helper()
	is.New(t).NoErr(postgres.CreateTables(t.Context(), pool))
	execute(t, pool, `CREATE TABLE effects (id text)`)
	return pool
}

// reopenPool returns another pool on the database of pool.
func reopenPool(t *testing.T, pool *pgxpool.Pool, configure func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	config := pool.Config()
	configure(config)
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	is.New(t).NoErr(err)
	t.Cleanup(pool.Close)
	return pool
}

func execute(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(t.Context(), sql)
	is.New(t).NoErr(err)
}

func queryColumn[T any](t *testing.T, pool *pgxpool.Pool, sql string) []T {
	t.Helper()
	rows, _ := pool.Query(t.Context(), sql)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	is.New(t).NoErr(err)
	return values
}

func countRows(t *testing.T, pool *pgxpool.Pool, table string) int {
	t.Helper()
	return queryColumn[int](t, pool, `SELECT count(*) FROM `+table)[0]
}

func newPipeline(opts ...stream.Option) *stream.Pipeline {
	return stream.New(append(opts, stream.Logger(slog.New(slog.DiscardHandler)))...)
}

// startPipeline runs p until stop is called or the test ends.
func startPipeline(t *testing.T, p *stream.Pipeline) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	result := make(chan error, 1)
	go func() { result <- p.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-result; err != nil && !errors.Is(err, context.Canceled) { // as from a local source
			t.Error(err)
		}
	})
	t.Cleanup(stop)
	return stop
}

func waitUntil(t *testing.T, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(testTimeout); !condition(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the condition was not met within %v", testTimeout)
		}
	}
}

func waitUntilEmpty(t *testing.T, pool *pgxpool.Pool) {
	t.Helper()
	waitUntil(t, func() bool { return countRows(t, pool, "sluice_messages") == 0 })
}

// faultyNetwork can close all connections of a pool, and refuse new ones.
type faultyNetwork struct {
	mu     sync.Mutex
	isDown bool
	conns  []net.Conn
}

func (n *faultyNetwork) configurePool(config *pgxpool.Config) {
	dial := config.ConnConfig.DialFunc
	config.ConnConfig.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		n.mu.Lock()
		defer n.mu.Unlock()
		if n.isDown {
			return nil, errInjected
		}
		conn, err := dial(ctx, network, address)
		if err == nil {
			n.conns = append(n.conns, conn)
		}
		return conn, err
	}
}

func (n *faultyNetwork) setDown(isDown bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.isDown = isDown; isDown {
		for _, conn := range n.conns {
			conn.Close()
		}
		n.conns = nil
	}
}
