package pgtest

import (
	"context"
	"crypto/rand"
	"net/url"
	"os"
	"strings"
	"testing"
)

// CreateDatabaseBehindPgBouncer creates an empty database, which is dropped when the test ends, and returns a URL that reaches it
// through the PgBouncer that SLUICE_PGBOUNCER names. A schema would not do, because PgBouncer rejects the search_path parameter.
// It skips the test if SLUICE_PGBOUNCER is not set.
func CreateDatabaseBehindPgBouncer(t testing.TB) (databaseURL string) {
	t.Helper()
	bouncerURL := os.Getenv("SLUICE_PGBOUNCER")
	if bouncerURL == "" {
		t.Skip("SLUICE_PGBOUNCER is not set: set it to the postgres:// URL of a PgBouncer in transaction mode, or run .ci/run postgres")
	}
	parsed, err := url.Parse(bouncerURL)
	if err != nil {
		t.Fatal(err)
	}
	pool, database := OpenPool(t, bouncerURL), "sluice_test_"+strings.ToLower(rand.Text())
	if _, err := pool.Exec(t.Context(), "CREATE DATABASE "+database); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if _, err := pool.Exec(context.Background(), "DROP DATABASE "+database+" WITH (FORCE)"); err != nil {
			t.Error(err)
		}
	})
	parsed.Path = "/" + database
	return parsed.String()
}
