// Package pgtest gives each test its own schema on the PostgreSQL server that SLUICE_POSTGRES names.
package pgtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
)

// CreateSchema creates an empty schema, which is dropped when the test ends, and returns a URL that selects it.
// It skips the test if SLUICE_POSTGRES is not set.
func CreateSchema(t testing.TB) (databaseURL string) {
	t.Helper()
	serverURL := os.Getenv("SLUICE_POSTGRES")
	if serverURL == "" {
		t.Skip("SLUICE_POSTGRES is not set: set it to a postgres:// URL, or run .ci/run postgres")
	}
	pool, schema := OpenPool(t, serverURL), "sluice_test_"+strings.ToLower(rand.Text())
	if _, err := pool.Exec(t.Context(), "CREATE SCHEMA "+schema); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := pool.Exec(context.Background(), "DROP SCHEMA "+schema+" CASCADE"); err != nil {
			t.Error(err)
		}
	})
	parsed, err := url.Parse(serverURL)
	if err != nil {
		t.Fatal(err)
	}
	query := parsed.Query()
	query.Set("search_path", schema)
	parsed.RawQuery = query.Encode()
	return parsed.String()
}

// OpenPool returns a pool that is closed when the test ends.
func OpenPool(t testing.TB, databaseURL string) *pgxpool.Pool {
	t.Helper()
	pool, err := pgxpool.New(context.Background(), databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(pool.Close)
	return pool
}
