package postgres_test

import (
	"context"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/stream"
)

// Each job in the queue "signups" creates its user and enqueues a welcome message, exactly once.
func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err == nil {
		err = postgres.CreateTables(ctx, pool)
	}
	if err != nil {
		log.Fatal(err)
	}

	p := stream.New()
	createUser := func(ctx context.Context, tx pgx.Tx, m postgres.Message) error {
		if _, err := tx.Exec(ctx, `INSERT INTO users (email) VALUES ($1)`, string(m.Body)); err != nil {
			return err
		}
		return postgres.Enqueue(ctx, tx, "welcome", postgres.Message{Body: m.Body})
	}
	postgres.TxSink(postgres.Source(p, pool, "signups"), pool, func(m postgres.Message) string { return m.ID }, createUser, stream.Name("users"))
	if err := p.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
