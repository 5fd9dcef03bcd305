package main

import (
	"context"
	"encoding/json"
	"time"

	awssqs "github.com/aws/aws-sdk-go-v2/service/sqs"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/postgres"
	"github.com/sluice/sluice/sqs"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stream"
)

const (
	postingQueue = "postings"
	eventQueue   = "balances.fifo"
	outboxQueue  = "balance-events"
)

// posting changes an account's balance. Its producer may send it several times, always with the same ID.
type posting struct {
	ID      string `json:"id"`
	Account string `json:"account"`
	Cents   int    `json:"cents"`
}

// balanceEvent reports the balance after a posting. Version counts the account's postings.
type balanceEvent struct {
	PostingID string `json:"posting_id"`
	Account   string `json:"account"`
	Version   int    `json:"version"`
	Cents     int    `json:"cents"`
}

// createTables is the deploy's migration step.
func createTables(ctx context.Context, pool *pgxpool.Pool) error {
	if err := postgres.CreateTables(ctx, pool); err != nil {
		return err
	}
	_, err := pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS balances (account text PRIMARY KEY, version integer NOT NULL, cents bigint NOT NULL)`)
	return err
}

// runReplica applies postings and publishes their events until ctx ends. Any number of replicas may run at once.
func runReplica(ctx context.Context, client *awssqs.Client, pool *pgxpool.Pool) error {
	p := stream.New()

	postings := stages.Map(sqs.Source(p, client, postingQueue, sqs.WaitTime(time.Second)), sqs.JSON[posting])
	postgres.TxSink(postings, pool, func(p posting) string { return p.ID }, applyPosting, stream.Name("ledger"), stream.Workers(4))

	outbox := postgres.Source(p, pool, outboxQueue, postgres.LeaseDuration(3*time.Second))
	sqs.Sink(stages.Map(outbox, func(_ context.Context, m postgres.Message) (sqs.Outgoing, error) {
		return sqs.Outgoing{Body: string(m.Body), GroupID: m.Key}, nil
	}), client, eventQueue)

	return p.Run(ctx)
}

// applyPosting is not idempotent, and need not be. It locks the account's row before it enqueues, so an account's events are in
// the order of its versions.
func applyPosting(ctx context.Context, tx pgx.Tx, p posting) error {
	event := balanceEvent{PostingID: p.ID, Account: p.Account}
	err := tx.QueryRow(ctx, `INSERT INTO balances VALUES ($1, 1, $2)
		ON CONFLICT (account) DO UPDATE SET version = balances.version + 1, cents = balances.cents + excluded.cents
		RETURNING version, cents`, p.Account, p.Cents).Scan(&event.Version, &event.Cents)
	if err != nil {
		return err
	}
	body, err := json.Marshal(event)
	if err != nil {
		return err
	}
	return postgres.Enqueue(ctx, tx, outboxQueue, postgres.Message{Key: p.Account, Body: body})
}
